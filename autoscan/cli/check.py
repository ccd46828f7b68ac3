"""Run one model on the places, against the reference, and find the first node that goes wrong."""

import argparse
from pathlib import Path

from autoscan.cli.common import add_run_options, exit_status, places_for_a_model
from autoscan.cli.model_options import add_model_options, headline, load, load_other, not_negative
from autoscan.cli.progress import Progress
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Check, Verdict
from autoscan.oracle import Comparison, Tolerance
from autoscan.oracle.results import share_compared
from autoscan.places import Selection, load_config
from autoscan.report.models import model_summary
from autoscan.report.results import ResultsFile
from autoscan.runners.models import DEFAULT_REDUCE_SECONDS, Model, ModelScan
from autoscan.text import aligned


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
        type=Path,
        metavar="OTHER",
        help="measure errors against this model, such as the original of a quantised copy",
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


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config)
    places = places_for_a_model(Selection(config, arguments.place))
    model = _load(arguments)
    print(headline(model), flush=True)
    results = [Result(str(arguments.model), place) for place in places]
    with (
        Engine(config, use_known=not arguments.no_known, timed=arguments.timing) as engine,
        ResultsFile(arguments.out, {"command": "check", "seed": arguments.seed}) as file,
        Progress() as progress,
    ):
        scan = ModelScan(
            engine, arguments.out, arguments.seed, arguments.reduce_seconds, say=progress.say
        )
        rows = [check_model(scan, model, result, file) for result in results]
    print(*table_of(rows, results, timed=arguments.timing), sep="\n")
    return exit_status(results)


def check_model(scan: ModelScan, model: Model, result: Result, file: ResultsFile) -> list[str]:
    """On one place. Prints the details, and gives the row for the table."""
    checks = scan.run(model, result)
    file.add(record := result.record())
    if result.failures:
        print(f"\n{result.conclusion()[1]}", flush=True)
    for line in model_summary(record):
        print(line, flush=True)
    return _row(result, checks, scan.engine.timed)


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
    return ["", *aligned([[*header, *times, ""], *rows]), *remarks]


def _load(arguments: argparse.Namespace) -> Model:
    model = load(arguments)
    if arguments.atol is not None or arguments.rtol is not None:
        if model.flow.is_too_large:
            raise UsageError("--atol and --rtol judge the uncut model, and this one is over 2 GiB.")
        model.tolerance = Tolerance(arguments.atol or 0.0, arguments.rtol or 0.0)
    if arguments.against:
        model.baseline = load_other(arguments.against, model)
        model.remarks = [*model.remarks, f"The SNR is measured against {arguments.against}."]
    return model


def _coverage(result: Result, comparisons: list[Comparison]) -> list[str]:
    """The nodes and elements that were compared, and the SNR of the worst output."""
    nodes = result.extra.get("nodes")
    compared = sum(each.compared for each in comparisons)
    snr = result.extra.get("output_snr_db")
    return [
        f"{nodes['compared']:,} of {nodes['total']:,}" if nodes else "-",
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
    return [result.place.id, verdicts, *errors, *coverage, *times, _comment(result, checks)]


def _comment(result: Result, checks: list[Check]) -> str:
    if result.failures:
        node = result.extra.get("first_wrong_node")
        return f"at {node}" if node else ""
    reasons = (check.message for check in checks if check.verdict is not Verdict.MATCH)
    return (
        result.unavailable or ", ".join(result.known) or next(reasons, "").partition("\n")[0][:300]
    )
