"""Reading a run's results.json, which may be damaged or come from elsewhere."""

import json
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.report.results import FILE_NAME, FORMAT, Record
from autoscan.triage.signature import Signature

STATUSES = ("failed", "passed", "xfailed", "skipped")
_MAX_BYTES, _MAX_NUMBER, _MAX_SHARDS = 2 << 30, 2**53, 100_000
Kind = tuple[str, Callable[[Any], bool]]


@dataclass(frozen=True)
class Run:
    folder: Path
    # The settings of each run whose records it holds: several, if it was merged itself.
    parts: list[dict[str, Any]]
    records: list[Record]


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _MAX_NUMBER


def _is_seconds(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 <= value < _MAX_NUMBER)


def _is_timing(value: Any) -> bool:
    keys = ("compile_seconds", "median_run_seconds")
    return isinstance(value, dict) and all(_is_seconds(value.get(key)) for key in keys)


def _is_shard(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2 and all(map(_is_count, value))
    return value is None or (is_pair and 1 <= value[0] <= value[1] <= _MAX_SHARDS)


def _is_support(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(aspects, dict) and all(map(_COUNTS[1], aspects.values()))
        for aspects in value.values()
    )


def _are_signatures(value: Any) -> bool:
    try:
        return isinstance(value, list) and all(map(Signature.from_json, value))
    except (TypeError, KeyError, ValueError):
        return False


def _is_level(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and abs(value) < _MAX_NUMBER)


def _nodes_with(**more: Kind) -> Kind:
    kinds = {"name": _TEXT, "op": _TEXT, "position": _COUNT, **more}

    def is_node(node: Any) -> bool:
        return isinstance(node, dict) and all(k in node and kinds[k][1](node[k]) for k in kinds)

    words = f"a list of nodes, each with {', '.join(kinds)}"
    return words, lambda v: isinstance(v, list) and all(map(is_node, v))


_LEVEL: Kind = ("a number", _is_level)
_TEXT: Kind = ("text", lambda v: isinstance(v, str))
_TEXTS: Kind = ("a list of texts", lambda v: isinstance(v, list) and set(map(type, v)) <= {str})
_TABLE: Kind = ("an object", lambda v: isinstance(v, dict))
_COUNT: Kind = ("a whole number from 0 up", _is_count)
_COUNTS: Kind = (
    "counts by name",
    lambda v: isinstance(v, dict) and all(map(_is_count, v.values())),
)
_REQUIRED = {
    "test": _TEXT,
    "place": _TEXT,
    "status": (f"one of {', '.join(STATUSES)}", lambda v: v in STATUSES),
    "ops": _TEXTS,
    "programs": _COUNT,
    "checks": _COUNTS,
    "failures": _TEXTS,
}
_KINDS: dict[str, Kind] = {
    **_REQUIRED,
    **dict.fromkeys(("reason", "subject"), _TEXT),
    **dict.fromkeys(("notes", "remarks", "covered", "not_covered"), _TEXTS),
    **dict.fromkeys(("known", "not_applicable", "elements", "nodes"), _COUNTS),
    **dict.fromkeys(("reasons", "evidence"), _TABLE),
    **dict.fromkeys(("wrong_nodes", "wrong_segments"), _nodes_with()),
    "unchecked_nodes": _nodes_with(kind=_TEXT, reason=_TEXT, advice=_TEXT),
    "layers": _nodes_with(snr_db=_LEVEL),
    "output_snr_db": _LEVEL,
    "matched_programs": _COUNT,
    "support": ("counts by operator, aspect and value", _is_support),
    **dict.fromkeys(("backend", "unclaimed"), _TEXT),
    "left_out_by_claims": _TEXTS,
    "known_titles": ("texts by name", lambda v: isinstance(v, dict) and _TEXTS[1]([*v.values()])),
    "signatures": ("a list of signatures", _are_signatures),
    "timing": ("an object with seconds from 0 up", _is_timing),
}
_RUN_KINDS: dict[str, Kind] = {
    "shard": ("[I, N] with I from 1 to N", _is_shard),
    "places": _TEXTS,
    "runs": ("a list", lambda v: isinstance(v, list)),
}


def load_run(given: Path) -> Run:
    """`given` is a run's output folder, or its results.json."""
    path = given if given.is_file() else given / FILE_NAME
    if not given.exists():
        raise UsageError(f"There is no folder {given}.")
    if not path.exists():
        raise UsageError(f"{given} is not a run's output folder: it has no {FILE_NAME}.")
    text = limits.read_text(path, _MAX_BYTES)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON, or it is cut short: {error}.") from None
    try:
        return Run(path.parent, *_contents(document))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _contents(document: Any) -> tuple[list[dict[str, Any]], list[Record]]:
    if not isinstance(document, dict) or "format" not in document:
        raise UsageError('it must be an object with the keys "format" and "results".')
    if document["format"] != FORMAT:
        raise UsageError(
            f"it has format {reprlib.repr(document['format'])}; this autoscan reads {FORMAT}."
        )
    if not isinstance(records := document.get("results"), list):
        raise UsageError('"results" must be a list.')
    for number, record in enumerate(records, 1):
        _require(record, _KINDS, f"result {number}")
        if missing := [key for key in _REQUIRED if key not in record]:
            raise UsageError(f"result {number} lacks the key {missing[0]!r}.")
    _require(run := document.get("run", {}), _RUN_KINDS, '"run"')
    parts = run.get("runs", [run | {"unfinished": True} if document.get("unfinished") else run])
    for part in parts:
        _require(part, _RUN_KINDS, 'an entry of "runs"')
    return parts, records


def _require(entry: Any, kinds: Mapping[str, Kind], where: str) -> None:
    if not isinstance(entry, dict):
        raise UsageError(f"{where} must be an object, not {reprlib.repr(entry)}.")
    for key, value in entry.items():
        if key in kinds and not kinds[key][1](value):
            raise UsageError(
                f"in {where}, {key!r} must be {kinds[key][0]}, not {reprlib.repr(value)}."
            )
