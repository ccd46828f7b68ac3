"""Reductions, running reductions and the selection of extremes."""

import math
from dataclasses import replace

import numpy as np

from autoscan.ops import NodeBuilder, Tensor, spec
from autoscan.ops.choices import LEAST_TILED
from autoscan.programs.config import OpConfig
from autoscan.programs.data import Shape, Values
from autoscan.values import Array, is_float

_NEGATIVE_AXES_VERSION = 11
_LONG_AXIS = 256  # beyond one work-group, a device needs a second stage


def _data(
    node: NodeBuilder,
    formal: str,
    *,
    min_rank: int,
    min_size: int = 0,
    values: Values | None = None,
) -> Tensor:
    """With a `min_size`, it may still be empty, but then has another axis that isn't."""
    draw = node.draw
    if draw.is_tiled or draw.has_long_lists:
        return node.input(formal, rank=(min_rank, 5), min_size=1, values=values)
    # Reductions have an identity to get right, so their input is empty more often than most.
    if node.is_free and draw.chance(0.06):
        shape = [0, *draw.shape(draw.integer(min_size, 2), min_size=1)]
        return node.input(formal, draw.permutation(shape), values=values)
    if node.is_free and draw.chance(0.12):
        shape = [*draw.integers(draw.integer(0, 2), 1, 3), draw.size(_LONG_AXIS)]
        return node.input(formal, shape, values=values)
    return node.input(formal, rank=(min_rank, 5), min_size=min_size, values=values)


def _axis(node: NodeBuilder, x: Tensor, *, may_be_empty: bool = True) -> int:
    axes = [axis for axis, size in enumerate(x.shape) if size or may_be_empty]
    axis = max(axes, key=x.shape.__getitem__) if node.draw.chance(0.4) else node.draw.one_of(axes)
    node.note("along a long axis", x.shape[axis] > _LONG_AXIS)
    node.note("along the last axis", axis == x.rank - 1)
    node.note("several long rows", x.shape[axis] > _LONG_AXIS and max(x.shape[:axis] or [0]) > 1)
    return node.draw.signed(axis, x.rank) if node.version >= _NEGATIVE_AXES_VERSION else axis


def _factors(rng: np.random.Generator, shape: Shape) -> Array:
    """Ones but for a few, so that even a long product seldom overflows or underflows."""
    size = math.prod(shape)
    others = rng.random(size) * size < 6
    return np.where(others, rng.uniform(1, 4, size), 1).reshape(shape)


def _reduced_values(node: NodeBuilder) -> Values:
    op = node.schema.op
    if op == "ReduceProd" and not node.draw.chance(0.3):
        signs = [1] if node.dtype.kind == "u" else [1, -1]
        return Values(sampler=lambda rng, shape: _factors(rng, shape) * rng.choice(signs, shape))
    if is_float(node.dtype):
        # Otherwise half of the sums would be negative, and their logarithm NaN.
        return Values(low=0) if op == "ReduceLogSum" and not node.draw.chance(0.2) else Values()
    if op in ("ReduceMax", "ReduceMin"):
        return Values()
    if op in ("ReduceSum", "ReduceProd", "ReduceSumSquare", "ReduceL1"):
        return Values(special=node.draw.chance(0.3))  # extremes mostly overflow, which is open
    # These go on from a sum or an exponential, which means nothing once it has overflowed.
    values = Values(special=False)
    if op == "ReduceLogSum":
        return replace(values, low=1)
    return replace(values, low=-20, high=20) if op == "ReduceLogSumExp" else values


@spec(
    *("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"),
    *("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"),
)
def reduce(node: NodeBuilder) -> None:
    op, draw = node.schema.op, node.draw
    # The mean of nothing is undefined, and an integer type has no logarithm of zero.
    needs_elements = op == "ReduceMean" or ("Log" in op and not is_float(node.dtype))
    x = _data(node, "data", min_rank=0, min_size=int(needs_elements), values=_reduced_values(node))
    candidates = [axis for axis, size in enumerate(x.shape) if size or not needs_elements]
    may_reduce_all = len(candidates) == x.rank
    node.maybe("keepdims", [0, 1], 1)
    noop = node.maybe("noop_with_empty_axes", [0, 1], 0)
    if candidates and not (may_reduce_all and draw.chance(0.5 if noop else 0.25)):
        axes = draw.subset(candidates, 1)
        signed = node.version >= _NEGATIVE_AXES_VERSION
        node.set("axes", [draw.signed(axis, x.rank) if signed else axis for axis in axes])
    else:
        axes = [] if noop else candidates
        if node.has("noop_with_empty_axes") and draw.chance(0.4):
            node.set("axes", [])
        node.note("over no axis", bool(noop))
    node.note("over an empty axis", any(x.shape[axis] == 0 for axis in axes))
    node.note("over a long axis", any(x.shape[axis] > _LONG_AXIS for axis in axes))
    node.note("over axes that are apart", bool(axes) and max(axes) - min(axes) >= len(axes))
    inner = math.prod(x.shape[max(axes, default=x.rank) + 1 :])
    node.note("over outer axes, with wide inner ones", inner >= LEAST_TILED)
    node.note("keeps an axis of 1", any(x.shape[a] == 1 for a in range(x.rank) if a not in axes))


@spec("ArgMax", "ArgMin")
def arg_extreme(node: NodeBuilder) -> None:
    # Only version 11 rules out all empty tensors; the others need elements along the axis.
    if node.version == 11:
        x = node.input("data", rank=(1, 5), min_size=1)
    else:
        x = _data(node, "data", min_rank=1, min_size=1)
    node.set_or_default("axis", _axis(node, x, may_be_empty=False), 0)
    node.maybe("keepdims", [0, 1], 1)
    node.maybe("select_last_index", [0, 1], 0)


@spec("CumSum", "CumProd")
def cumulative(node: NodeBuilder) -> None:
    x = _data(node, "x", min_rank=1)
    axis = _axis(node, x)
    is_fixed = node.literal("axis", axis).name in node.graph.weights
    exclusive = node.maybe("exclusive", [0, 1], 0)
    reverse = node.maybe("reverse", [0, 1], 0)
    # Devices have a parallel scan for this case, and each form of it is a kernel of its own.
    is_parallel = is_fixed and axis % x.rank == x.rank - 1 and x.shape[-1] > _LONG_AXIS
    node.note(f"long rows, exclusive = {exclusive}, reverse = {reverse}", is_parallel)


@spec("LogCumSumExp")
def log_cum_sum_exp(node: NodeBuilder) -> None:
    node.set_or_default("axis", _axis(node, _data(node, "X", min_rank=1)), 0)


@spec("TopK")
def top_k(node: NodeBuilder) -> list[str] | None:
    draw = node.draw
    x = _data(node, "X", min_rank=1, min_size=1)
    axis = _axis(node, x, may_be_empty=False)
    if axis % x.rank != x.rank - 1 or draw.chance(0.6):
        node.set("axis", axis)
    extent = x.shape[axis]
    k = extent if draw.chance(0.2) else draw.integer(1, extent)
    node.note("k is the whole axis", k == extent)
    if node.has("k"):
        node.set("k", k)
    else:
        node.literal("K", [k])
    node.maybe("largest", [1, 0], 1)
    if node.maybe("sorted", [1, 1, 1, 0], 1):
        return None
    # The order is undefined, so sort both results before they are compared.
    graph = node.graph
    count = graph.literal([k], name="count", dtype="int64")
    ordered = []
    for result in node.finish():
        names = [graph.fresh_name("ordered"), graph.fresh_name("positions")]
        graph.ops.append(OpConfig("TopK", [result, count.name], names, {"axis": axis}))
        ordered.append(names[0])
    return ordered
