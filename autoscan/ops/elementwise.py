"""The operands of elementwise operators: their values, their shapes and their rarer types."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from autoscan.ops.choices import MAX_ELEMENTS
from autoscan.ops.graph import Tensor
from autoscan.ops.node import ORDINARY_DTYPES, NodeBuilder
from autoscan.ops.registry import CHANNEL_LAYOUTS, IMAGE_LAYOUTS
from autoscan.programs.data import Shape, Values
from autoscan.values import Array, is_float

ELEMENTWISE_LAYOUTS = CHANNEL_LAYOUTS + IMAGE_LAYOUTS
STRING = np.dtype(object)
# Simplifiers and fast paths look for these. Repeats are weights.
_NOTABLE_INTEGERS = (1, 1, 0, 0, 2, -1, 3, -2, 4, -4, 7, 64)
_NOTABLE_FLOATS = (1, 1, 0, 0, 2, -1, 0.5, 3, -0.5, -2, 0.1, 6)


def every_magnitude(dtype: np.dtype[Any], *, signed: bool = True) -> Values:
    """Finite values from all over the type's range, without subnormal ones."""

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        if not is_float(dtype):
            limits = np.iinfo(dtype)
            whole = rng.integers(limits.min * signed, limits.max, shape, dtype, endpoint=True)
            return np.asarray(whole >> rng.integers(limits.bits, size=shape, dtype=dtype))
        info = ml_dtypes.finfo(dtype)
        reach = rng.choice([8, info.nmant + 3, info.maxexp], shape)
        exponents = rng.integers(-reach, reach).clip(info.minexp, info.maxexp - 1)
        sizes = np.minimum(np.ldexp(rng.uniform(1, 2, shape), exponents), float(info.max))
        sizes = np.where(rng.random(shape) < 0.2, rng.choice(_turning_points(dtype), shape), sizes)
        return np.asarray(sizes * rng.choice([1, -1 if signed else 1], shape))

    return Values(sampler=sample)


def _turning_points(dtype: np.dtype[Any]) -> list[float]:
    """Where rounding, a domain or exp's range ends."""
    info = ml_dtypes.finfo(dtype)
    step, most = float(info.eps), float(info.max)
    beside_one = [0.5 - step / 4, 1 - step / 2, 1, 1 + step]
    overflow = [math.log(most) / 2 + 0.3, math.log(most) - 0.3, math.log(most) + 0.3, most]
    return [*beside_one, 1 / step + 1, 0.5 / step + 0.5, math.pi / 2, math.pi, *overflow]


def drawn_values(node: NodeBuilder, *, signed: bool = True) -> Values:
    """Mostly the usual data sets, whose values stay within a few hundred."""
    if node.is_free and node.dtype.kind != "b" and node.draw.chance(0.2):
        node.note("values of every magnitude")
        return every_magnitude(node.dtype, signed=signed)
    return Values()


def rare_dtypes(dtypes: Sequence[np.dtype[Any]]) -> list[np.dtype[Any]]:
    """Those among `dtypes` that no place has as its precision."""
    return [dtype for dtype in dtypes if dtype not in ORDINARY_DTYPES and dtype.kind != "c"]


def drawn_dtype(node: NodeBuilder, position: int = 0) -> np.dtype[Any]:
    """The type of an input: the node's own, or on fp32 places at times a rare one."""
    rare = rare_dtypes(node.schema.inputs[position].dtypes)
    if rare and node.is_free and node.dtype == np.float32 and node.draw.chance(0.15):
        return node.draw.one_of(rare)
    return node.dtype


def partner_shape(node: NodeBuilder, shape: Shape) -> Shape:
    """A shape that broadcasts with `shape`, and may be the larger of the two."""
    draw = node.draw
    room = MAX_ELEMENTS // max(1, math.prod(shape))
    if len(shape) < 5 and draw.chance(0.5 if math.prod(shape) == 1 else 0.1):
        return (*draw.shape(draw.integer(1, min(2, 5 - len(shape))), max_elements=room), *shape)
    other = draw.broadcastable(shape)
    if math.prod(np.broadcast_shapes(shape, other)) > 4 * MAX_ELEMENTS:
        return shape
    return other


def note_broadcasting(node: NodeBuilder, shapes: Sequence[Shape]) -> None:
    result = np.broadcast_shapes(*shapes)
    stretched = [math.prod(shape) != math.prod(result) for shape in shapes]
    node.note("an operand is broadcast", any(stretched))
    node.note("every operand is broadcast", all(stretched))


def second_operand(
    node: NodeBuilder, formal: str, first: Tensor, values: Values | None = None
) -> None:
    """Data that broadcasts with `first`, a notable number, or `first` once more."""
    if values is None and node.draw.chance(0.07):
        node.note("the same tensor twice")
        node.connect(formal, first)
    elif first.dtype != STRING and node.draw.chance(0.22):
        notable_number(node, formal, first.dtype, values or Values())
    else:
        shape = partner_shape(node, first.shape)
        note_broadcasting(node, [first.shape, shape])
        if values is None and first.dtype != STRING:
            values = drawn_values(node)
        node.input(formal, shape, dtype=first.dtype, values=values)


def notable_number(node: NodeBuilder, formal: str, dtype: np.dtype[Any], values: Values) -> None:
    numbers = [
        number
        for number in (_NOTABLE_FLOATS if is_float(dtype) else _NOTABLE_INTEGERS)
        if max(values.low, 0 if dtype.kind == "u" else -math.inf) <= number <= values.high
        and (number or not values.nonzero)
    ]
    number = node.draw.one_of(numbers)
    is_scalar = not node.draw.chance(0.25)
    node.note(f"{formal} is the scalar {number}", is_scalar and number in (0, 1))
    node.literal(formal, number if is_scalar else [number], dtype=dtype)
