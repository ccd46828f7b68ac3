"""Operators whose indices, or whose result's shape, depend on data."""

import math
from functools import partial
from typing import Any

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.ops.operands import INDEX_DTYPES, NEGATIVE_SINCE, replaced, scalar, set_axis
from autoscan.programs.data import Shape, Values
from autoscan.values import Array, is_float

_REDUCTIONS = {"none": 16, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
_NUMBER_DTYPES = (*INDEX_DTYPES * 7, *[np.float32] * 3, *ORDINARY_DTYPES)


def _counts_from_end(node: NodeBuilder) -> bool:
    """Also settles the type of the indices."""
    node.type_of("indices", INDEX_DTYPES)
    negative = node.version >= NEGATIVE_SINCE and node.draw.chance()
    node.note("negative indices", negative)
    return negative


def _indices(node: NodeBuilder, shape: Shape, size: int) -> None:
    low = -size if _counts_from_end(node) else 0
    node.input("indices", shape, values=Values(low=low, high=max(size - 1, 0)))


def _list_shape(node: NodeBuilder, rank: int, slice_size: int, choices: int) -> Shape:
    """The shape of a list of picks among `choices` slices; empty if there is none to pick."""
    shape = node.draw.shape(rank, max_elements=max(1, 4096 // max(1, slice_size)))
    return shape if choices else (0, *shape[1:])


def _within(node: NodeBuilder, shape: Shape) -> Shape:
    """Off its axis, an index tensor may cover just a corner of the data."""
    if not node.draw.chance(0.35):
        return shape
    corner = tuple(node.draw.integer(min(size, 1), size) for size in shape)
    node.note("indices cover a corner", corner != shape)
    return corner


@spec("Gather")
def gather(node: NodeBuilder) -> None:
    x = node.input("data", rank=(1, 5))
    axis = set_axis(node, x.rank, 0)
    rank = node.draw.integer(0, min(3, 7 - x.rank))
    slice_size = math.prod(replaced(x.shape, axis, 1))
    _indices(node, _list_shape(node, rank, slice_size, x.shape[axis]), x.shape[axis])


@spec("GatherElements")
def gather_elements(node: NodeBuilder) -> None:
    x = node.input("data", rank=(1, 5))
    axis = set_axis(node, x.rank, 0)
    shape = _within(node, x.shape)
    (count,) = _list_shape(node, 1, math.prod(replaced(shape, axis, 1)), x.shape[axis])
    _indices(node, replaced(shape, axis, count), x.shape[axis])


@spec("GatherND")
def gather_nd(node: NodeBuilder) -> None:
    x = node.input("data", rank=(1, 5))
    batch = node.maybe("batch_dims", range(min(x.rank, 3)), 0)
    depth = node.draw.integer(1, x.rank - batch)
    sizes = x.shape[batch : batch + depth]
    slice_size = math.prod(x.shape[:batch] + x.shape[batch + depth :])
    picks = _list_shape(node, node.draw.integer(0, 2), slice_size, math.prod(sizes))
    sampler = partial(_tuples, sizes=sizes, unique=False, negative=_counts_from_end(node))
    node.input("indices", (*x.shape[:batch], *picks, depth), values=Values(sampler=sampler))


def _tuples(
    rng: np.random.Generator, shape: Shape, *, sizes: Shape, unique: bool, negative: bool
) -> Array:
    """Coordinates in a tensor of shape `sizes`, along the last axis."""
    if 0 in shape:
        return np.zeros(shape)
    flat = rng.choice(math.prod(sizes), shape[:-1], replace=not unique)
    tuples = np.stack(np.unravel_index(flat, sizes), axis=-1)
    return tuples - np.array(sizes) * (negative & (rng.random(shape) < 0.5))


def _reduction(node: NodeBuilder) -> str:
    options = [name for name, since in _REDUCTIONS.items() if since <= node.version]
    if node.dtype.kind == "b":  # the spec has no arithmetic on booleans
        options = ["none"]
    return node.maybe("reduction", options, "none")


@spec("Scatter", "ScatterElements")
def scatter_elements(node: NodeBuilder) -> None:
    x = node.input("data", rank=(1, 5), max_elements=1024)
    axis = set_axis(node, x.rank, 0)
    size = x.shape[axis]
    unique = _reduction(node) == "none"
    count = size
    if size and node.draw.chance(0.7):
        count = 0 if node.draw.chance(0.04) else node.draw.integer(1, size if unique else size + 3)
    shape = replaced(_within(node, x.shape), axis, count)
    if unique:
        sampler = partial(_unique_along, axis=axis, size=size, negative=_counts_from_end(node))
        node.input("indices", shape, values=Values(sampler=sampler))
    else:
        _indices(node, shape, size)
    node.input("updates", shape)


def _unique_along(
    rng: np.random.Generator, shape: Shape, *, axis: int, size: int, negative: bool
) -> Array:
    orders = rng.random(replaced(shape, axis, size)).argsort(axis)
    return orders.take(np.arange(shape[axis]), axis) - size * (negative & (rng.random(shape) < 0.5))


@spec("ScatterND")
def scatter_nd(node: NodeBuilder) -> None:
    x = node.input("data", rank=(1, 5), max_elements=1024)
    unique = _reduction(node) == "none"
    depth = 0 if node.draw.chance(0.04) else node.draw.integer(1, x.rank)
    node.note("tuples of length 0", depth == 0)
    targets = math.prod(x.shape[:depth])
    most = targets if unique else targets + 3
    picks = node.draw.shape(node.draw.one_of((0, 1, 1, 1, 2, 2)), max_elements=most)
    picks = picks if targets else (0,)
    negative = _counts_from_end(node)
    sampler = partial(_tuples, sizes=x.shape[:depth], unique=unique, negative=negative)
    node.input("indices", (*picks, depth), values=Values(sampler=sampler))
    node.input("updates", (*picks, *x.shape[depth:]))


@spec("TensorScatter")
def tensor_scatter(node: NodeBuilder) -> None:
    cache = node.input("past_cache", rank=(2, 5))
    axis = set_axis(node, cache.rank, -2, low=1)
    size = cache.shape[axis]
    length = node.draw.integer(min(size, 1), size)
    node.input("update", replaced(cache.shape, axis, length))
    wraps = node.maybe("mode", ("linear", "circular"), "linear") == "circular"
    if node.draw.chance(0.75):
        starts = Values(low=0, high=3 * size if wraps else size - length)
        node.input("write_indices", cache.shape[:1], values=starts)


@spec("OneHot", typed_by="values")
def one_hot(node: NodeBuilder) -> None:
    depth_dtype = node.type_of("depth", _NUMBER_DTYPES)
    depth = node.draw.size(1, 127 if depth_dtype.itemsize <= 2 else 300)
    beyond = 2 if node.draw.chance(0.4) else 0
    negative = node.version >= NEGATIVE_SINCE and node.draw.chance()
    node.note("indices out of range", beyond > 0)
    node.note("negative indices", negative)
    node.type_of("indices", _NUMBER_DTYPES)
    values = Values(low=-depth - beyond if negative else 0, high=depth - 1 + beyond, special=False)
    x = node.input("indices", rank=(1, 4), max_elements=8192 // depth, values=values)
    given = depth + 0.5 if is_float(depth_dtype) and node.draw.chance(0.3) else depth
    node.literal("depth", [given] if node.draw.chance(0.2) else given)
    pair = [scalar(node, node.dtype), scalar(node, node.dtype)] if node.draw.chance(0.7) else [0, 1]
    node.literal("values", pair if pair[0] != pair[1] else [1, 0])
    set_axis(node, x.rank + 1, -1)


@spec("Compress")
def compress(node: NodeBuilder) -> None:
    x = node.input("input", rank=(1, 5))
    size = x.shape[set_axis(node, x.rank, None)] if node.draw.chance(0.7) else math.prod(x.shape)
    length = node.draw.integer(0, size) if node.draw.chance(0.3) else size
    node.note("a short condition", length < size)
    node.input("condition", [length])


@spec("NonZero")
def non_zero(node: NodeBuilder) -> None:
    node.input("X", values=Values(sampler=_half_zeros) if node.draw.chance() else None)


def _half_zeros(rng: np.random.Generator, shape: Shape) -> Any:
    return rng.integers(1, 9, shape) * (rng.random(shape) < 0.5)


@spec("Unique")
def unique(node: NodeBuilder) -> None:
    # The spec gives NaN no place in the order, and doesn't say which of two zeros stays.
    values = Values(special=not is_float(node.dtype))
    x = node.input("X", values=Values(sampler=_repeated) if node.draw.chance(0.6) else values)
    if x.rank and node.draw.chance():
        set_axis(node, x.rank, None)
    node.maybe("sorted", (1, 0), 1)
    optional = ["indices", "inverse_indices", "counts"]
    if node.draw.chance(0.25):
        wanted = node.draw.subset(optional)
    else:
        wanted = optional[: node.draw.integer(0, 3)]
    node.note("an output is skipped", set(wanted) != set(optional[: len(wanted)]))
    node.outputs("Y", *wanted)


def _repeated(rng: np.random.Generator, shape: Shape) -> Any:
    """Whole slices come again, along every axis."""
    picks = [rng.integers(max(size, 1), size=size) for size in shape]
    return rng.integers(-4, 5, shape)[np.ix_(*picks)]
