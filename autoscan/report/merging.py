"""Several runs as one, and what is missing from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from msgspec.structs import replace

from autoscan.records import Record, RunSettings
from autoscan.records.results import Status
from autoscan.report import grid

_MAX_LISTED = 16
_ADDED = (
    *("programs", "matched_programs", "compared_checks"),
    *("checks", "known", "fired", "not_applicable", "elements", "support"),
)
_JOINED = ("ops", "failures", "signatures", "notes", "remarks", "passes", "base_outcomes")


def merged(records: Iterable[Record]) -> list[Record]:
    """One record for each test and place, in an order that no sharding affects."""
    items: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in records:
        same = items[record.key]
        # Two runs that found the same still differ in their times.
        if not any(replace(record, seconds=r.seconds, timing=r.timing) == r for r in same):
            same.append(record)
    return [_combined(items[key]) for key in sorted(items)]


def _combined(records: list[Record]) -> Record:
    """Runs of one item, as with several seeds. A pass in one never hides a failure in another."""
    if len(records) == 1:
        return records[0]
    features = grid.features(records)
    return replace(
        min(records, key=lambda each: get_args(Status).index(each.status)),
        **{name: _summed([getattr(each, name) for each in records]) for name in _ADDED},
        **{
            name: list({repr(v): v for each in records for v in getattr(each, name)}.values())
            for name in _JOINED
        },
        required=any(each.required for each in records),
        known_titles={id: title for each in records for id, title in each.known_titles.items()},
        covered=sorted(features.matched),
        not_covered=sorted(features.failed | features.not_tried),
        failed_features=sorted(features.failed),
    )


def _summed(values: list[Any]) -> Any:
    """Counts, in tables of any depth."""
    if not isinstance(values[0], dict):
        return sum(values)
    keys = sorted({key for value in values for key in value})
    return {key: _summed([value[key] for value in values if key in value]) for key in keys}


def holes(parts: Sequence[RunSettings]) -> list[str]:
    """A sentence for each set of shards that lacks some, and for each run that was cut short."""
    seen: dict[tuple[str, int], set[int]] = defaultdict(set)
    sentences = []
    for part in parts:
        places = " ".join(sorted(part.places)) or "all places"
        index, count = part.shard or (1, 1)
        seen[places, count].add(index)
        if part.unfinished:
            name = f"Shard {index}/{count}" if count > 1 else "A run"
            sentences.append(f"{name} on {places} did not finish.")
    for (places, count), indices in sorted(seen.items()):
        missing = [f"{i}/{count}" for i in range(1, count + 1) if i not in indices]
        names = ", ".join(missing[:_MAX_LISTED]) + (", …" if missing[_MAX_LISTED:] else "")
        if len(missing) == 1:
            sentences.append(f"Shard {names} on {places} is missing.")
        elif missing:
            sentences.append(f"Shards {names} on {places} are missing.")
    return sentences
