"""The page's data on items: their rows and places, and what changed since the baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from autoscan.known.rules import load_known_issues
from autoscan.records import Record
from autoscan.records.results import fired_passes
from autoscan.report import grid
from autoscan.report.baseline import duration
from autoscan.report.causes import base_causes
from autoscan.report.models import steepest_falls, unchecked_groups
from autoscan.report.outcome import Report
from autoscan.report.page.texts import Texts

_ABSENT = "absent"  # the state of an item that only the baseline has
_MAX_TEXT = 6000
# By a list's title: the word that marks its items. A cell shows the first that it has.
_CHANGE_WORDS = {
    "New failures": "new",
    "No longer checked": "lost",
    "Checked less": "less",
    "Features that no longer match": "unmatched",
    "Failed as before": "old",
    "Features not tried this time": "untried",
    "Now excused": "excused",
    "Fixed": "fixed",
    "Timing changes": "timing",
}


def packed_items(report: Report, paths: Sequence[str], texts: Texts) -> dict[str, Any]:
    """`paths` has the failures in the order of the page's data."""
    lists = report.lists() if report.baseline else {}
    changed = {record.key: record for entries in lists.values() for record, _ in entries}
    present = {record.key: record for record in report.records}
    records = present | {key: record for key, record in changed.items() if key not in present}
    earlier = {r.key: r for r in report.baseline.records} if report.baseline else {}
    packer = _Packer(report, list(records.values()), paths, texts)
    items = []
    for key, record in records.items():
        more = packer.details(record) if key in present else {}
        if key in changed and key in earlier:
            more["was"] = packer.earlier_item(earlier[key], record)
        items.append(packer.item(record, more) if key in present else packer.absent(record, more))
    positions = {key: position for position, key in enumerate(records)}
    new_paths = (
        {c.record.key: c.new_paths for c in report.changes.new_failures} if report.changes else {}
    )

    def change(word: str, record: Record, what: str) -> list[Any]:
        fresh = new_paths[record.key] if word == "new" else ()
        return [positions[record.key], texts.add(what), [packer.failures[p] for p in fresh]]

    return {
        "states": [*grid.STATES, _ABSENT],
        "places": [[place, *grid.axes_of(place)] for place in packer.places],
        "rows": [[row, [*map(texts.add, packer.features[row])]] for row in packer.rows],
        "items": items,
        "changes": [
            [title, word, [change(word, *entry) for entry in lists[title]]]
            for title, word in _CHANGE_WORDS.items()
            if lists.get(title)
        ],
        "base": [
            [
                kind,
                each.severity,
                each.title,
                each.checks,
                sorted({positions[r.key] for r in each.records}),
            ]
            for kind, own in base_causes(report.records).items()
            for each in own
        ],
        "passes": [
            [
                name,
                list(counts),
                [positions[r.key] for r in report.records if r.backend_name == name],
            ]
            for name, counts in fired_passes(report.records).items()
        ],
        "known": _known_titles([*earlier.values(), *report.records]),
    }


class _Packer:
    """An item is a list, with positions in place of names."""

    def __init__(
        self, report: Report, records: Sequence[Record], paths: Sequence[str], texts: Texts
    ) -> None:
        self._report, self._texts = report, texts
        named: dict[str, set[str]] = defaultdict(set)
        for record in records:
            named[grid.row_name(record)].update(
                record.failed_features, record.covered, record.not_covered
            )
        self.features = {row: _positions(sorted(names)) for row, names in named.items()}
        self.rows = _positions(sorted(named, key=str.lower))
        self.places = _positions(grid.in_order(record.place for record in records))
        self.failures = _positions(paths)

    def item(self, record: Record, more: dict[str, Any]) -> list[Any]:
        return [*self._names(record), *self._outcome(record, _facts(record)), *filter(None, [more])]

    def absent(self, record: Record, more: dict[str, Any]) -> list[Any]:
        return [*self._names(record), self._texts.add(_ABSENT), 0, {}, [], more]

    def earlier_item(self, old: Record, record: Record) -> list[Any]:
        """Its folders are not copied, so their messages stand for them."""
        assert self._report.baseline
        failures = [(facts.verdict, facts.message) for facts in self._report.baseline.facts_of(old)]
        more = {"known": old.known}
        return [*self._names(record), *self._outcome(old, failures + _facts(old)), more]

    def details(self, record: Record) -> dict[str, Any]:
        """What most items lack."""
        more: dict[str, Any] = {"known": record.known} if record.known else {}
        features = self.features[grid.row_name(record)]
        for name, own in (("matched", record.covered), ("failed", record.failed_features)):
            if own:  # as one bit for each of the row's features
                more[name] = f"{sum(1 << features[each] for each in set(own)):x}"
        if record.fired:
            more["fired"] = list(record.fired.items())
        for path in sorted(record.failures, key=self.failures.__getitem__):
            name = "borrowed" if self._report.failures[path].is_borrowed_by(record) else "own"
            more.setdefault(name, []).append(self.failures[path])
        return more | {"model": _model(record)} if record.nodes else more

    def _names(self, record: Record) -> list[int]:
        row, place = self.rows[grid.row_name(record)], self.places[record.place]
        return [row, place, self._texts.add(record.test)]

    def _outcome(self, record: Record, facts: list[tuple[str, str]]) -> list[Any]:
        lines = [self._texts.add(text[:_MAX_TEXT]) for pair in facts for text in pair]
        return [self._texts.add(grid.state_of(record)), record.programs, record.checks, lines]


def _positions(names: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _model(record: Record) -> dict[str, Any]:
    assert record.nodes
    wrong = {node.position: node for node in (*record.wrong_nodes[-1:], *record.wrong_segments)}
    return {
        "compared": record.nodes.compared,
        "total": record.nodes.total,
        "snr": record.output_snr_db,
        "layers": msgspec.to_builtins(record.layers),
        "falls": sorted(steepest_falls(record.layers).items()),
        "wrong": [{"name": n.name, "op": n.op, "position": at} for at, n in wrong.items()],
        "unchecked": unchecked_groups(record),
    }


def _known_titles(records: Sequence[Record]) -> list[tuple[str, str]]:
    """Older runs have none, and get those of the packaged issues."""
    titles = {id: title for r in records for id, title in r.known_titles.items()}
    if untitled := {id for record in records for id in record.known} - titles.keys():
        titles |= {
            each.id: each.caption for each in load_known_issues().issues if each.id in untitled
        }
    return list(titles.items())


def _facts(record: Record) -> list[tuple[str, str]]:
    """Labelled lines for an item's details."""
    is_repeated = record.status != "failed" and (record.reasons or record.known)
    facts = [] if is_repeated else [("reason", record.reason)]
    facts += [*record.reasons.items(), *(("note", note) for note in record.notes)]
    facts += [
        ("elements", ", ".join(f"{n:,} {k}" for k, n in record.elements.items() if n)),
        ("failing data set", record.failing_data_set),
        ("next step", record.next_step),
        ("nothing to act on", ", ".join(record.not_applicable)),
    ]
    if timing := record.timing:
        times = {"compile": timing.compile_seconds, "median run": timing.median_run_seconds}
        mark = " (emulated)" * timing.emulated
        facts += [(name, duration(each) + mark) for name, each in times.items() if each is not None]
    for key, value in record.evidence.items():
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        facts.append((key.replace("_", " "), text[:200]))
    return [(label, text) for label, text in facts if text]
