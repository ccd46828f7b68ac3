"""Which functions each item reached on a build. It lies in the cache, for the changes to come."""

import functools
import pickle
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from autoscan.backends import cache
from autoscan.generate.cache import our_code
from autoscan.places import Table
from autoscan.workers.imports import locate
from autoscan.workers.reach import Function

Calls = Mapping[Function, int]


class ReachMap:
    """Of one table's build. An item is named by all that its programs depend on."""

    def __init__(self, table: Table, library: str) -> None:
        self._table = table
        plain = replace(table, base="", pythonpath=(), imports_installed=False, folder=Path())
        self._build = cache.key_of(our_code(), repr(plain), _identity_of(Path(library)))
        self._identity = functools.cache(lambda name: _identity_of(locate(name, self._table)))

    def write(self, item: str, calls: Calls) -> None:
        entry = {}
        for package in {package for package, _ in calls}:
            own = {name: count for (each, name), count in calls.items() if each == package}
            once = array("I", (name for name, count in own.items() if count == 1))
            more = array("I", (name for name, count in own.items() if count > 1))
            entry[package] = self._identity(package), once, more
        cache.REACH.write(cache.key_of(self._build, item), pickle.dumps(entry))

    def read(self, item: str, packages: Iterable[str]) -> Calls | None:
        """Its calls into these packages, as 1 or as 2 for more. None if it has not run on them."""
        if (stored := cache.REACH.read(cache.key_of(self._build, item))) is None:
            return None
        entry, calls = pickle.loads(stored), dict[Function, int]()
        for package in filter(entry.__contains__, packages):
            identity, once, more = entry[package]
            if identity != self._identity(package):
                return None
            calls |= {(package, name): 1 for name in once} | {(package, name): 2 for name in more}
        return calls


@functools.cache
def _identity_of(module: Path | None) -> str:
    """Of its Python sources, wherever they lie."""
    if module is None or not module.exists():
        return ""
    return cache.identity_of(cache.sources_in(module) if module.is_dir() else [module])
