"""Run the node tests of the installed onnx package, and score each operator and place."""

import argparse
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

import onnx

from autoscan.cli.common import add_run_options, engine_for, exit_status, places_for_a_model
from autoscan.cli.progress import Progress
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError, suggest
from autoscan.places import Place, Selection
from autoscan.records import Details, ResultsFile, RunSettings
from autoscan.records.checks import Verdict
from autoscan.report import terminal
from autoscan.runners.conformance import NodeTest, check_node_test, node_tests
from autoscan.text import aligned
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--op", action="append", default=[], metavar="NAME", help="this operator only; repeatable")
    add("-k", default="", metavar="GLOB", help="only tests whose name contains this")
    add("--expanded", action="store_true", help="also the tests of operators' function bodies")
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> int:
    results: list[Result] = []
    not_run: list[Result] = []
    with engine_for(arguments) as engine, Progress() as progress:
        selection = Selection(engine.config, arguments.place)
        places = places_for_a_model(selection)
        progress.say("loading the node tests")
        tests = _selected(node_tests(), arguments)
        settings = RunSettings(command="conformance", onnx=onnx.__version__)
        with ResultsFile(arguments.out, settings) as file:
            for place in places:
                whole = Result("onnx", place, required=selection.names(place.table))
                if reason := engine.why_cannot_run(whole):
                    print(f"{place} cannot run: {reason}")
                    file.add(whole.record())
                    not_run.append(whole)
                    continue
                for done, test in enumerate(tests):
                    progress.say(f"{place}: {done // 100 * 100} of {len(tests)} tests done")
                    results.append(_run_test(engine, test, place, arguments))
                    results[-1].required = whole.required
                    file.add(results[-1].record())
    remarks = dict.fromkeys(remark for result in results for remark in result.remarks)
    if results:
        print(*_by_operator(results), "", *_by_place(results), *remarks, sep="\n")
    for line in terminal.failures([result.record() for result in results], arguments.out):
        print(line)
    return exit_status(results + not_run)


def _selected(tests: list[NodeTest], arguments: argparse.Namespace) -> list[NodeTest]:
    operators = sorted({test.operator for test in tests})
    for name in arguments.op:
        if name not in operators:
            raise UsageError(f"onnx has no node test of {name!r}. {suggest(name, operators)}")
    chosen = [
        test
        for test in tests
        if (arguments.expanded or not test.is_expanded)
        and (not arguments.op or test.operator in arguments.op)
        and fnmatchcase(test.name, f"*{arguments.k}*")
    ]
    if not chosen:
        raise UsageError(f"-k {arguments.k} selects no test.")
    return chosen


def _run_test(
    engine: Engine, test: NodeTest, place: Place, arguments: argparse.Namespace
) -> Result:
    result = Result(f"onnx::{test.name}", place, details=Details(subject=test.operator))
    check = check_node_test(engine, test, place)
    result.add_program([check])
    if check.failed:
        finding = triage(engine, check, Budget())
        result.failures.append(file_failure(engine, finding, arguments.out, test=result.test))
    elif check.verdict is Verdict.DISPUTED:
        result.unavailable = f"disputed: {check.message}"  # no fault of the backend: a skip
    elif check.verdict is Verdict.KNOWN:
        result.details.known_failure = "wrong result" if check.symptom else "no result"
    engine.annotate(result)
    return result


def _by_operator(results: list[Result]) -> list[str]:
    places = list(dict.fromkeys(result.place for result in results))
    counts: dict[str, dict[Place, Counter[Verdict]]] = defaultdict(lambda: defaultdict(Counter))
    for result in results:
        counts[result.details.subject][result.place] += result.checks

    def cell(verdicts: Counter[Verdict]) -> str:
        others = (f"{n} {verdict}" for verdict, n in verdicts.items() if verdict != Verdict.MATCH)
        return ", ".join([f"{verdicts[Verdict.MATCH]}/{verdicts.total()}", *others])

    rows = [[name, *(cell(row[place]) for place in places)] for name, row in sorted(counts.items())]
    return aligned([["operator (match/tests)", *map(str, places)], *rows])


def _by_place(results: list[Result]) -> list[str]:
    counts: dict[Place, Counter[Verdict]] = defaultdict(Counter)
    for result in results:
        counts[result.place] += result.checks
    verdicts = [v for v in Verdict if any(each[v] for each in counts.values())]
    rows = [
        [str(place), str(each.total()), *(str(each[verdict]) for verdict in verdicts)]
        for place, each in counts.items()
    ]
    return aligned([["place", "tests", *verdicts], *rows])
