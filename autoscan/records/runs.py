"""results.json as a whole. One that is read may be damaged, or come from elsewhere."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.records.privacy import without_home
from autoscan.records.results import Record, RunSettings, fired_passes
from autoscan.records.stored import Count, Stored

FORMAT = 1
FILE_NAME = "results.json"
START = f'{{"format": {FORMAT}, "run": '.encode()
UNFINISHED_END, _END = b'\n], "unfinished": true}\n', b"\n]}\n"
_MAX_BYTES = 2 << 30
_S = TypeVar("_S", bound=Stored)


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    parts: list[RunSettings]  # of each run whose records it holds: several, if it was merged
    records: list[Record]
    is_report: bool = False  # it is a copy of other runs' results


class _Document(msgspec.Struct):
    results: list[Any]
    run: dict[str, Any] = {}
    passes: dict[str, dict[str, Count]] = {}
    unfinished: bool = False


def load_run(given: Path) -> StoredRun:
    """`given` is a run's output folder, or its results.json."""
    path = given if given.is_file() else given / FILE_NAME
    if not given.exists():
        raise UsageError(f"There is no folder {given}.")
    if not path.exists():
        raise UsageError(f"{given} is not a run's output folder: it has no {FILE_NAME}.")
    # Older releases wrote the home folder out, also in the name of a model's item.
    text = without_home(limits.read_text(path, _MAX_BYTES))
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON, or it is cut short: {error}.") from None
    try:
        return _run_in(path.parent, entry)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _run_in(folder: Path, entry: Any) -> StoredRun:
    if not isinstance(entry, dict) or "format" not in entry:
        raise ValueError('it must be an object with the keys "format" and "results".')
    if (version := entry["format"]) != FORMAT:
        raise ValueError(f"it has format {reprlib.repr(version)}; this autoscan reads {FORMAT}.")
    document = msgspec.convert(entry, _Document)
    records = _each(Record, document.results, "result")
    passes = {backend: list(counts) for backend, counts in document.passes.items()}
    for record in records:
        record.passes = record.passes or passes.get(record.backend_name, [])
    own = document.run | ({"unfinished": True} if document.unfinished else {})
    parts = _each(RunSettings, msgspec.convert(own.get("runs", [own]), list), "run")
    return StoredRun(folder, parts, records, own.get("command") == "report")


def _each(kind: type[_S], entries: list[Any], noun: str) -> list[_S]:
    found: list[_S] = []
    try:
        found.extend(map(kind.from_json, entries))
    except ValueError as error:
        raise ValueError(f"in {noun} {len(found) + 1}: {error}") from None
    return found


def encoded(record: Record) -> bytes:
    entry = msgspec.structs.replace(record, passes=[]).to_json()
    first = {"test": record.test, "place": record.place, "status": record.status}
    return without_home(json.dumps(first | entry)).encode()


def document_of(
    parts: Sequence[RunSettings], records: Sequence[Record], *, is_report: bool = False
) -> bytes:
    """One record a line, so that a live run can add another before the last line."""
    runs = [part.to_json() for part in parts]
    run = runs[0] if len(runs) == 1 and not is_report else {"runs": runs}
    head = json.dumps({"command": "report"} | run if is_report else run)
    if passes := fired_passes(records):
        head += f', "passes": {json.dumps(passes)}'
    entries = b",".join(b"\n" + encoded(record) for record in records)
    end = UNFINISHED_END if any(part.unfinished for part in parts) else _END
    return START + f'{head}, "results": ['.encode() + entries + end
