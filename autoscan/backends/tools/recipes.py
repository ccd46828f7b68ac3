"""Which recipe makes which target runnable."""

import functools
from collections.abc import Iterable

from autoscan.backends.tools import arm, opencl
from autoscan.backends.tools.store import Recipe, Say
from autoscan.errors import UsageError, suggest
from autoscan.places import Config, TargetType

DEFAULT_TARGETS = ("host", "x86", "arm", "opencl")


def recipes_for(names: Iterable[str], config: Config) -> dict[str, Recipe]:
    """A variant that has no recipe of its own stands for its target."""
    arm_tables = [table for table in config.tables.values() if table.target is TargetType.ARM]
    recipes: dict[str, Recipe] = {"arm": functools.partial(arm.set_up, arm_tables)}
    recipes |= opencl.RECIPES
    known = dict.fromkeys([*(target.value for target in TargetType), *config.tables, *recipes])
    chosen: dict[str, Recipe] = {}
    for given in names:
        name = given.strip().lower()
        if name not in known:
            raise UsageError(f"{given!r} is no target. {suggest(given, known)}")
        if name not in recipes:
            name = name.partition(".")[0]
        chosen[name] = recipes.get(name, _nothing_to_install)
    return chosen


def _nothing_to_install(say: Say) -> str:
    return "nothing to install"
