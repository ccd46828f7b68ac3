"""The page of findings: their counts, and the foremost with what their reproducers gave."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np

from autoscan.known.rules import Issue
from autoscan.records.checks import Check
from autoscan.records.failure_text import show
from autoscan.records.labels import Severity
from autoscan.report.root_causes import counts_table, root_causes, summary
from autoscan.text import counted, escaped, fenced, markdown_table
from autoscan.values import Value

_SECTIONS = {
    Severity.WRONG: "Wrong results",
    Severity.CRASH: "Crashes and hangs",
    Severity.SPECIAL: "Wrong results on NaN, infinity, signed zero or empty tensors",
    Severity.REFUSAL: "Refusals of valid programs",
}
_MESSAGE_LINES, _MESSAGE_WIDTH, _FEW_ELEMENTS = 3, 300, 12
# A path's folders, an address and a time of day all differ between machines or runs.
_FOLDERS = re.compile(r"(?<![\w/.:)\]])/(?:[\w.+@~-]+/)+")
_VARYING = re.compile(r"\b0x[0-9a-f]{8,}\b|\[\d\d:\d\d:\d\d\]")


@dataclass(frozen=True)
class Reproduction:
    issue: Issue  # a live one has a severity: its own, or else the one that its reproducer showed
    state: str  # "live", "allowed" (it was withdrawn, and passes), or why it is neither
    check: Check | None = None
    backend: str = ""  # with its version
    script: str = ""  # fails alike without autoscan

    @property
    def holds(self) -> bool:
        return self.state in ("live", "allowed")


def findings_page(
    issues: Sequence[Issue], shown: Sequence[Reproduction], run: Sequence[Reproduction]
) -> str:
    """Counts `issues`, but for those that were run and did not hold."""
    others = [finding for finding in run if not finding.holds]
    refuted = {finding.issue.id for finding in others if finding.check}
    as_run = {finding.issue.id: finding.issue for finding in run}
    counted_issues = [as_run.get(issue.id, issue) for issue in issues if issue.id not in refuted]
    blocks = [
        "# Findings",
        summary(counted_issues),
        counts_table(root_causes(counted_issues)),
        "A root cause is what one fix would cure. `wrong` is a value, shape or type on finite, "
        "non-empty data; `special` needs NaN, infinity, a signed zero or an empty tensor; a "
        "`refusal` is an exception. `autoscan known --list` prints every finding, and "
        "`autoscan known ID` runs one.",
    ]
    if shown:
        blocks.append(
            f"The {counted(len(shown), 'finding')} below failed as shown when "
            "`autoscan known --markdown FILE` wrote this page. A script needs only the backend, "
            "onnx and numpy, and passes once the bug is fixed."
        )
    for severity, title in _SECTIONS.items():
        if own := [finding for finding in shown if finding.issue.severity is severity]:
            blocks += [f"## {title}", *(block for finding in own for block in _entry(finding))]
    if others:
        rows = [[each.issue.id, each.issue.title, _why_not(each)] for each in others]
        blocks += ["## Not reproduced", markdown_table([["Issue", "Title", "Outcome"], *rows])]
    return "\n\n".join(blocks) + "\n"


def _entry(finding: Reproduction) -> Iterator[str]:
    issue, check = finding.issue, finding.check
    assert check
    yield f"### {escaped(issue.caption)}"
    facts = {
        "Issue": f"{issue.id}, in {finding.backend}; run on {check.place}",
        "Passes": ", ".join(issue.passes),
        "Cause": " ".join(issue.cause.split()),
        "Source": issue.source,
    }
    lines = [f"- {label}: {escaped(text)}" for label, text in facts.items() if text]
    if issue.upstream:
        lines.append(f"- Upstream: {' '.join(map(_link, issue.upstream.split()))}")
    yield "\n".join(lines)
    if finding.script:
        results = (f"# {line}" for line in _results(check) if not line.startswith("expected"))
        yield fenced("\n".join([finding.script.strip(), *results]), "py")
    else:
        inputs = (f"input     {name} = {_typed(value)}" for name, value in check.inputs.items())
        model = textwrap.dedent(issue.reproducer).strip()
        yield fenced("\n".join([model, "", *inputs, *_results(check)]))


def _link(word: str) -> str:
    if re.match("https?://", word):
        return f"<{quote(word.rstrip(',;'), safe=':/#?&=%+@~')}>"
    return escaped(word)


def _results(check: Check) -> Iterator[str]:
    names = [output.name for output in check.case.model.graph.output]
    expected = check.expectation.outputs if check.expectation else []
    for label, values in (("expected", expected), ("actual", check.outputs or [])):
        for name, value in zip(names, values, strict=False):
            yield f"{label:9} {name} = {_typed(value)}"
    if check.symptom in ("value", "special") and all(map(_is_small, expected)):
        return  # the values say it all
    for index, line in enumerate(portable(check.message).strip().splitlines()[:_MESSAGE_LINES]):
        yield f"{'' if index else check.verdict:9} {_abridged(line)}"


def _is_small(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size <= _FEW_ELEMENTS


def _abridged(line: str) -> str:
    """A long message tends to end in its cause, after C++ signatures."""
    return line if len(line) <= _MESSAGE_WIDTH else f"{line[:100]} … {line[100 - _MESSAGE_WIDTH :]}"


def _typed(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {show(value)}"
    return show(value) if value is None else f"sequence ({', '.join(map(_typed, value))})"


def _why_not(finding: Reproduction) -> str:
    if check := finding.check:
        return f"{finding.state.lower()}: {check.verdict} on {check.place}"
    return finding.state


def portable(message: str) -> str:
    return _VARYING.sub("…", _FOLDERS.sub("", message))
