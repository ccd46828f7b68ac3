"""The page of findings: each known issue, with what its reproducer gave."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np

from autoscan.findings.checks import Check, Verdict
from autoscan.findings.known import Issue
from autoscan.findings.screen import has_special_values, show
from autoscan.text import counted, escaped, fenced, markdown_table
from autoscan.values import Value

_WRONG, _SPECIAL = "Wrong results", "Wrong results on NaN, infinity or signed zero"
_CRASHES, _REFUSALS = "Crashes and hangs", "Refusals of valid programs"
_SECTIONS = {
    _WRONG: "The program gave a wrong value, shape or type, or an optimiser gave a broken model.",
    _SPECIAL: "Some backends waive these on purpose; `special_values = false` turns them off.",
    _CRASHES: "The backend's process died, or gave no answer.",
    _REFUSALS: "The backend raised an exception. Features that it says it lacks are not listed.",
}
_MESSAGE_LINES, _MESSAGE_WIDTH = 3, 300
# A path's folders, an address and a time of day all differ between machines or runs.
_FOLDERS = re.compile(r"(?<![\w/.:)\]])/(?:[\w.+@~-]+/)+")
_VARYING = re.compile(r"\b0x[0-9a-f]{8,}\b|\[\d\d:\d\d:\d\d\]")


@dataclass(frozen=True)
class Finding:
    issue: Issue
    state: str  # "live", or why it is not
    check: Check | None = None
    backend: str = ""  # with its version


def findings_page(findings: Sequence[Finding]) -> str:
    live: dict[str, list[tuple[Finding, Check]]] = {title: [] for title in _SECTIONS}
    others = []
    for finding in sorted(findings, key=lambda each: each.issue.id):
        if finding.state == "live" and finding.check:
            live[_section_of(finding.check)].append((finding, finding.check))
        else:
            others.append(finding)
    blocks = [
        "# Findings",
        f"{counted(len(findings) - len(others), 'known issue')} whose reproducer failed as "
        "described when `autoscan known --markdown FILE` wrote this page. `autoscan known ID` runs "
        "one again. The expected results are the reference's.",
        _counts(live),
    ]
    for title, entries in live.items():
        if entries:
            blocks += [f"## {title}", _SECTIONS[title]]
            blocks += [block for entry in entries for block in _entry(*entry)]
    if others:
        rows = [[each.issue.id, each.issue.title, _why_not(each)] for each in others]
        blocks += ["## Not reproduced", markdown_table([["Issue", "Title", "Outcome"], *rows])]
    return "\n\n".join(blocks) + "\n"


def _section_of(check: Check) -> str:
    if check.verdict is Verdict.MISMATCH:
        return _SPECIAL if has_special_values(check) else _WRONG
    if check.rewritten is not None:
        return _WRONG
    return _REFUSALS if check.verdict is Verdict.ERROR else _CRASHES


def _counts(live: dict[str, list[tuple[Finding, Check]]]) -> str:
    counts = {title: Counter(each.backend for each, _ in live[title]) for title in live}
    counts["All"] = sum(counts.values(), Counter())
    backends = sorted(counts["All"])
    rows = [
        [title, *(str(count[backend]) for backend in backends), str(count.total())]
        for title, count in counts.items()
    ]
    return markdown_table([["Kind", *backends, "All"], *rows])


def _entry(finding: Finding, check: Check) -> Iterator[str]:
    issue = finding.issue
    yield f"### {escaped(issue.title)}"
    facts = {
        "Issue": f"{issue.id}, in {finding.backend}",
        "Places": f"run on {check.place}; recorded for {', '.join(issue.places) or 'any place'}",
        "Passes": ", ".join(issue.passes),
        "Cause": " ".join(issue.cause.split()),
    }
    lines = [f"- {label}: {escaped(text)}" for label, text in facts.items() if text]
    if issue.upstream:
        lines.append(f"- Upstream: {' '.join(map(_link, issue.upstream.split()))}")
    yield "\n".join(lines)
    yield fenced("\n".join([textwrap.dedent(issue.reproducer).strip(), "", *_results(check)]))


def _link(word: str) -> str:
    if re.match("https?://", word):
        return f"<{quote(word.rstrip(',;'), safe=':/#?&=%+@~')}>"
    return escaped(word)


def _results(check: Check) -> Iterator[str]:
    for name, value in check.inputs.items():
        yield f"input     {name} = {_typed(value)}"
    names = [output.name for output in check.case.model.graph.output]
    expected = check.expectation.outputs if check.expectation else []
    for label, values in (("expected", expected), ("actual", check.outputs or [])):
        for name, value in zip(names, values, strict=False):
            yield f"{label:9} {name} = {_typed(value)}"
    for index, line in enumerate(portable(check.message).strip().splitlines()[:_MESSAGE_LINES]):
        yield f"{'' if index else check.verdict:9} {_abridged(line)}"


def _abridged(line: str) -> str:
    """A long message tends to end in its cause, after C++ signatures."""
    return line if len(line) <= _MESSAGE_WIDTH else f"{line[:100]} … {line[100 - _MESSAGE_WIDTH :]}"


def _typed(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {show(value)}"
    return show(value) if value is None else f"sequence ({', '.join(map(_typed, value))})"


def _why_not(finding: Finding) -> str:
    if check := finding.check:
        return f"{finding.state.lower()}: {check.verdict} on {check.place}"
    return finding.state


def portable(message: str) -> str:
    return _VARYING.sub("…", _FOLDERS.sub("", message))
