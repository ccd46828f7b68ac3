"""Which items the difference between a build and its base can affect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from autoscan.changes.difference import BuildDifference, difference_of, differing_libraries
from autoscan.changes.reach_map import ReachMap
from autoscan.engine.core import Engine
from autoscan.places import Place
from autoscan.text import counted
from autoscan.workers.imports import moved_packages
from autoscan.workers.reach import Line


class MappedItem(NamedTuple):
    name: str  # in a ReachMap
    place: Place
    build: str  # equal for items that may share their builds


@dataclass
class Affected:
    items: set[MappedItem] = field(default_factory=set)
    narrowed: set[str] = field(default_factory=set)  # the tables that leave items out
    lines: set[Line] = field(default_factory=set)  # the changed ones
    is_all_python: bool = True  # no change is outside those lines
    notes: dict[str, None] = field(default_factory=dict)


def affected_items(engine: Engine, items: Sequence[MappedItem]) -> Affected:
    """Call it before the engine starts a worker, as that must watch the changed files."""
    assert engine.base
    ours, bases = engine.config.tables, engine.base.engine.config.tables
    tables = {item.place.table: None for item in items if item.place.table in ours}
    moved = {name: moved_packages(ours[name], bases[name]) for name in tables if ours[name].base}
    by_packages = {repr(each): each for each in moved.values()}
    differences = {key: difference_of(each) for key, each in by_packages.items()}
    engine.pool.trace({file for each in differences.values() for file, _ in each.lines})
    affected = Affected({item for item in items if item.place.table not in moved})
    for table, packages in moved.items():
        own = [item for item in items if item.place.table == table]
        _select(affected, engine, own, packages, differences[repr(packages)])
    return affected


def _select(
    affected: Affected,
    engine: Engine,
    items: list[MappedItem],
    packages: Mapping[str, object],
    difference: BuildDifference,
) -> None:
    base, pool = engine.base, engine.pool
    runnable = [item for item in items if not pool.why_unavailable(item.place)]
    assert base
    if not runnable or base.why_unavailable(place := runnable[0].place) or not packages:
        affected.items.update(items)  # each says what is wrong
        return
    affected.narrowed.add(table := place.table)
    if base.is_the_build_under_test(place):
        affected.notes[f"Nothing runs on {table}: its base is the build under test."] = None
        return
    affected.lines |= difference.lines
    libraries = (each.request(place, "native_libraries") for each in (pool, base.engine.pool))
    unknown = difference.unknown + differing_libraries(*({*map(Path, each)} for each in libraries))
    affected.is_all_python &= not unknown
    if difference.lines & pool.reach.lines:
        unknown.append("changed code runs as the backend starts")
    reach_map = ReachMap(base.engine.config.tables[table], base.info(place).path)
    calls = {item: reach_map.read(item.name, packages) for item in runnable}
    for function in difference.functions:
        if max((each.get(function, 0) for each in calls.values() if each), default=0) == 1:
            unknown.append("a changed function runs once, and what it makes may be kept")
    if unknown:
        affected.items.update(items)
        affected.narrowed.remove(table)
        affected.notes[f"Everything runs on {table}: {unknown[0]}."] = None
        return
    builds = {
        item.build for item, each in calls.items() if each and difference.functions & each.keys()
    }
    unmapped = [item for item, each in calls.items() if each is None and difference.functions]
    affected.items.update(unmapped, (item for item in runnable if item.build in builds))
    if unmapped:
        affected.notes[
            f"On {table}, {counted(len(unmapped), 'item')} ran for lack of a green run on the base "
            "with this seed, profile and cache."
        ] = None
