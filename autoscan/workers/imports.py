"""Where a table's worker imports from."""

import os
import pkgutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from autoscan.places import Table

_AUTOSCAN = Path(__file__).parents[2]


def import_path(table: Table) -> list[str]:
    inherited = sys.path
    if table.imports_installed:
        given = _from_the_variable()
        inherited = [each for each in sys.path if Path(each).resolve() not in given]
    folders = [*table.import_first, *inherited, table.folder, Path.cwd(), _AUTOSCAN]
    return list(dict.fromkeys(map(str, folders)))


def _from_the_variable() -> set[Path]:
    return {Path(each).resolve() for each in os.getenv("PYTHONPATH", "").split(os.pathsep) if each}


def moved_packages(ours: Table, base: Table) -> dict[str, tuple[Path | None, Path | None]]:
    """The top-level modules that two tables find in different places, and those places."""
    folders = {*ours.import_first, *base.import_first, *_from_the_variable()}
    names = sorted({module.name for module in pkgutil.iter_modules(map(str, folders))})
    found = {name: (locate(name, ours), locate(name, base)) for name in names}
    return {name: pair for name, pair in found.items() if pair[0] != pair[1]}


def locate(name: str, table: Table) -> Path | None:
    """A package's folder, or a module's file."""
    path = import_path(table)
    for finder in sys.meta_path:  # an editable install may have a finder of its own
        is_ours = type(finder).__module__.startswith("_pytest")
        spec = None if is_ours else finder.find_spec(name, path if finder is PathFinder else None)
        if spec and (where := next(iter(spec.submodule_search_locations or ()), spec.origin)):
            return Path(where).resolve()
    return None
