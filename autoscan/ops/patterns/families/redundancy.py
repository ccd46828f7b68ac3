"""Work that an optimiser can do ahead of time, do once, or leave out."""

import math

import numpy as np

from autoscan.ops import DoesNotFit, Tensor
from autoscan.ops.patterns import PatternBuilder, pattern

_UNARY = ("Tanh", "Sigmoid", "Abs", "Neg", "Sin")
_BINARY = ("Add", "Mul", "Sub")


def _unary(p: PatternBuilder, x: Tensor) -> Tensor:
    return p.op(p.draw.one_of(_UNARY), x)


@pattern()
def constant_expression(p: PatternBuilder) -> Tensor:
    x = p.start()
    value = p.op("Tanh", p.weight(p.draw.broadcastable(x.shape, both_ways=False)))
    for _ in range(p.draw.integer(0, 2)):
        value = p.op(p.draw.one_of(_BINARY), value, p.weight(value.shape))
    return p.op("Add", x, value)


@pattern()
def neutral_element(p: PatternBuilder) -> Tensor:
    kind, number = p.draw.one_of((("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1)))
    return p.op("Abs", p.op(kind, p.op("Tanh", p.start()), number))


@pattern()
def reciprocal_product(p: PatternBuilder) -> Tensor:
    x = p.start()
    return p.op("Mul", p.op("Div", 1, x), p.input(x.shape))


@pattern()
def not_where(p: PatternBuilder) -> Tensor:
    x = p.start()
    condition = p.op("Not", p.input(x.shape, name="condition", dtype=bool))
    return p.op("Where", condition, x, p.input(x.shape))


@pattern()
def idle_operator(p: PatternBuilder) -> Tensor:
    x = p.op("Tanh", p.start())
    end = p.usually("another end", 2**63 - 1, -1, x.shape[0])
    settings = {
        "Identity": {},
        "Dropout": {},
        "Expand": {"shape": p.usually("a longer shape", x.shape, (1, *x.shape), (2, *x.shape))},
        "Slice": {"starts": [0], "ends": [end], "steps": p.usually("a step", None, [2], [-1])},
    }
    kind = p.draw.one_of(list(settings))
    return p.op("Abs", p.op(kind, x, **settings[kind]))  # type: ignore[arg-type]


@pattern()
def common_subexpression(p: PatternBuilder) -> Tensor:
    x, slope = p.start(), p.draw.one_of((0.5, 2.0))
    twins = [p.op("Tanh", p.op("LeakyRelu", x, alpha=slope)) for _ in range(2)]
    return p.op("Mul", *twins)


@pattern()
def dead_code(p: PatternBuilder) -> Tensor:
    x = p.start()
    unused = p.op("Elu", x)
    for _ in range(p.draw.integer(0, 2)):
        unused = _unary(p, unused)
    return p.op("Tanh", x)


@pattern()
def reshape_chain(p: PatternBuilder) -> Tensor:
    x = p.op("Tanh", p.start(2, 4, min_size=2))
    flat = p.op("Reshape", x, shape=p.draw.one_of(([-1], [1, math.prod(x.shape)])))
    shape = [*x.shape[::-1], 1]
    return p.op("Reshape", flat, shape=p.usually("a size that is copied", shape, [0, -1], [-1]))


@pattern()
def computed_reshape(p: PatternBuilder) -> Tensor:
    """The shape comes from the tensor's own, as exporters write it."""
    x = p.start(2, 4)
    index = p.constant(p.draw.integer(0, x.rank - 1), np.int64)
    size = p.op("Unsqueeze", p.op("Gather", p.op("Shape", x), index), axes=[0])
    shape = p.op("Concat", size, p.constant([1], np.int64), axis=0)
    return p.op("Add", p.op("Expand", p.input((1, 3)), shape), 1)


@pattern()
def transpose_pair(p: PatternBuilder) -> Tensor:
    """Two transposes that cancel, with an operator between them that they can pass."""
    x = p.start(2, 4, min_size=2)
    order = [*p.draw.permutation(range(1, x.rank)), 0]
    y = p.op("Transpose", x, perm=order)
    others = ("Softmax", "ReduceSum", "ReduceMax", "ArgMax", "Pad", "Slice", "Tile", "Concat")
    more = ("Squeeze", "Unsqueeze", "Split", "Gather", "Reshape", "Resize")
    if kind := p.usually("another operator", None, *others, *more):
        return p.drawn(kind, y)
    y = p.op("Add", y, p.weight(y.shape[-1:])) if p.draw.chance() else p.op("Tanh", y)
    return p.op("Transpose", y, perm=np.argsort(order).tolist())


@pattern()
def idle_cast(p: PatternBuilder) -> Tensor:
    x = p.op("Tanh", p.start())
    if detour := p.usually("a detour", None, "float64", "float16", "int32", "bool"):
        return p.op("Abs", p.op("Cast", p.op("Cast", x, to=np.dtype(detour)), to=x.dtype))
    return p.op("Abs", p.op("Cast", x, to=x.dtype))


@pattern()
def gathered_parts(p: PatternBuilder) -> list[Tensor]:
    """Each part of a tensor is gathered, which one Split can do."""
    x = p.start(1, 2)
    x = p.op("Add", p.op("Unsqueeze", x, axes=[0]), p.input((3, *x.shape)))
    indices = p.usually("other indices", (0, 1, 2), (0, 1, 1), (2, -2, 0), (0, 1), ([0], 1, [2]))
    return [p.op("Tanh", p.op("Gather", x, p.constant(i, np.int64), axis=0)) for i in indices]


@pattern()
def long_chain(p: PatternBuilder) -> Tensor:
    """Kernels that do not fuse, whose results can take turns in memory. One is needed again."""
    y = kept = p.op("Tanh", p.start(2, 2))
    for _ in range(p.draw.integer(4, 5)):
        y = p.op("MatMul", y, p.weight((y.shape[-1], y.shape[-1]), deviation=y.shape[-1] ** -0.5))
    return p.op("Add", y, kept)


@pattern()
def gathered_range(p: PatternBuilder) -> Tensor:
    """A Gather of consecutive indices, which is a Slice."""
    x = p.start(1, 3, min_size=3)
    size = x.shape[0]
    others = ((-2, 0, 1), (size - 1, -1, -1), (-2, 2, 1), (1, size, 2))
    ends = p.usually("another range", (1, size, 1), *others)
    start = p.graph.literal(ends[0], name="start", dtype=np.int64, constant=False)
    limit, delta = (p.constant(number, np.int64) for number in ends[1:])
    return p.op("Gather", x, p.op("Range", start, limit, delta))


@pattern()
def sliced_space_to_depth(p: PatternBuilder) -> Tensor:
    x = p.images()
    x = p.op("Concat", x, x, axis=2)
    x = p.op("Concat", x, x, axis=-1)
    corners = p.draw.permutation([(0, 0), (0, 1), (1, 0), (1, 1)])
    corners[3] = p.usually("a corner twice", corners[3], corners[0])
    ends = [p.usually("another end", 2**63 - 1, 2, 4)] * 2
    parts = [p.op("Slice", x, starts=at, ends=ends, axes=[2, 3], steps=[2, 2]) for at in corners]
    return p.op("Concat", *parts, axis=1)


@pattern()
def shape_of_a_result(p: PatternBuilder) -> Tensor:
    """Only the shape of a node's result is used, so the node need not run."""
    x = p.start(2, 4)
    kind = p.usually("another operator", "Cast", "Transpose", "Relu", "Flatten", "Pad")
    y = p.op(kind, x, to=np.int32) if kind == "Cast" else p.drawn(kind, x)
    return p.op("Expand", p.op("ReduceMax", x, keepdims=0), p.op("Shape", y))


@pattern(opsets=(12, 11, 13, 21))
def unsqueezed_weight(p: PatternBuilder) -> Tensor:
    x = p.start(2, 4)
    axes = [p.draw.signed(axis, x.rank) for axis in p.draw.subset(range(x.rank), 1)]
    sizes = [n for axis, n in enumerate(x.shape) if not {axis, axis - x.rank} & set(axes)]
    return p.op("Mul", x, p.op("Unsqueeze", p.weight(sizes), axes=axes))


@pattern()
def cast_chain(p: PatternBuilder) -> Tensor:
    x = y = p.op("Tanh", p.start())
    losing = ("float16", "int32", "int8", "bool")
    for _ in range(p.draw.integer(1, 2)):
        y = p.op("Cast", y, to=np.dtype(p.usually("a Cast that loses", "float64", *losing)))
    return p.op("Abs", p.op("Cast", y, to=np.dtype(p.draw.one_of((x.dtype.name, "float64")))))


@pattern()
def expanded_operand(p: PatternBuilder) -> Tensor:
    """An Expand before an operator that would broadcast anyway."""
    x = p.start()
    small = p.input(p.draw.broadcastable(x.shape, both_ways=False))
    shape = p.usually("a longer shape", x.shape, (1, *x.shape), (2, *x.shape))
    operands = p.draw.permutation([x, p.op("Expand", small, shape=shape)])
    return p.op(p.draw.one_of(_BINARY), *operands)


@pattern()
def moved_twice(p: PatternBuilder) -> Tensor:
    """Two nodes that only move data, of which an optimiser would make one."""
    kinds = ("Slice", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Pad", "Gather")
    first = p.draw.one_of((*kinds, "Concat", "Expand"))
    y = p.drawn(first, p.op("Neg", p.start(2, 4)))
    if 0 in y.shape:
        raise DoesNotFit("nothing is left to move")
    return p.drawn(first if p.draw.chance() else p.draw.one_of(kinds), y)
