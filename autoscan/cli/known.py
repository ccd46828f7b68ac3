"""Run the reproducers of known issues, and fail if one no longer fails as described."""

import argparse
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from autoscan.cli.common import add_place_options
from autoscan.engine.core import Engine
from autoscan.errors import UsageError, suggest
from autoscan.findings.known import Issue
from autoscan.folders import write_atomically
from autoscan.places import Place, Selection, load_config
from autoscan.report.findings import Finding, findings_page
from autoscan.text import first_line, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="ids or globs; by default, all")
    add_place_options(parser)
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write a page of findings")


def run(arguments: argparse.Namespace) -> int:
    page = arguments.markdown
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise UsageError(f"--markdown needs a file in an existing folder, not {page}.")
    findings = []
    with Engine(load_config(arguments.config)) as engine:
        ids = [issue.id for issue in engine.known.issues]
        for pattern in arguments.ids:
            if not any(fnmatchcase(name, pattern) for name in ids):
                raise UsageError(f"No known issue is called {pattern!r}. {suggest(pattern, ids)}")
        listed = Selection(engine.config, arguments.place).listed_places()
        for issue in engine.known.issues:
            if any(fnmatchcase(issue.id, pattern) for pattern in arguments.ids or "*"):
                place = engine.home_of(issue, listed, prefer_own=not arguments.place)
                if place or not arguments.place:
                    findings.append(_reproduce(engine, issue, place))
    if page:
        try:
            write_atomically(page, findings_page(findings))
        except OSError as error:
            raise UsageError(f"Cannot write {page}: {error.strerror}.") from None
    states = {finding.state for finding in findings if finding.check}
    return 1 if states - {"live"} else 0 if states else 2


def _reproduce(engine: Engine, issue: Issue, place: Place | None) -> Finding:
    if place is None:
        return _not_run(
            issue, issue.why_not_this_cpu() or "no place here has that backend and version"
        )
    check = engine.matcher.reproduce(issue, place)
    if issue.place and not issue.covers_failure(check):
        # To pass with another precision, layout or thread count says nothing about the bug.
        wanted = replace(issue.place, target=check.place.target, variant=check.place.variant)
        if wanted != check.place:
            return _not_run(issue, f"{wanted} is unavailable here")
    is_described = issue.covers_failure(check) and engine.matcher.describes(check, [issue])
    is_alike = is_described and (
        not issue.limits or engine.matcher.has_its_own_errors(issue, check)
    )
    state = "live" if is_alike else "FIXED" if check.agrees else "CHANGED"
    outcome = " ".join(filter(None, [check.verdict, check.symptom]))
    message = first_line(check.message, 120)
    print(printable(f"{state:8} {issue.id} on {check.place}: {outcome}: {message}"), flush=True)
    if issue.covers_failure(check) and not is_described:
        print(
            "         Its ops and `when` do not describe its own reproducer.",
            *engine.matcher.remarks,
        )
    if is_described and not is_alike:
        print("         Its wrong values are beyond the issue's own limits.")
    engine.matcher.remarks.clear()
    return Finding(issue, state, check, str(engine.pool.info(check.place)))


def _not_run(issue: Issue, reason: str) -> Finding:
    print(printable(f"not run  {issue.id}: {reason}"))
    return Finding(issue, f"not run: {reason}")
