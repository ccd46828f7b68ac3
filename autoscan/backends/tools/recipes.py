"""Which recipe makes which target runnable."""

import importlib
from collections.abc import Iterable

from autoscan.backends.tools.store import Recipe, Say
from autoscan.errors import UsageError, suggest
from autoscan.places import Config, TargetType

DEFAULT_TARGETS = ("host", "x86", "arm", "opencl")
# Each of these modules has RECIPES, keyed by target or variant.
_MODULES = {"arm": "autoscan.backends.tools.arm", "opencl": "autoscan.backends.tools.opencl"}


def recipes_for(names: Iterable[str], config: Config) -> dict[str, Recipe]:
    """A variant that has no recipe of its own stands for its target."""
    chosen: dict[str, Recipe] = {}
    for given in names:
        name = given.strip().lower()
        target = name.partition(".")[0]
        own = importlib.import_module(_MODULES[target]).RECIPES if target in _MODULES else {}
        known = dict.fromkeys([*(each.value for each in TargetType), *config.tables, *own])
        if name not in known:
            raise UsageError(f"{given!r} is no target. {suggest(given, known)}")
        if name not in own:
            name = target
        chosen[name] = own.get(name, _nothing_to_install)
    return chosen


def _nothing_to_install(say: Say) -> str:
    return "nothing to install"
