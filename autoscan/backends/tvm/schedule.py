"""The CPU schedule: inline what is cheap, share out the outer loops, vectorise an inner one."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from autoscan.backends.tvm.graph import kernels_of
from autoscan.backends.tvm.refusals import raise_unless_from_tvm

SPATIAL, REDUCTION = tirx.IterVar.DataPar, tirx.IterVar.CommReduce
# From this many loop steps on, running a reduction costs more than compiling it.
HEAVY_STEPS = 1 << 22
# Schedule.get spends far longer on checking its argument's type than on its work.
node_of = inspect.unwrap(s_tir.Schedule.get)


def find_all(root: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def extent_of(sch: Any, loop: Any) -> int | None:
    extent = node_of(sch, loop).extent
    return int(extent) if isinstance(extent, tirx.IntImm) else None


def plain_blocks(sch: Any) -> list[Any]:
    """The blocks with one loop for each axis. Scans, sorts and scatters bring their own loops."""
    blocks = []
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        node = node_of(sch, block)
        kinds = [axis.iter_type for axis in node.iter_vars]
        plain = isinstance(node.body, tirx.BufferStore) or node.init is not None
        if plain and set(kinds) <= {SPATIAL, REDUCTION} and len(sch.get_loops(block)) == len(kinds):
            blocks.append(block)
    return blocks


def is_cheap_to_inline(sch: Any, block: Any, plain: list[Any]) -> bool:
    node, consumers = node_of(sch, block), sch.get_consumers(block)
    if (
        node.init is not None
        or len(consumers) != 1
        or s_tir.schedule.analysis.is_output_block(sch, block)
    ):
        return False
    consumer, store = node_of(sch, consumers[0]), node.body
    if not any(consumer.same_as(node_of(sch, other)) for other in plain):
        return False
    if consumer.init is not None:
        return isinstance(store.value, tvm.ir.TensorLoad)
    loads = find_all(consumer.body, tvm.ir.TensorLoad)
    return sum(load.source.same_as(store.buffer) for load in loads) == 1


def inline_blocks(sch: Any) -> list[Any]:
    """Returns the plain blocks that remain. Each becomes a parallel loop, slow to compile."""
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


def steps_of(sch: Any, block: Any) -> int:
    return math.prod(extent_of(sch, loop) or 1 for loop in sch.get_loops(block))


def vector_lanes() -> int:
    """How many float32 fill a register of the current target."""
    target = tvm.target.Target.current()
    if target is None or "x86" not in str(target.attrs.get("mtriple", "")):
        return 8
    has = tvm.target.codegen.target_has_features
    return 16 if has("avx512f", target) else 8 if has("avx", target) else 4


def runs_along_memory(node: Any, axis: Any) -> bool:
    """Does the axis step through the last dimension of something that the block reads?"""
    last = [read.region[-1].min for read in node.reads if read.region]
    return any(var.same_as(axis.var) for index in last for var in find_all(index, tirx.Var))


def can_vectorise(node: Any) -> bool:
    """TVM cannot build a vector sinh or cosh, nor store one bfloat16 to all lanes.

    LLVM still vectorises such loops where it can, and random schedules still meet both faults.
    """
    calls = {getattr(call.op, "name", "") for call in find_all(node.body, tvm.ir.Call)}
    types = {str(store.buffer.ty.dtype) for store in find_all(node.body, tirx.BufferStore)}
    return not calls & {"tirx.sinh", "tirx.cosh"} and "bfloat16" not in types


def schedule_block(sch: Any, block: Any) -> None:
    node, heavy = node_of(sch, block), steps_of(sch, block) >= HEAVY_STEPS
    loops = list(zip(sch.get_loops(block), node.iter_vars, strict=True))
    reduction = [loop for loop, axis in loops if axis.iter_type == REDUCTION]
    outer = [loop for loop, axis in loops if axis.iter_type == SPATIAL]
    axes = [axis for _, axis in loops if axis.iter_type == SPATIAL]
    long = [i for i, loop in enumerate(outer) if extent_of(sch, loop) != 1]
    if not long:
        return

    def take(position: int, limit: int) -> list[Any]:
        """Splits off an inner loop, but leaves at least two steps to share out."""
        extent = extent_of(sch, outer[position]) or 1
        if all(extent_of(sch, loop) == 1 for loop in outer if loop is not outer[position]):
            limit = min(limit, extent // 2)
        if (factor := largest_factor(extent, max(limit, 1))) == 1:
            return []
        outer[position], inner = sch.split(outer[position], [None, factor])
        return [inner]

    last = long.pop()
    vector = []
    if not reduction or runs_along_memory(node, axes[last]):
        vector = take(last, vector_lanes())
    rows = []
    if reduction and heavy and long:
        # Rows that share the vector's operand keep it, and their sums, in registers.
        rows = take(max(long, key=lambda i: (reuse_along(node, axes[i], axes[last]), i)), 8)
    sch.reorder(*outer, *reduction, *rows, *vector)
    sch.parallel(sch.fuse(*fusable(sch, node, outer)))
    if vector and can_vectorise(node):
        sch.vectorize(*vector)
    if rows:
        sch.unroll(*rows)
        sch.decompose_reduction(block, reduction[0])


def fusable(sch: Any, node: Any, loops: list[Any]) -> list[Any]:
    """If a block divides by symbolic sizes, as Reshape does, fusing several more such loops
    makes indices that take very long to compile."""
    symbolic = [position for position, loop in enumerate(loops) if extent_of(sch, loop) is None]
    if len(symbolic) < 2:
        return loops
    divisions = find_all(node.body, tirx.FloorDiv) + find_all(node.body, tirx.FloorMod)
    is_simple = all(isinstance(each.b, tirx.IntImm) for each in divisions)
    return loops if is_simple else loops[: symbolic[0] + 1]


def reuse_along(node: Any, axis: Any, vector_axis: Any) -> bool:
    for read in node.reads:
        used = find_all([part.min for part in read.region], tirx.Var)
        if any(map(vector_axis.var.same_as, used)) and any(map(axis.var.same_as, used)):
            return False
    return True


def schedule_blocks(sch: Any, blocks: list[Any], problems: list[str]) -> None:
    for block in blocks:
        if any(extent_of(sch, loop) == 0 for loop in sch.get_loops(block)):
            continue  # it never runs, and fusing its loops would divide by zero
        try:
            schedule_block(sch, block)
        except s_tir.ScheduleError as error:
            problems.append(f"block {node_of(sch, block).name_hint}: {str(error).strip()}")


def schedule_kernel(kernel: Any, problems: list[str]) -> Any:
    sch = s_tir.Schedule(kernel, error_render_level="fast")
    schedule_blocks(sch, inline_blocks(sch), problems)
    return sch.mod["main"]


def schedule_cpu(mod: tvm.IRModule, problems: list[str]) -> tvm.IRModule:
    """What cannot be scheduled stays as it is, and is described in `problems`."""
    return map_kernels(mod, lambda kernel: schedule_kernel(kernel, problems), problems)


def is_schedulable(kernel: Any) -> bool:
    """A kernel without a root block is one opaque routine, such as a sort."""
    rooted = isinstance(kernel.body, s_tir.SBlockRealize) and kernel.body.block.name_hint == "root"
    return rooted and "tirx.is_scheduled" not in kernel.attrs


def map_kernels(mod: tvm.IRModule, rule: Callable[[Any], Any], problems: list[str]) -> tvm.IRModule:
    mod = mod.clone()
    for name, kernel in kernels_of(mod).items():
        if is_schedulable(kernel):
            try:
                mod[mod.get_global_var(name)] = rule(kernel).with_attr("tirx.is_scheduled", True)
            except Exception as error:  # TVM need not accept all that our rule asks for
                raise_unless_from_tvm(error, f"scheduling {name}")
                problems.append(f"kernel {name}: {type(error).__name__}: {str(error).strip()}")
    return mod
