"""Run one .onnx or .onnxtxt model on the places, against the reference."""

import argparse
from pathlib import Path

import onnx

from autoscan.cli.common import add_run_options, engine_for, exit_status
from autoscan.engine.core import Engine
from autoscan.engine.filing import file_failure
from autoscan.engine.shrinking import repeats
from autoscan.engine.tally import Tally
from autoscan.findings.checks import Case, Verdict
from autoscan.places import DataLayoutType, Place, PrecisionType, Selection
from autoscan.programs.config import as_dtype
from autoscan.programs.loading import inputs_for, load_arrays, load_model
from autoscan.programs.models import InvalidProgram
from autoscan.programs.retyping import retyped, retyped_inputs
from autoscan.report.results import ResultsFile
from autoscan.values import Feeds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--inputs", type=Path, metavar="F.npz", help="by default, generated")
    add_run_options(parser)


def run(arguments: argparse.Namespace) -> int:
    model = load_model(arguments.model)
    given = load_arrays(arguments.inputs) if arguments.inputs else {}
    inputs = inputs_for(model, given, seed=arguments.seed, generate_rest=not arguments.inputs)
    with engine_for(arguments) as engine:
        places = places_for_a_model(Selection(engine.config, arguments.place))
        tallies = [Tally(str(arguments.model), place) for place in places]
        with ResultsFile(arguments.out, {"command": "check", "seed": arguments.seed}) as results:
            for tally in tallies:
                _check(engine, model, inputs, tally, arguments)
                results.add(tally.record())
                status, message = tally.conclusion()
                print(
                    f"{tally.place}: {', '.join(tally.checks) or status}",
                    message,
                    sep="\n" if tally.failures else "  ",
                    flush=True,
                )
    return exit_status(tallies)


def places_for_a_model(selection: Selection) -> list[Place]:
    """A target or variant stands for its plainest place; a glob over ids is taken as it is."""
    listed = selection.listed_places()
    by_id = Selection(selection.config, [p for p in selection.patterns if "-" in p])
    by_table = Selection(selection.config, [p for p in selection.patterns if "-" not in p])
    first: dict[str, Place] = {}
    if by_table.patterns or not selection.patterns:
        is_plain = lambda p: (
            p.precision is not PrecisionType.FP32,
            p.layout is not DataLayoutType.NCHW,
        )  # noqa: E731
        for place in sorted(filter(by_table.selects, listed), key=is_plain):
            first.setdefault(place.table, place)
    return [p for p in listed if first.get(p.table) == p or (by_id.patterns and by_id.selects(p))]


def _check(
    engine: Engine,
    model: onnx.ModelProto,
    inputs: Feeds,
    tally: Tally,
    arguments: argparse.Namespace,
) -> None:
    place = tally.place
    if reason := engine.pool.why_unavailable(place):
        tally.unavailable = reason
        return
    if place.precision.is_float:
        try:
            model = retyped(model, as_dtype(place.precision))
        except InvalidProgram as error:
            tally.unavailable = (
                f"the model is not valid in {place.precision}: {str(error).splitlines()[0]}"
            )
            return
    check = engine.check(Case(model), place, retyped_inputs(model, inputs))
    tally.add_program([check])
    tally.remarks |= dict.fromkeys(engine.excuser.remarks)
    if check.failed:
        flaky = check.verdict is not Verdict.TIMEOUT and not repeats(engine, check)
        details = {"test": tally.test, "seed": arguments.seed, "flaky": flaky}
        tally.failures.append(file_failure(engine, check, arguments.out, **details))
