"""report.html: the data as JSON, and the style and scripts that show it, in one file."""

import base64
import hashlib
import json
from pathlib import Path
from string import Template
from typing import Any

from autoscan.report import grid
from autoscan.report.baseline import duration
from autoscan.report.failures import FiledFailure, screen_of
from autoscan.report.outcome import Report
from autoscan.report.pictures import graph_in, wrong_elements_in
from autoscan.report.results import Record
from autoscan.report.terminal import check_counts, remarks

_HERE = Path(__file__).parent
_SCRIPTS = ("elements.js", "failure.js", "panel.js", "map.js")
_MAX_PICTURES, _MAX_TEXT = 1000, 6000


def page(report: Report) -> str:
    script = "\n".join((_HERE / name).read_text("utf-8") for name in _SCRIPTS)
    # Without "<", nothing in the data can end its element.
    data = json.dumps(_data(report), separators=(",", ":")).replace("<", "\\u003c")
    return Template((_HERE / "page.html").read_text("utf-8")).substitute(
        style=(_HERE / "page.css").read_text("utf-8"),
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _data(report: Report) -> dict[str, Any]:
    texts: dict[str, int] = {}

    def shared(text: str) -> int:
        """Most texts repeat over thousands of items, so items hold positions in one list."""
        return texts.setdefault(text[:_MAX_TEXT], len(texts))

    records = report.records
    positions = {id(record): position for position, record in enumerate(records)}
    by_row: dict[str, list[Record]] = {}
    items = []
    for record in records:
        by_row.setdefault(row := grid.row_name(record), []).append(record)
        names = (row, record["place"], record["test"], grid.state_of(record))
        facts = [shared(text) for pair in _facts(record) for text in pair]
        counts = (record["programs"], record["checks"], record.get("known", {}))
        items.append([*map(shared, names), *counts, record["failures"], facts])
    places = grid.in_order(record["place"] for record in records)
    return {
        "status": report.conclusion[0],
        "headline": report.conclusion[1],
        "settings": report.settings(),
        "notices": [*report.holes, *report.warnings],
        "totals": check_counts(records),
        "remarks": remarks(records),
        "states": grid.STATES,
        "places": [[shared(place), *grid.axes_of(place)] for place in places],
        "rows": [[shared(row), *_features(by_row[row])] for row in sorted(by_row, key=str.lower)],
        "items": items,
        "lists": [
            [title, [_entry(record, what, positions) for record, what in entries]]
            for title, entries in report.lists().items()
        ],
        "failures": {
            path: _failure(failure, with_pictures=position < _MAX_PICTURES)
            for position, (path, failure) in enumerate(report.failures.items())
        },
        "texts": list(texts),
    }


def _entry(record: Record, what: str, positions: dict[int, int]) -> list[Any]:
    return [grid.row_name(record), record["place"], what, positions.get(id(record))]


def _features(records: list[Record]) -> tuple[int, list[str]]:
    covered, missed = grid.features(records)
    return len(covered), sorted(missed)


def _facts(record: Record) -> list[tuple[str, str]]:
    """Labelled lines for an item's details."""
    reasons, timing = record.get("reasons", {}), record.get("timing", {})
    is_repeated = record["status"] != "failed" and (reasons or record.get("known"))
    facts = [] if is_repeated else [("reason", record.get("reason"))]
    facts += [*reasons.items(), *(("note", note) for note in record.get("notes", ()))]
    facts += [
        ("elements", ", ".join(f"{n:,} {k}" for k, n in record.get("elements", {}).items() if n)),
        ("nothing to act on", ", ".join(record.get("not_applicable", ()))),
    ]
    for key, label in (("compile_seconds", "compile"), ("median_run_seconds", "median run")):
        if timing.get(key) is not None:
            facts.append(
                (label, duration(timing[key]) + " (emulated)" * bool(timing.get("emulated")))
            )
    for key, value in record.get("evidence", {}).items():
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        facts.append((key.replace("_", " "), text[:200]))
    return [(label, str(text)) for label, text in facts if text]


def _failure(failure: FiledFailure, *, with_pictures: bool) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "verdict": failure.fact("verdict")[:80],
        "message": failure.fact("message")[:1000],
        "replay": failure.replay,
    }
    if with_pictures:
        screen, _, rest = screen_of(failure.folder).partition("\nReplay: ")
        shown |= {
            "screen": screen[:_MAX_TEXT],
            "trace": rest.partition("\n")[2].strip()[-_MAX_TEXT:],
            "graph": graph_in(failure.folder),
            "wrong": wrong_elements_in(failure.folder),
        }
    return shown
