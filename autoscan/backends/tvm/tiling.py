"""A schedule with the tile sizes that a test asks for."""

import math
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import s_tir

from autoscan.backends.tvm.graph import kernels_of
from autoscan.backends.tvm.schedule import (
    REDUCTION,
    extent_of,
    inline_blocks,
    is_schedulable,
    schedule_blocks,
    steps_of,
)


def tile_block(sch: Any, block: Any, tiles: Sequence[tuple[int, int]]) -> list[list[int | None]]:
    """A pair is a loop's tile and the tile within that. Loops beyond the last pair stay whole."""
    loops, axes = sch.get_loops(block), sch.get(block).iter_vars
    if len(tiles) > len(loops):
        raise ValueError(f"there are {len(tiles)} pairs for {len(loops)} loops")
    nests = [
        sch.split(loop, [None, math.ceil(outer / inner), min(outer, inner)])
        for loop, (outer, inner) in zip(loops, tiles, strict=False)
    ]
    extents = [[extent_of(sch, loop) for loop in nest] for nest in nests]
    nests += [[None, None, loop] for loop in loops[len(tiles) :]]

    def level(depth: int, *, reducing: bool) -> list[Any]:
        kinds = [(axis.iter_type == REDUCTION) == reducing for axis in axes]
        chosen = [nest[depth] for nest, kind in zip(nests, kinds, strict=True) if kind]
        return [loop for loop in chosen if loop is not None]

    shared, innermost = level(0, reducing=False), level(2, reducing=False)
    between = [*level(0, reducing=True), *level(1, reducing=False), *level(1, reducing=True)]
    sch.reorder(*shared, *between, *level(2, reducing=True), *innermost)
    if any(extent_of(sch, loop) != 1 for loop in shared):
        sch.parallel(sch.fuse(*shared))
    if innermost and 1 < (extent_of(sch, innermost[-1]) or 0) <= 64:
        sch.vectorize(innermost[-1])
    return extents


def tile_heaviest(
    mod: tvm.IRModule, tiles: Sequence[tuple[int, int]], problems: list[str]
) -> tvm.IRModule:
    """The kernel gets the attribute `tiled_loops`: the extents that each loop was split into."""
    candidates = []
    for name, kernel in kernels_of(mod).items():
        if is_schedulable(kernel) and not name.startswith(("pack", "unpack")):
            sch = s_tir.Schedule(kernel, error_render_level="fast")
            blocks = inline_blocks(sch)
            candidates += [(name, sch, block, blocks) for block in blocks]
    if not candidates:
        return mod
    name, sch, block, blocks = max(candidates, key=lambda each: steps_of(*each[1:3]))
    try:
        extents = tile_block(sch, block, tiles)
    except (ValueError, s_tir.ScheduleError) as error:
        problems.append(f"{name}: {str(error).strip()}")
        return mod
    schedule_blocks(sch, [other for other in blocks if other is not block], problems)
    mod = mod.clone()
    attributes = {"tirx.is_scheduled": True, "tiled_loops": extents}
    mod[mod.get_global_var(name)] = sch.mod["main"].with_attrs(attributes)
    return mod
