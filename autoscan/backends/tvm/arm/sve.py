"""The schedule for SVE. Fixed-width vectors would become NEON code, so it uses scalable ones."""

from typing import Any

import tvm
from tvm import s_tir, tirx

from autoscan.backends.tvm.schedule import (
    REDUCTION,
    SPATIAL,
    extent_of,
    find_all,
    inline_blocks,
    map_kernels,
)


def schedule_sve(mod: tvm.IRModule, problems: list[str]) -> tvm.IRModule:
    return map_kernels(mod, lambda kernel: schedule_sve_kernel(kernel, problems), problems)


def schedule_sve_kernel(kernel: Any, problems: list[str]) -> Any:
    mod, narrow = tvm.IRModule({"main": kernel}), True
    try:
        # vscale is an int32, and a loop can only be split by a factor of its own type.
        mod = tirx.transform.ForceNarrowIndexToInt32()(mod)
    except tvm.error.InternalError:  # its way to decline a kernel with int64 data
        narrow = False
    sch = s_tir.Schedule(mod, error_render_level="fast")
    for block in inline_blocks(sch):
        try:
            schedule_sve_block(sch, block, narrow and not calls_math_function(sch.get(block)))
        except s_tir.ScheduleError as error:
            problems.append(f"block {sch.get(block).name_hint}: {str(error).strip()}")
    return sch.mod["main"]


def calls_math_function(block: Any) -> bool:
    """TVM lowers exp, sqrt and their like only for vectors of a fixed width."""
    calls = find_all(block.body, tvm.ir.Call)
    return any(not call.op.name.endswith("if_then_else") for call in calls)


def schedule_sve_block(sch: Any, block: Any, scalable: bool) -> None:
    """Unless `scalable`, the last axis stays a plain inner loop, for LLVM to vectorise."""
    node = sch.get(block)
    loops = list(zip(sch.get_loops(block), node.iter_vars, strict=True))
    reduction = [loop for loop, axis in loops if axis.iter_type == REDUCTION]
    spatial = [loop for loop, axis in loops if axis.iter_type == SPATIAL]
    wide = [loop for loop in spatial if extent_of(sch, loop) != 1]
    if not wide:
        return
    outer = [loop for loop in spatial if loop is not wide[-1]]
    if scalable:
        dtypes = [str(region.source.ty.dtype) for region in (*node.reads, *node.writes)]
        lanes = 128 // max(8, *(tvm.DataType(dtype).bits for dtype in dtypes))
        last, vector = sch.split(wide[-1], [None, lanes * tirx.vscale()])
        sch.reorder(*outer, last, *reduction, vector)
        sch.vectorize(vector)
    else:
        last = wide[-1]
        sch.reorder(*outer, *((*reduction, last) if len(wide) > 1 else (last, *reduction)))
    sch.parallel(sch.fuse(*outer) if len(wide) > 1 else last)
