"""Operators that read or change a shape and leave the elements alone."""

import math

import numpy as np

from autoscan.ops import DoesNotFit, NodeBuilder, Tensor, spec, spec_of
from autoscan.ops.operands import NEGATIVE_SINCE, set_shape, signed_axes
from autoscan.ops.registry import NO_KERNEL
from autoscan.programs.data import Shape

# Importers keep a Shape's result symbolic, and have a path for it in each of these.
_SHAPE_READERS = ("Gather", "Slice", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Shape")


@spec("Identity", "Size", stays_small=NO_KERNEL)
def any_tensor(node: NodeBuilder) -> None:
    node.input(node.schema.inputs[0].name)


@spec("Shape", stays_small=NO_KERNEL)
def shape(node: NodeBuilder) -> list[str]:
    x = node.input("data")
    bounds = (*range(x.rank + 3), *range(-1, -x.rank - 3, -1))
    start, end = node.maybe("start", bounds, 0), node.maybe("end", bounds, x.rank)
    node.note("start or end out of range", max(abs(start), abs(end)) > x.rank)
    (sizes,) = node.finish()
    if not node.draw.chance(0.35):
        return [sizes]
    reader = node.draw.one_of(_SHAPE_READERS)
    node.note(f"read by {reader}")
    result = Tensor(sizes, (len(x.shape[start:end]),), np.dtype(np.int64))
    return spec_of(reader).apply(node.graph, result)


@spec("Reshape")
def reshape(node: NodeBuilder) -> None:
    allowzero = node.maybe("allowzero", (0, 1), 0)

    def at_times_empty(shape: Shape) -> Shape:
        return (*shape[:-1], 0) if allowzero and node.draw.chance(0.25) else shape

    x = node.input("data", adjust=at_times_empty)
    is_empty = 0 in x.shape
    sizes = _empty_shape(node, x, allowzero) if is_empty else _same_size(node, x)
    node.note("a literal 0", bool(allowzero) and is_empty)
    given = list(sizes)
    if not allowzero:
        for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=False)):
            if old == new and node.draw.chance(0.4):
                given[axis] = 0
        node.note("0 copies a size", 0 in given)
    # -1 is determined only if the other sizes have a product above 0.
    inferable = [axis for axis in range(len(sizes)) if 0 not in sizes[:axis] + sizes[axis + 1 :]]
    if inferable and node.draw.chance(0.4):
        given[node.draw.one_of(inferable)] = -1
    if given == sizes:
        set_shape(node, "shape", sizes)
    else:
        node.literal("shape", given)


def _same_size(node: NodeBuilder, x: Tensor) -> list[int]:
    kept = list(x.shape[: node.draw.integer(0, min(x.rank, 3))]) if node.draw.chance(0.4) else []
    rest = math.prod(x.shape[len(kept) :])
    count = node.draw.integer(int(rest > 1), 5 - len(kept))
    for _ in range(count - 1):
        kept.append(node.draw.one_of([size for size in range(1, rest + 1) if rest % size == 0]))
        rest //= kept[-1]
    return [*kept, rest] if count else kept


def _empty_shape(node: NodeBuilder, x: Tensor, allowzero: int) -> list[int]:
    """Without allowzero, a 0 can only stand where the input has one."""
    zero = node.draw.integer(0, 2) if allowzero else x.shape.index(0)
    return [*node.draw.integers(zero, 1, 4), 0, *node.draw.integers(node.draw.integer(0, 2), 1, 4)]


@spec("Flatten")
def flatten(node: NodeBuilder) -> None:
    x = node.input("input")
    axis = node.draw.integer(0, x.rank)
    node.note("axis equals the rank", axis == x.rank)
    if axis < x.rank and node.version >= NEGATIVE_SINCE:
        axis = node.draw.signed(axis, x.rank)
    node.set_or_default("axis", axis, 1)


@spec("Squeeze")
def squeeze(node: NodeBuilder) -> None:
    x = node.input("data", adjust=lambda shape: [1 if node.draw.chance(0.4) else n for n in shape])
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if ones and node.draw.chance(0.8):
        axes = node.draw.subset(ones, 1)
        node.set("axes", signed_axes(node, axes, x.rank))
        node.note("axes out of order", axes != sorted(axes))
        node.note("an axis of 1 stays", len(axes) < len(ones))


@spec("Unsqueeze")
def unsqueeze(node: NodeBuilder) -> None:
    x = node.input("data")
    count = node.draw.integer(1, min(3, 6 - x.rank))
    axes = node.draw.permutation(range(x.rank + count))[:count]
    node.set("axes", signed_axes(node, axes, x.rank + count))
    node.note("axes out of order", axes != sorted(axes))


@spec("Expand")
def expand(node: NodeBuilder) -> None:
    def with_ones(shape: Shape) -> list[int]:
        return [1 if node.draw.chance(0.35) else size for size in shape]

    x = node.input("input", max_elements=512, adjust=with_ones)
    sizes = list(x.shape)
    if x.rank < 5 and node.draw.chance(0.3):
        sizes[:0] = [1] * node.draw.integer(1, min(2, 5 - x.rank))
    for axis in [axis for axis, size in enumerate(sizes) if size == 1]:
        room = 8192 // max(1, math.prod(sizes))
        sizes[axis] = 0 if node.draw.chance(0.03) else node.draw.size(1, room)
    if node.draw.chance(0.3):
        sizes = [1 if node.draw.chance() else size for size in sizes]
    if sizes and node.draw.chance(0.15):
        sizes = sizes[node.draw.integer(1, len(sizes)) :]
    node.note("shape has a lower rank", len(sizes) < x.rank)
    pairs = zip(reversed(sizes), reversed(x.shape), strict=False)
    node.note("1 keeps a size", any(new == 1 != old for new, old in pairs))
    set_shape(node, "shape", sizes)


@spec("DepthToSpace")
def depth_to_space(node: NodeBuilder) -> None:
    def deeper(shape: Shape) -> Shape:
        return (shape[0], shape[1] * node.draw.one_of((4, 9, 16)), *shape[2:])

    x = node.input("input", rank=4, max_elements=256, adjust=deeper)
    _set_blocks(node, [size for size in (2, 3, 4) if x.shape[1] % size**2 == 0])


@spec("SpaceToDepth")
def space_to_depth(node: NodeBuilder) -> None:
    def wider(shape: Shape) -> Shape:
        factor = node.draw.integer(2, 4)
        return (*shape[:2], shape[2] * factor, shape[3] * factor)

    x = node.input("input", rank=4, max_elements=256, adjust=wider)
    _set_blocks(node, [size for size in (2, 3, 4) if math.gcd(*x.shape[2:]) % size == 0])


def _set_blocks(node: NodeBuilder, sizes: list[int]) -> None:
    if not sizes:
        raise DoesNotFit("no block divides this shape")
    node.set("blocksize", 1 if node.draw.chance(0.08) else node.draw.one_of(sizes))
    node.maybe("mode", ("DCR", "CRD"), "DCR")
