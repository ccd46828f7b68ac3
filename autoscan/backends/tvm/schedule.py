"""The CPU schedule: inline what is cheap, share out the outer loops, vectorise an inner one."""

import math
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from autoscan.backends.tvm.graph import kernels_of

SPATIAL, REDUCTION = tirx.IterVar.DataPar, tirx.IterVar.CommReduce
# From this many loop steps on, running a reduction costs more than compiling it.
HEAVY_STEPS = 1 << 22


def find_all(root: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def extent_of(sch: Any, loop: Any) -> int | None:
    extent = sch.get(loop).extent
    return int(extent) if isinstance(extent, tirx.IntImm) else None


def plain_blocks(sch: Any) -> list[Any]:
    """The blocks with one loop for each axis. Scans, sorts and scatters bring their own loops."""
    blocks = []
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        node = sch.get(block)
        kinds = [axis.iter_type for axis in node.iter_vars]
        plain = isinstance(node.body, tirx.BufferStore) or node.init is not None
        if plain and set(kinds) <= {SPATIAL, REDUCTION} and len(sch.get_loops(block)) == len(kinds):
            blocks.append(block)
    return blocks


def is_cheap_to_inline(sch: Any, block: Any, plain: list[Any]) -> bool:
    node, consumers = sch.get(block), sch.get_consumers(block)
    if (
        node.init is not None
        or len(consumers) != 1
        or s_tir.schedule.analysis.is_output_block(sch, block)
    ):
        return False
    consumer, store = sch.get(consumers[0]), node.body
    if not any(consumer.same_as(sch.get(other)) for other in plain):
        return False
    if consumer.init is not None:
        return isinstance(store.value, tvm.ir.TensorLoad)
    loads = find_all(consumer.body, tvm.ir.TensorLoad)
    return sum(load.source.same_as(store.buffer) for load in loads) == 1


def inline_blocks(sch: Any) -> list[Any]:
    """Returns the plain blocks that remain. Each costs a parallel loop, which is slow to compile."""
    plain = plain_blocks(sch)
    for block in plain[:-1]:
        if is_cheap_to_inline(sch, block, plain):
            try:
                sch.compute_inline(block)
            except s_tir.ScheduleError:
                continue  # this is how TVM says that a block must stay
            plain = [other for other in plain if other is not block]
    return plain


def largest_factor(extent: int | None, limit: int) -> int:
    return max(n for n in range(1, limit + 1) if (extent or 1) % n == 0)


def schedule_block(sch: Any, block: Any, lanes: int) -> None:
    loops = list(zip(sch.get_loops(block), sch.get(block).iter_vars, strict=True))
    steps = math.prod(extent_of(sch, loop) or 1 for loop, _ in loops)
    reduction = [loop for loop, axis in loops if axis.iter_type == REDUCTION]
    spatial = [loop for loop, axis in loops if axis.iter_type == SPATIAL]
    outer = [loop for loop in spatial if extent_of(sch, loop) != 1]
    if not outer:
        return
    inner = []
    # A lone loop keeps at least two steps to share out.
    limit = lanes if len(outer) > 1 else min(lanes, (extent_of(sch, outer[0]) or 0) // 2)
    if (width := largest_factor(extent_of(sch, outer[-1]), max(limit, 1))) > 1:
        outer[-1], vector = sch.split(outer[-1], [None, width])
        inner = [vector]
    if reduction and steps >= HEAVY_STEPS and len(outer) > 1:
        outer[-2], rows = sch.split(outer[-2], [None, largest_factor(extent_of(sch, outer[-2]), 8)])
        inner.insert(0, rows)
    every = sch.get_loops(block)
    moved = [sch.get(loop) for loop in (*reduction, *inner)]
    outer = [loop for loop in every if not any(sch.get(loop).same_as(m) for m in moved)]
    sch.reorder(*outer, *reduction, *inner)
    sch.parallel(sch.fuse(*outer))
    if width > 1:
        sch.vectorize(inner[-1])


def schedule_kernel(kernel: Any, lanes: int, problems: list[str]) -> Any:
    sch = s_tir.Schedule(kernel, error_render_level="fast")
    for block in inline_blocks(sch):
        try:
            schedule_block(sch, block, lanes)
        except s_tir.ScheduleError as error:
            problems.append(f"block {sch.get(block).name_hint}: {str(error).strip()}")
    return sch.mod["main"]


def schedule_cpu(mod: tvm.IRModule, problems: list[str], lanes: int = 8) -> tvm.IRModule:
    """What cannot be scheduled stays as it is, and is described in `problems`."""
    return map_kernels(mod, lambda kernel: schedule_kernel(kernel, lanes, problems), problems)


def map_kernels(mod: tvm.IRModule, rule: Callable[[Any], Any], problems: list[str]) -> tvm.IRModule:
    mod = mod.clone()
    for name, kernel in kernels_of(mod).items():
        # A kernel without a root block is one opaque routine, such as a sort.
        root = (
            isinstance(kernel.body, s_tir.SBlockRealize) and kernel.body.block.name_hint == "root"
        )
        if root and "tirx.is_scheduled" not in kernel.attrs:
            try:
                mod[mod.get_global_var(name)] = rule(kernel).with_attr("tirx.is_scheduled", True)
            except Exception as error:  # a fault of the rule must not count against TVM
                problems.append(f"kernel {name}: {type(error).__name__}: {str(error).strip()}")
    return mod
