"""The page's data on failures."""

import base64
from typing import Any

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.records.labels import Severity
from autoscan.report.causes import by_cause
from autoscan.report.failures import ARCHIVE, FiledFailure, own_file, text_in
from autoscan.report.outcome import Report
from autoscan.report.page.texts import Texts
from autoscan.report.pictures import graph_in, wrong_elements_in
from autoscan.text import first_line

# Past these, the page links to the folder's files and does not hold them.
_MAX_HELD_FAILURES, _MAX_FILE_CHARACTERS, _MAX_MODEL_BYTES = 1000, 100_000, 16_000
_MAX_LINE, _MAX_SCREEN = 1000, 6000
_FILES = ("issue.md", "repro.py", "model.onnx", ARCHIVE)


def packed_failures(report: Report, texts: Texts) -> dict[str, dict[str, Any]]:
    """By path. Those of one cause are together, and the most severe cause is first."""
    groups = by_cause(report.records, {path: each.facts for path, each in report.failures.items()})
    packed = {
        path: {"cause": cause, **_summary(report.failures[path])}
        for cause, group in enumerate(groups)
        for path in group.paths
    }
    leads_first = dict.fromkeys([*(group.paths[0] for group in groups), *packed])
    for path in list(leads_first)[:_MAX_HELD_FAILURES]:
        packed[path] |= _contents(report.failures[path], texts)
    return packed


def _summary(failure: FiledFailure) -> dict[str, Any]:
    facts, folder = failure.facts, failure.folder
    subject, culprit, base = " + ".join(facts.ops) or facts.verdict, facts.culprit, facts.base
    lines = {
        "verdict": facts.verdict,
        "message": facts.message,
        "place": facts.place,
        "fails": facts.fails,
        "note": facts.note,
        "culprit": f"{culprit.name} ({culprit.kind})" if culprit else "",
        "base": f"{base.name}: {base.verdict} {base.message}".strip() if base else "",
        "holds": " and ".join(facts.holds),
    }
    return {
        "id": folder.name,
        "title": first_line(facts.title or f"{subject}: {facts.message}"),
        "severity": Severity.of_facts(facts),
        **{key: text[:_MAX_LINE] for key, text in lines.items()},
        "ops": facts.ops,
        "needs": facts.needs,
        "not_needed": facts.not_needed,
        "marks": ["flaky"] * facts.flaky + ["varies"] * facts.varies,
        "files": [n for n in _FILES if (folder / n).is_file() and not (folder / n).is_symlink()],
        "replay": failure.replay_around_folder(),
    }


def _contents(failure: FiledFailure, texts: Texts) -> dict[str, Any]:
    folder = failure.folder

    def whole(name: str) -> list[int] | None:
        """What is copied must not be cut short."""
        text = text_in(folder, name)
        return texts.add_lines(text) if len(text) <= _MAX_FILE_CHARACTERS else None

    screen, _, rest = text_in(folder, "report.txt").partition("\nReplay: ")
    is_cut = len(screen) > _MAX_SCREEN
    try:
        model = limits.read_bytes(own_file(folder, "model.onnx"), _MAX_MODEL_BYTES)
    except UsageError:
        model = b""
    return {
        "issue": whole("issue.md"),
        "script": whole("repro.py"),
        "model": base64.b64encode(model).decode() or None,
        "screen": texts.add_lines(screen[:_MAX_SCREEN] + "\n… report.txt has the rest." * is_cut),
        "trace": texts.add_lines(rest.partition("\n")[2].strip()[-_MAX_SCREEN:]),
        "graph": graph_in(folder),
        "wrong": wrong_elements_in(folder),
    }
