"""Nodes that only a graph has use for: joins of two branches, and computations on shapes."""

import numpy as np

from autoscan.ops import DoesNotFit, Tensor
from autoscan.ops.patterns import Pattern, PatternBuilder

_JOINS = ("Add", "Mul", "Sub", "Add", "Max", "Min", "Concat", "Where")


def join_with(other: Tensor) -> Pattern:
    """`other` must broadcast with the tensor that the pattern starts from."""

    def join(p: PatternBuilder) -> Tensor:
        pair = p.draw.permutation([p.start(0, 8, min_size=0), other])
        kind = p.draw.one_of(_JOINS)
        if kind == "Where":
            return p.op(kind, p.op("Less", *pair), *pair)
        if kind != "Concat":
            return p.op(kind, *pair)
        if pair[0].shape != pair[1].shape or not other.rank:
            raise DoesNotFit("they cannot be concatenated")
        return p.op(kind, *pair, axis=p.draw.integer(0, other.rank - 1))

    return Pattern(join)


def _size_along_an_axis(p: PatternBuilder, x: Tensor) -> Tensor:
    axis = p.draw.signed(p.draw.integer(0, x.rank - 1), x.rank)
    return p.op("Gather", p.op("Shape", x), p.constant(axis, np.int64))


def _reshaped(p: PatternBuilder) -> Tensor:
    x = p.start(1, 5)
    if p.draw.chance():
        kept = p.op("Slice", p.op("Shape", x), starts=[0], ends=[p.draw.integer(1, x.rank)])
    else:
        kept = p.op("Unsqueeze", _size_along_an_axis(p, x), axes=[0])
    sizes = p.draw.permutation([kept, p.constant([-1], np.int64)])
    return p.op("Reshape", x, p.op("Concat", *sizes, axis=0))


def _scaled_by_a_size(p: PatternBuilder) -> Tensor:
    x = p.start(1, 5)
    size = _size_along_an_axis(p, x) if p.draw.chance(0.7) else p.op("Size", x)
    return p.op(p.draw.one_of(("Div", "Mul", "Add")), x, p.op("Cast", size, to=x.dtype))


def _filled_alike(p: PatternBuilder) -> Tensor:
    x = p.start(1, 5)
    shape = p.op("Shape", x)
    if p.draw.chance():
        filled = p.op("Expand", p.input(p.draw.broadcastable(x.shape, both_ways=False)), shape)
    else:
        filled = p.op("ConstantOfShape", shape, value=np.array([2], x.dtype))
    return p.op(p.draw.one_of(("Add", "Mul")), x, filled)


def _halved(p: PatternBuilder) -> Tensor:
    x = p.start(1, 5, min_size=2)
    last = p.op("Gather", p.op("Shape", x), p.constant([x.rank - 1], np.int64))
    return p.op("Slice", x, p.constant([0], np.int64), p.op("Div", last, 2), axes=[x.rank - 1])


SHAPE_COMPUTATIONS = tuple(map(Pattern, (_reshaped, _scaled_by_a_size, _filled_alike, _halved)))
