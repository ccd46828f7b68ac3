"""Run the reproducers of known issues, and fail if one no longer fails as described."""

import argparse
from fnmatch import fnmatchcase

from autoscan.cli.common import add_place_options
from autoscan.engine.core import Engine
from autoscan.errors import UsageError, suggest
from autoscan.findings.checks import Verdict
from autoscan.findings.known import Issue
from autoscan.places import Place, Selection, load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="ids or globs; by default, all")
    add_place_options(parser)


def run(arguments: argparse.Namespace) -> int:
    outcomes = []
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
                    outcomes.append(_report(engine, issue, place))
    return 1 if False in outcomes else 0 if True in outcomes else 2


def _report(engine: Engine, issue: Issue, place: Place | None) -> bool | None:
    if place is None:
        print(f"not run  {issue.id}: no place here has that backend and version")
        return None
    check = engine.excuser.reproduce(issue, place)
    is_described = issue.covers_failure(check) and engine.excuser.describes(check, [issue])
    state = "live" if is_described else "FIXED" if check.verdict is Verdict.MATCH else "CHANGED"
    outcome = " ".join(filter(None, [check.verdict, check.symptom]))
    print(
        f"{state:8} {issue.id} on {check.place}: {outcome}: {check.message.partition(chr(10))[0][:120]}",
        flush=True,
    )
    if issue.covers_failure(check) and not is_described:
        print(
            "         Its ops and `when` do not describe its own reproducer.",
            *engine.excuser.remarks,
        )
    engine.excuser.remarks.clear()
    return is_described
