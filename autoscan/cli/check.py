"""Run one model on the places, against the reference, and find the first node that goes wrong."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path

from autoscan.cli.common import add_base_option, add_run_options, places_for_a_model
from autoscan.cli.model_options import add_model_options, headline, load, load_source, not_negative
from autoscan.cli.progress import Progress
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.oracle import Comparison, Tolerance
from autoscan.oracle.results import share_compared
from autoscan.places import Place, Selection, load_config
from autoscan.programs.testdata import data_set_folders
from autoscan.records import ResultsFile, RunSettings
from autoscan.records.checks import Check, Verdict
from autoscan.report.models import model_summary
from autoscan.runners.models.departures import attach
from autoscan.runners.models.scan import DEFAULT_REDUCE_SECONDS, Model, ModelScan
from autoscan.text import aligned, first_line, printable, printable_lines

_COMMENT_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    for name, kind in (("--atol", "absolute"), ("--rtol", "relative")):
        add(
            name,
            type=not_negative,
            metavar="X",
            help=f"the outputs' {kind} tolerance, in place of derived bounds",
        )
    add(
        "--against",
        metavar="SOURCE",
        help="what the model must agree with: MODULE:FUNCTION, an .npz file, or another model",
    )
    add(
        "--min-snr",
        type=_decibels,
        metavar="DB",
        help="with --against, fail below this (default: 10 against a model, "
        "and else what rounding explains)",
    )
    add("--timing", action="store_true", help="record compile and median run times")
    add(
        "--reduce-seconds",
        type=not_negative,
        default=DEFAULT_REDUCE_SECONDS,
        metavar="S",
        help="time for finding the first wrong node (default: %(default)g)",
    )
    add_run_options(parser)
    add_base_option(parser)


def _decibels(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise argparse.ArgumentTypeError(f"expected a number of decibels, not {text!r}")
    return number


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config).with_base(arguments.base)
    selection = Selection(config, arguments.place)
    places = places_for_a_model(selection)
    model = _load(arguments)
    print(headline(model), flush=True)
    results = [Result(str(arguments.model), place) for place in places]
    with (
        Engine(config, use_known=not arguments.no_known, timed=arguments.timing) as engine,
        ResultsFile(arguments.out, RunSettings(command="check", seed=arguments.seed)) as file,
        Progress() as progress,
    ):
        settings = arguments.out, arguments.seed, arguments.reduce_seconds
        scan = ModelScan(engine, *settings, say=progress.say, advise=True)
        checker = Checker(scan, selection, file, allow_known=arguments.allow_known)
        return checker.check(model, results)


@dataclass(frozen=True)
class Checker:
    scan: ModelScan
    selection: Selection
    file: ResultsFile
    allow_known: bool = False

    def check(self, model: Model, results: list[Result]) -> int:
        """Prints each place's details, the table and the next steps. Gives the exit status."""
        checks = [self._on_place(model, result) for result in results]
        timed = self.scan.engine.timed
        rows = [_row(result, own, timed) for result, own in zip(results, checks, strict=True)]
        print(*table_of(rows, results, timed=timed), sep="\n")
        for result in results:
            if step := self._next_step(result):
                print(f"\n{result.place}: {printable_lines(step)}")
        if any(result.failed_checks or result.complaint for result in results):
            return 1
        passed = [r.place for r, own in zip(results, checks, strict=True) if self._passes(own)]
        return 0 if passed and all(self._is_met(p, passed) for p in self.selection.patterns) else 2

    def _on_place(self, model: Model, result: Result) -> list[Check]:
        result.required = self.selection.names(result.place.table)
        checks = self.scan.run(model, result)
        is_wrong = any(c.verdict is Verdict.KNOWN or (c.known and not c.base) for c in checks)
        if is_wrong and not (self.allow_known or result.failed_checks):
            steps = [result.details.next_step, "To accept that, give --allow-known."]
            result.complaint = "\n".join(filter(None, steps))
        self.file.add(record := result.record())
        for failure in result.failures:
            print(f"\n{failure.text}", flush=True)
        for line in model_summary(record):
            print(line, flush=True)
        return checks

    def _next_step(self, result: Result) -> str:
        if result.unavailable:
            is_asked = result.required or result.failed_checks
            advice = "`autoscan places` shows what each place needs. Or name another with --place."
            return f"{result.unavailable}\n{advice}" if is_asked else ""
        culprits = (failure.facts.culprit for failure in result.failures)
        passes = [culprit.name for culprit in culprits if culprit and culprit.kind == "pass"]
        way_round = [f"To avoid it, disable {name} in the backend." for name in passes]
        return result.complaint or "\n".join([*way_round, result.details.next_step]).strip()

    def _passes(self, checks: list[Check]) -> bool:
        """Every data set has its verdict, and none is new and wrong."""

        def passes(check: Check) -> bool:
            if check.verdict in (Verdict.PREEXISTING, Verdict.UNDECIDED):
                return check.outputs is not None or bool(check.base and check.base.failed)
            return check.verdict in (Verdict.MATCH, Verdict.KNOWN)

        return bool(checks) and all(map(passes, checks))

    def _is_met(self, pattern: str, passed: list[Place]) -> bool:
        """Each --place must pass as it would alone, and a table that it names by itself."""
        alone = Selection(self.selection.config, [pattern])
        own = [place for place in passed if alone.selects(place)]
        tables = [table for table in self.selection.config.tables if alone.names(table)]
        return any(place.table in tables or not tables for place in own)


def table_of(rows: list[list[str]], results: list[Result], *, timed: bool = False) -> list[str]:
    times = ["compile", "run"] if timed else []
    header = [
        "place",
        "verdict",
        "worst error",
        "of its bound",
        "nodes",
        "elements",
        "compared",
        "SNR",
    ]
    remarks = dict.fromkeys(remark for result in results for remark in result.remarks)
    return ["", *aligned([[*header, *times, "backend", ""], *rows]), *map(printable, remarks)]


def _load(arguments: argparse.Namespace) -> Model:
    against, has_tolerance = arguments.against, (arguments.atol, arguments.rtol) != (None, None)
    if arguments.min_snr is not None and (has_tolerance or not against):
        raise UsageError("--min-snr goes with --against, and in place of --atol and --rtol.")
    has_data = arguments.inputs or (arguments.model.is_dir() and data_set_folders(arguments.model))
    if against and against.lower().endswith(".npz") and not has_data:
        arguments.inputs = Path(against)  # it must then hold the inputs too
    model = load(arguments)
    tolerance = Tolerance(arguments.atol or 0.0, arguments.rtol or 0.0) if has_tolerance else None
    if tolerance and model.flow.is_too_large:
        raise UsageError("--atol and --rtol judge the uncut model, and this one is over 2 GiB.")
    if not against:
        model.tolerance = tolerance
    else:
        attach(model, load_source(against, model, tolerance or arguments.min_snr))
        model.remarks.append(f"The SNR is measured against {against}.")
    return model


def _coverage(result: Result, comparisons: list[Comparison]) -> list[str]:
    """The nodes and elements that were compared, and the SNR of the worst output."""
    nodes = result.details.nodes
    compared = sum(each.compared for each in comparisons)
    snr = result.details.output_snr_db
    return [
        f"{nodes.compared:,} of {nodes.total:,}" if nodes else "-",
        f"{compared:,}",
        share_compared(compared, sum(each.masked for each in comparisons)),
        "-" if snr is None else f"{snr:.0f} dB",
    ]


def _row(result: Result, checks: list[Check], timed: bool) -> list[str]:
    errors = ["-", "-"]
    if compared := [c.comparison for c in checks if c.comparison and c.comparison.compared]:
        share = max(each.worst_share for each in compared)
        errors = [f"{max(each.worst_error for each in compared):.2g}", f"{share:.2g}"]
    times = ["-", "-"] if timed else []
    for timing in result.timings:
        mark = " (emulated)" if timing.emulated else ""
        times = [f"{timing.compile_seconds:.3g} s", f"{timing.median_run_seconds:.3g} s{mark}"]
    verdicts = ", ".join(result.checks) or "unavailable"
    coverage = _coverage(result, [check.comparison for check in checks if check.comparison])
    backend = result.record().backend or "-"
    return [
        result.place.id,
        verdicts,
        *errors,
        *coverage,
        *times,
        backend,
        _comment(result, checks),
    ]


def _comment(result: Result, checks: list[Check]) -> str:
    """The lines below the table have the whole message."""
    details = result.details
    node = details.first_wrong_node or details.first_departing_tensor
    said = f"at {node}" if node else ", ".join(result.known)
    if not (result.failed_checks and checks):
        reasons = (check.message for check in checks if check.verdict is not Verdict.MATCH)
        said = first_line(result.unavailable or said or next(reasons, ""), _COMMENT_WIDTH)
    data = details.failing_data_set
    return " ".join(filter(None, [said, data and f"with {data}"]))
