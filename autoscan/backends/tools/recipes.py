"""Which recipe makes which target runnable."""

import functools
from collections.abc import Iterable

from autoscan.backends.tools import arm, arm_ort, opencl
from autoscan.backends.tools.store import Recipe, Say
from autoscan.errors import UsageError, suggest
from autoscan.places import Config, TargetType
from autoscan.places.config import ORT_ON_ARM

DEFAULT_TARGETS = ("host", "x86", "arm", "opencl")


def recipes_for(names: Iterable[str], config: Config) -> dict[str, Recipe]:
    """A variant that has no recipe of its own stands for its target."""
    arm_tables = [table for table in config.tables.values() if table.target is TargetType.ARM]
    of_ort = [table for table in arm_tables if table.backend == ORT_ON_ARM]
    of_tvm = [table for table in arm_tables if table.backend != ORT_ON_ARM]
    recipes: dict[str, Recipe] = {
        "arm": functools.partial(arm.set_up, of_tvm),
        "arm.ort": functools.partial(arm_ort.set_up, of_ort),
    }
    recipes |= opencl.RECIPES
    known = dict.fromkeys([*(target.value for target in TargetType), *config.tables, *recipes])
    chosen: dict[str, Recipe] = {}
    for given in names:
        name = given.strip().lower()
        if name not in known:
            raise UsageError(f"{given!r} is no target. {suggest(given, known)}")
        if name in (table.name for table in of_ort):
            name = "arm.ort"
        elif name not in recipes:
            name = name.partition(".")[0]
        chosen[name] = recipes.get(name, _nothing_to_install)
    return chosen


def _nothing_to_install(say: Say) -> str:
    return "nothing to install"
