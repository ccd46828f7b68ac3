"""How a test says where it is valid."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from autoscan.errors import UsageError
from autoscan.places import Config, DataLayoutType, Place, PrecisionType, TargetType


def declared_places(
    target: Any, precision: Any, layout: Any, thread: Any, places: Any
) -> list[Place]:
    if target is None and places is None:
        raise UsageError("enable_testing_on_place needs a target, or places=.")
    threads = [1 if count is None else count for count in _listed("thread", thread)]
    declared = []
    if target is not None:
        axes = (
            _listed("target", target),
            _listed("precision", precision),
            _listed("layout", layout),
        )
        declared += [Place(*values) for values in itertools.product(*axes, threads)]
    for place in primary_places(places) if places is not None else ():
        counts = [place.threads] if thread is None else threads
        declared += [replace(place, threads=count) for count in counts]
    return declared


def primary_places(places: Any) -> list[Place]:
    """In a list, entries of other targets than the first are fallbacks. A set has no first."""
    entries = _listed("places", places)
    for entry in entries:
        if not isinstance(entry, Place):
            raise UsageError(f"places must hold Place objects, not {entry!r}.")
    if isinstance(places, set | frozenset):
        return entries
    return [place for place in entries if place.target is entries[0].target]


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    values = sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
    if not values:
        raise UsageError(f"{name} is empty, which declares no place.")
    return values


def with_variants(
    declared: Iterable[Place], devices: list[str] | None, config: Config
) -> Iterator[Place]:
    """A variant runs the tests that declare its target."""
    variants: dict[TargetType, list[str | None]] = {target: [] for target in TargetType}
    for table in config.tables.values():
        variants[table.target].append(table.variant)
    if devices is not None:
        variants[TargetType.NNAdapter] = [*devices]
    for place in declared:
        for variant in [place.variant] if place.variant else variants[place.target] or [None]:
            yield place if variant == place.variant else _on_variant(place, variant)


@functools.cache
def _on_variant(place: Place, variant: str | None) -> Place:
    return replace(place, variant=variant)


class CxxConfig:
    """A place, under the name and the methods that Paddle-Lite's tests use."""

    def __init__(self, place: Place | None = None) -> None:
        self._places = [place] if place else []
        self._threads = place.threads if place else None

    def set_valid_places(self, places: Iterable[Place]) -> None:
        self._places = primary_places(places)

    def set_threads(self, threads: int) -> None:
        self._threads = Place(TargetType.Host, threads=threads).threads

    def places(self) -> list[Place]:
        return [replace(place, threads=self._threads or place.threads) for place in self._places]

    def place(self) -> Place:
        if not self._places:
            raise UsageError("This CxxConfig has no place: call set_valid_places first.")
        return self.places()[0]

    def target(self) -> TargetType:
        return self.place().target

    def precision(self) -> PrecisionType:
        return self.place().precision

    def layout(self) -> DataLayoutType:
        return self.place().layout

    def threads(self) -> int:
        return self.place().threads

    def __repr__(self) -> str:
        return f"CxxConfig({', '.join(map(str, self.places()))})"
