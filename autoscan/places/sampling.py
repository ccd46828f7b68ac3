"""Which of an operator's places the standard profile runs, and how deeply."""

import enum
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random

from autoscan.places.config import Config
from autoscan.places.place import DataLayoutType, Place, PrecisionType

_OPTIONAL_SAMPLE = 4  # a precision that a device may lack gets one operator in this many
_KINDS = (
    (PrecisionType.FP16, PrecisionType.BF16, PrecisionType.FP64),
    (PrecisionType.INT32, PrecisionType.INT64),
    (PrecisionType.INT8, PrecisionType.UINT8, PrecisionType.INT16),
)
_LAYOUT_KINDS = (
    (DataLayoutType.NHWC, DataLayoutType.NCHW4c, DataLayoutType.NC1HWC0),
    (DataLayoutType.ImageDefault, DataLayoutType.ImageFolder),
)
_Value = tuple[str, object]  # an axis, and one of its values


class Depth(enum.Enum):
    FULL = "until each feature is covered"
    CAPPED = "the few programs that have most features, for a spec beyond ONNX's operators"
    SHARED = "a few programs, as another table of its group runs in full"
    BRIEF = "a program or two, for this precision or layout"
    THREADS = "large programs, for this thread count"


def covering_sample(
    test: str,
    places: Iterable[Place],
    config: Config,
    *,
    is_core: bool = False,
    deepest: Depth = Depth.FULL,
    one_layout_of_a_kind: bool = False,
) -> dict[Place, Depth]:
    """Each table's first place, and each other precision, layout and thread count once a group."""
    groups: dict[str, dict[str, list[Place]]] = {}
    for place in places:
        if not config.why_unlisted(place):
            group = config.tables[place.table].sample_group or place.table
            groups.setdefault(group, {}).setdefault(place.table, []).append(place)
    sample: dict[Place, Depth] = {}
    for tables in sorted(groups.values(), key=lambda tables: _cost(config, next(iter(tables)))):
        # A dearer group runs one precision of each kind, of those that a cheaper one runs.
        elsewhere = {place.precision for place in sample}
        offers: dict[_Value, list[Place]] = {}
        for position, (name, own) in enumerate(tables.items()):
            optional = config.tables[name].optional_precisions
            first = min(own, key=lambda place: place.precision in optional)
            sample[first] = Depth.SHARED if position else deepest
            for axis, place in _neighbours(first, own):
                if place.precision not in optional:
                    offers.setdefault((axis, getattr(place, axis)), []).append(place)
                elif bucket(f"{test} {place}", _OPTIONAL_SAMPLE) == 0:
                    sample[place] = Depth.BRIEF
        for kind in _KINDS:
            alike: list[_Value] = [("precision", p) for p in kind if p in elsewhere]
            _keep_one(offers, alike, None if is_core else f"{test} {kind[0]}")
        for layouts in _LAYOUT_KINDS if one_layout_of_a_kind else ():
            _keep_one(offers, [("layout", layout) for layout in layouts], test)
        for (axis, value), offered in offers.items():
            # The cheaper a table's compiles, the more it takes.
            willing = [p for p in offered if value not in config.tables[p.table].sample_without]
            weights = [_cost(config, p.table) ** -1.5 for p in willing or offered]
            chosen = Random(f"{test} {value}").choices(willing or offered, weights)
            is_everywhere = is_core and (axis == "layout" or value is PrecisionType.FP16)
            for place in offered if is_everywhere else chosen:
                sample[place] = Depth.THREADS if axis == "threads" else Depth.BRIEF
    return sample


def _keep_one(offers: dict[_Value, list[Place]], kind: list[_Value], key: str | None) -> None:
    """The one that `key` picks, or the first."""
    if alike := [value for value in kind if value in offers]:
        del alike[bucket(key, len(alike)) if key else 0]
        for value in alike:
            del offers[value]


def _cost(config: Config, table: str) -> float:
    return config.tables[table].program_seconds


def _neighbours(first: Place, places: Sequence[Place]) -> Iterable[tuple[str, Place]]:
    """Those that differ from it on one axis alone."""
    for place in places:
        for axis in ("precision", "layout", "threads"):
            if place != first and replace(place, **{axis: getattr(first, axis)}) == first:
                yield axis, place


def bucket(text: str, count: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) % count
