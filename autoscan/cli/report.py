"""Merge runs into one report: report.html, report.md, support.md and results.json."""

import argparse
from pathlib import Path

from autoscan.errors import UsageError
from autoscan.folders import write_atomically
from autoscan.report.markdown import markdown
from autoscan.report.outcome import Report, gather
from autoscan.report.page import page
from autoscan.report.reading import load_run
from autoscan.report.results import require_unused, write_results
from autoscan.report.support import support_markdown
from autoscan.report.terminal import failures, listing, summary
from autoscan.text import printable

DEFAULT_OUT = "autoscan-report"
_MAX_NOTICES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="a run's output folder")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="DIR",
        help="an earlier run or report: fail only on new failures and on lost coverage",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(DEFAULT_OUT), metavar="DIR", help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> int:
    runs = [load_run(folder) for folder in arguments.runs]
    baseline = load_run(arguments.baseline) if arguments.baseline else None
    out = arguments.out
    try:
        out.mkdir(parents=True, exist_ok=True)
        require_unused(out)
        report = gather(runs, baseline, out)
        write_results(out, {"command": "report", "runs": report.parts}, report.records)
        write_atomically(out / "report.html", page(report))
        write_atomically(out / "report.md", markdown(report))
        write_atomically(out / "support.md", support_markdown(report.records))
    except OSError as error:
        raise UsageError(f"Cannot write the report to {out}: {error}") from None
    print(*_lines(report, out), sep="\n")
    return report.conclusion[0]


def _lines(report: Report, out: Path) -> list[str]:
    lines = summary(report.records)
    for title, rows in report.tables().items():
        lines += listing(title, rows)
    lines += failures(report.records, out)
    ending = [
        *report.warnings[:_MAX_NOTICES],
        *report.holes,
        f"{report.conclusion[1]}. Report: {out / 'report.html'}",
    ]
    return [*lines, "", *map(printable, ending)]
