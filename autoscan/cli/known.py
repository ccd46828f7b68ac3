"""Run the reproducers of known issues, and fail if one no longer fails as described."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from autoscan.cli.common import add_place_options
from autoscan.engine.core import Engine
from autoscan.errors import UsageError, suggest
from autoscan.folders import write_atomically
from autoscan.known.rules import Issue, featured_ids
from autoscan.places import Place, Selection, load_config
from autoscan.records.checks import Check, Verdict
from autoscan.records.labels import Severity
from autoscan.report.findings import Reproduction, findings_page
from autoscan.report.root_causes import listing, root_causes, weight
from autoscan.text import first_line, printable
from autoscan.triage.isolate import isolate
from autoscan.triage.severity import severity_as_it_stands

_SHOWN = 20  # findings on the page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="ids or globs; by default, all")
    add_place_options(parser)
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write a page of findings")
    parser.add_argument(
        "--featured", action="store_true", help="run only those that docs/findings.md shows"
    )
    parser.add_argument(
        "--list", action="store_true", help="list them by root cause, and run nothing"
    )


def run(arguments: argparse.Namespace) -> int:
    page = arguments.markdown
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise UsageError(f"--markdown needs a file in an existing folder, not {page}.")
    if arguments.list and (page or arguments.place):
        raise UsageError("--list runs nothing, so it takes neither --markdown nor --place.")
    with Engine(load_config(arguments.config)) as engine:
        issues = _named(engine.known.issues, arguments.ids)
        chosen = [issue for issue in issues if not arguments.featured or issue.id in featured_ids()]
        if arguments.list:
            print(*map(printable, listing(chosen)), sep="\n")
            return 0
        listed = Selection(engine.config, arguments.place).listed_places()
        findings, at_home = [], not arguments.place
        for issue in chosen:
            place = engine.matcher.home_of(replace(issue, withdrawn=""), listed, prefer_own=at_home)
            if place or at_home:
                findings.append(_reproduce(engine, issue, place, at_home))
        if page:
            shown = [_with_script(engine, finding) for finding in _foremost(findings)]
            counted = issues if at_home else [finding.issue for finding in findings]
            try:
                write_atomically(page, findings_page(counted, shown, findings))
            except OSError as error:
                raise UsageError(f"Cannot write {page}: {error.strerror}.") from None
    held = [finding.holds for finding in findings if finding.check]
    return 2 if not held else 0 if all(held) else 1


def _named(issues: Sequence[Issue], patterns: Sequence[str]) -> list[Issue]:
    ids = [issue.id for issue in issues]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in ids):
            raise UsageError(f"No known issue is called {pattern!r}. {suggest(pattern, ids)}")
    return [i for i in issues if any(fnmatchcase(i.id, pattern) for pattern in patterns or "*")]


def _reproduce(engine: Engine, issue: Issue, place: Place | None, at_home: bool) -> Reproduction:
    if place is None:
        return _not_run(
            issue, issue.why_not_this_cpu() or "no place here has that backend and version"
        )
    check = (engine.matcher.reproduce if issue.withdrawn else engine.matcher.insist)(issue, place)
    if not issue.covers_failure(check) and issue.is_newer_than(engine.pool.info(place).version):
        return _not_run(issue, f"it was seen in later releases than {engine.pool.info(place)}")
    if issue.place and not issue.covers_failure(check):
        # To pass with another precision, layout or thread count says nothing about the bug.
        wanted = replace(issue.place, target=check.place.target, variant=check.place.variant)
        if wanted != check.place:
            return _not_run(issue, f"{wanted} is unavailable here")
    faults = []
    if issue.withdrawn:
        state = "allowed" if check.agrees else "CHANGED"
        faults += ["It was withdrawn, so its reproducer must pass."] * (not check.agrees)
    elif issue.covers_failure(check):
        shown = severity_as_it_stands(check)
        faults += filter(None, [_misfit(engine, issue, check), _mislabel(issue, shown, at_home)])
        state = "CHANGED" if faults else "live"
        issue = replace(issue, severity=issue.severity or shown)
    else:
        state = "FIXED" if check.agrees else "CHANGED"
    outcome = " ".join(filter(None, [check.verdict, check.symptom]))
    message = issue.withdrawn if state == "allowed" else first_line(check.message, 120)
    lines = [f"{state:8} {issue.id} on {check.place}: {outcome}: {message}", *faults]
    print(*map(printable, lines), sep=f"\n{'':9}", flush=True)
    engine.matcher.remarks.clear()
    return Reproduction(issue, state, check, str(engine.pool.info(check.place)))


def _misfit(engine: Engine, issue: Issue, check: Check) -> str | None:
    if not engine.matcher.describes(check, [issue]):
        fault = "Its ops and `when` do not describe its own reproducer."
        return " ".join([fault, *engine.matcher.remarks])
    if issue.limits and not engine.matcher.has_its_own_errors(issue, check):
        return "Its wrong values are beyond the issue's own limits."
    return None


def _mislabel(issue: Issue, shown: Severity, at_home: bool) -> str | None:
    if issue.severity in (None, shown):
        return None
    # Damaged memory shows in another way from run to run, and any bug from place to place.
    if len(issue.kinds) > 1 and (Verdict.CRASH in issue.kinds or not at_home):
        possible = {Severity.of_verdict(kind) for kind in issue.kinds}
        if issue.severity in possible | ({Severity.SPECIAL} if issue.symptoms else set()):
            return None
    return f"Its severity is {issue.severity}, but its reproducer shows {shown}."


def _not_run(issue: Issue, reason: str) -> Reproduction:
    print(printable(f"not run  {issue.id}: {reason}"))
    return Reproduction(issue, f"not run: {reason}")


def _foremost(findings: Sequence[Reproduction]) -> list[Reproduction]:
    """The featured ones in their order, then the gravest of each other root cause."""
    live = {finding.issue.id: finding for finding in findings if finding.state == "live"}
    first = [name for name in featured_ids() if name in live]
    causes = root_causes(finding.issue for finding in live.values())
    others = (c.gravest for c in causes if not any(issue.id in first for issue in c.issues))
    names = [*first, *(issue.id for issue in sorted(others, key=weight))]
    return [live[name] for name in names[:_SHOWN]]


def _with_script(engine: Engine, finding: Reproduction) -> Reproduction:
    assert finding.check
    found = isolate(engine, finding.check)
    if found.script.reads != "nothing":
        return finding
    return replace(finding, check=found.check, script=found.script.text)
