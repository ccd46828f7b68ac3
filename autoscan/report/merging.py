"""Several runs as one, and what is missing from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from autoscan.report import grid
from autoscan.report.reading import STATUSES
from autoscan.report.results import Record

_MAX_LISTED = 16
# These differ between two runs that found the same.
_INCIDENTAL = ("seconds", "timing")


def merged(records: Iterable[Record]) -> list[Record]:
    """One record for each test and place, in an order that no sharding affects."""
    items: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in records:
        same = items[record["test"], record["place"]]
        if not any(_findings(record) == _findings(other) for other in same):
            same.append(record)
    return [_combined(items[key]) for key in sorted(items)]


def _findings(record: Record) -> Record:
    return {key: value for key, value in record.items() if key not in _INCIDENTAL}


def _combined(records: list[Record]) -> Record:
    """Runs of one item, as with several seeds. A pass in one never hides a failure in another."""
    if len(records) == 1:
        return records[0]
    record = dict(min(records, key=lambda each: STATUSES.index(each["status"])))
    for key in {key for each in records for key in each}:
        values = [each[key] for each in records if key in each]
        if key in ("programs", "matched_programs"):
            record[key] = sum(values)
        elif key in ("checks", "known", "not_applicable", "elements"):
            record[key] = dict(grid.total(records, key))
        elif key in ("ops", "failures", "notes", "remarks", "covered"):
            record[key] = list(dict.fromkeys(text for value in values for text in value))
        elif key == "known_titles":
            record[key] = {id: title for value in values for id, title in value.items()}
        elif key == "support":
            record[key] = _summed(values)
        elif key == "signatures":
            record[key] = list({repr(each): each for value in values for each in value}.values())
    if missed := grid.features(records)[1]:
        record["not_covered"] = sorted(missed)
    else:
        record.pop("not_covered", None)
    return record


def _summed(values: list[Any]) -> Any:
    """Counts, in tables of any depth."""
    if not isinstance(values[0], dict):
        return sum(values)
    keys = sorted({key for value in values for key in value})
    return {key: _summed([value[key] for value in values if key in value]) for key in keys}


def holes(parts: Sequence[dict[str, Any]]) -> list[str]:
    """A sentence for each set of shards that lacks some, and for each run that was cut short."""
    seen: dict[tuple[str, int], set[int]] = defaultdict(set)
    sentences = []
    for part in parts:
        places = " ".join(sorted(part.get("places", ()))) or "all places"
        index, count = part.get("shard") or (1, 1)
        seen[places, count].add(index)
        if part.get("unfinished"):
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
