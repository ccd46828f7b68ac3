"""Merge runs into one report: report.html, report.md, support.md and results.json."""

import argparse
from pathlib import Path

from autoscan.errors import UsageError
from autoscan.folders import write_atomically
from autoscan.records import StoredRun, load_run
from autoscan.records.output import require_own, require_own_results, require_unused
from autoscan.records.privacy import without_home
from autoscan.records.runs import FILE_NAME, document_of
from autoscan.report.markdown import HEADING, markdown
from autoscan.report.outcome import Report, gather
from autoscan.report.page import MARK, page
from autoscan.report.support import is_support_markdown, support_markdown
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
        require_unused(out)
        require_own(out / "report.html", lambda head: MARK in head)
        require_own(out / "report.md", lambda head: head.startswith(HEADING.encode()))
        require_own(out / "support.md", is_support_markdown)
        is_copy = _is_only_a_copy(out, runs)
        out.mkdir(parents=True, exist_ok=True)
        report = gather(runs, baseline, out)
        write_atomically(
            out / FILE_NAME, document_of(report.parts, report.records, is_report=is_copy)
        )
        write_atomically(out / "report.html", page(report))
        write_atomically(out / "report.md", without_home(markdown(report)))
        write_atomically(out / "support.md", without_home(support_markdown(report.records)))
    except OSError as error:
        raise UsageError(f"Cannot write the report to {out}: {error}") from None
    print(*_lines(report, out), sep="\n")
    return report.conclusion[0]


def _is_only_a_copy(out: Path, runs: list[StoredRun]) -> bool:
    """False if `out` is one of the runs. Any other run there would be lost, so that is refused."""
    require_own_results(out)
    there = load_run(out) if (out / FILE_NAME).exists() else None
    if not there or there.is_report or not there.records:
        return True
    if any(run.records == there.records for run in runs):
        return False
    raise UsageError(
        f"{out} holds a run, which the report would replace. "
        "Choose another --out, or name that run too."
    )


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
