"""Where a record lies among operators × places, and what it says about that cell."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from autoscan.places import DataLayoutType, PrecisionType, TargetType
from autoscan.records import Record

EXPLAINED = ("known", "preexisting", "undecided")
_UNRUN = ("unsupported", "fallback", "compiled")
# A cell with several items shows the first of these that any of them has.
STATES = ("failed", "checked", *EXPLAINED, *_UNRUN, "not run")
_BY_STATUS = {"failed": "failed", "passed": "checked"}
MAX_PLACE_COLUMNS = 5
_RANKS = {
    name: rank
    for rank, name in enumerate(
        dict.fromkeys(["fp32", *map(str, (*TargetType, *PrecisionType, *DataLayoutType))])
    )
}


class Axes(NamedTuple):
    table: str
    precision: str = ""
    layout: str = ""
    threads: str = ""


def axes_of(place: str) -> Axes:
    """Lenient, since a later autoscan may have written places that this one doesn't know."""
    return Axes(*place.rsplit("-", 3)) if place.count("-") >= 3 else Axes(place)


def in_order(names: Iterable[str]) -> list[str]:
    """Places, tables, precisions or layouts, each once, the plainest first."""

    def key(name: str) -> list[tuple[int, str]]:
        return [
            (_RANKS.get(part.partition(".")[0], len(_RANKS) + len(part)), part)
            for part in axes_of(name)
        ]

    return sorted(set(names), key=key)


def row_name(record: Record) -> str:
    """A test of one operator goes by it; any other by its own name."""
    if record.subject:
        return record.subject
    if len(record.ops) == 1:
        return record.ops[0]
    parts = record.test.partition("[")[0].split("::")
    return (parts[-2] if len(parts) > 2 else parts[-1]).removeprefix("Test")


def state_of(record: Record) -> str:
    if record.status in _BY_STATUS:
        return _BY_STATUS[record.status]
    states, otherwise = (EXPLAINED, "known") if record.status == "xfailed" else (_UNRUN, "not run")
    return next((state for state in states if record.checks.get(state)), otherwise)


def matrix(records: Sequence[Record]) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """The places or targets where anything ran, and each operator's word for each of them."""
    places = {record.place for record in records if state_of(record) != "not run"}
    by_place = len(places) <= MAX_PLACE_COLUMNS
    column_of: Callable[[str], str] = str if by_place else lambda place: axes_of(place).table
    cells: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        cells[row_name(record)][column_of(record.place)].add(state_of(record))
    columns = in_order(map(column_of, places))
    return columns, {name: tuple(_word(cells[name][c]) for c in columns) for name in sorted(cells)}


def _word(states: set[str]) -> str:
    state = min(states, key=STATES.index, default="-")
    if state == "checked":
        return "ok" if len(states) == 1 else "some"
    return "FAIL" if state == "failed" else state


def alike(rows: dict[str, tuple[str, ...]]) -> list[tuple[tuple[str, ...], list[str]]]:
    """Operators with the same words, together. Failures come last, where the eye ends."""
    groups = defaultdict(list)
    for name, words in rows.items():
        groups[words].append(name)
    return sorted(groups.items(), key=lambda group: ("FAIL" in group[0], -len(group[1]), group[0]))


def coverage(records: Sequence[Record]) -> list[list[str]]:
    """A table of targets: their items by state, and on which of their places any was checked."""
    states: dict[str, Counter[str]] = defaultdict(Counter)
    places: dict[str, dict[str, bool]] = defaultdict(lambda: defaultdict(bool))
    for record in records:
        table = record.table
        states[table][state_of(record)] += 1
        places[table][record.place] |= bool(record.checks.get("match"))
    shown = [state for state in STATES if any(count[state] for count in states.values())]
    rows = [["items on", *shown, "places with a match"]]
    for table in in_order(states):
        share = f"{sum(places[table].values())} of {len(places[table])}"
        rows.append([table, *(f"{states[table][state]:,}" for state in shown), share])
    return rows


def axes_matched(records: Sequence[Record]) -> dict[str, str]:
    """For each target, the precisions, layouts and thread counts that had a match."""
    matched = defaultdict(list)
    for place in in_order(r.place for r in records if r.checks.get("match")):
        matched[axes_of(place).table].append(axes_of(place)[1:])
    return {
        table: "; ".join(" ".join(in_order(axis)) for axis in zip(*axes, strict=True))
        for table, axes in matched.items()
    }


class FeatureShares(NamedTuple):
    matched: set[str]
    failed: set[str]  # programs had them, and none of those matched
    not_tried: set[str]


def features(records: Sequence[Record]) -> FeatureShares:
    """One match on any of their places counts."""
    matched = {name for record in records for name in record.covered}
    failed = {name for record in records for name in record.failed_features} - matched
    missed = {name for record in records for name in record.not_covered}
    return FeatureShares(matched, failed, missed - matched - failed)


def total(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    summed: Counter[str] = Counter()
    for each in counts:
        summed.update(each)
    return summed
