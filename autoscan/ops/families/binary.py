"""Arithmetic, comparisons and logic on operands that broadcast."""

import math

import numpy as np

from autoscan.ops import FRACTAL_LAYOUTS, NodeBuilder, spec
from autoscan.ops.elementwise import (
    ELEMENTWISE_LAYOUTS,
    STRING,
    drawn_dtype,
    drawn_values,
    notable_number,
    note_broadcasting,
    partner_shape,
    second_operand,
)
from autoscan.programs.data import Values
from autoscan.values import is_float


@spec("Add", layouts=ELEMENTWISE_LAYOUTS + FRACTAL_LAYOUTS, is_core=True)
@spec(
    *("Sub", "Mul", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    layouts=ELEMENTWISE_LAYOUTS,
)
def binary(node: NodeBuilder) -> None:
    dtype = drawn_dtype(node)
    one, other = ("B", "A") if node.draw.chance(0.3) else ("A", "B")
    first = node.input(one, dtype=dtype, values=None if dtype == STRING else drawn_values(node))
    second_operand(node, other, first)


@spec("Div", layouts=ELEMENTWISE_LAYOUTS)
def div(node: NodeBuilder) -> None:
    if is_float(node.dtype):
        binary(node)
    # The least integer over -1 has no result, so one of the two stays out.
    elif node.is_free and node.draw.chance(0.7):
        a = node.input("A", values=Values(low=-np.iinfo(node.dtype).max))
        second_operand(node, "B", a, Values(nonzero=True))
    else:
        second_operand(node, "B", node.input("A", values=drawn_values(node)), Values(low=1))


@spec("Mod", layouts=ELEMENTWISE_LAYOUTS)
def mod(node: NodeBuilder) -> None:
    floats = is_float(node.dtype)
    either = node.version >= 28 or (node.version == 10 and not floats)
    node.set_or_default("fmod", node.draw.integer(0, 1) if either else int(floats), 0)
    a = node.input("A", values=drawn_values(node))
    divisors = None if floats and node.version >= 13 else Values(nonzero=True)
    if node.dtype.kind == "i" and node.draw.chance(0.1):
        node.note("by 1 and -1")  # the least integer's remainder is 0, but its quotient overflows
        divisors = Values(low=-1, high=1, nonzero=True)
    second_operand(node, "B", a, divisors)


@spec("Pow", layouts=ELEMENTWISE_LAYOUTS)
def power(node: NodeBuilder) -> None:
    exponent_type = node.dtype
    if node.dtype not in node.schema.inputs[1].dtypes or node.draw.chance(0.3):
        exponent_type = node.type_of("Y")
    node.note("an exponent of another type", exponent_type != node.dtype)
    if is_float(node.dtype):
        x = node.input("X", values=Values(low=0) if node.draw.chance(0.3) else drawn_values(node))
        exponents = Values(special=is_float(exponent_type))
    else:
        # Nothing says what becomes of a result that is no whole number, or is out of range.
        highest = node.draw.one_of([2, 3, 5, 9])
        reach = math.floor(0.999 * np.iinfo(node.dtype).max ** (1 / highest))
        reach = reach if node.draw.chance() else min(reach, 9)
        x = node.input("X", values=Values(low=-reach, high=reach))
        exponents = Values(sampler=lambda rng, shape: rng.integers(highest + 1, size=shape))
    if node.draw.chance(0.4):
        if is_float(node.dtype):
            notable_number(node, "Y", exponent_type, Values())
        else:
            node.literal("Y", node.draw.integer(0, highest), dtype=exponent_type)
    else:
        shape = partner_shape(node, x.shape)
        note_broadcasting(node, [x.shape, shape])
        node.input("Y", shape, dtype=exponent_type, values=exponents)


@spec("BitShift", layouts=ELEMENTWISE_LAYOUTS)
def bit_shift(node: NodeBuilder) -> None:
    x = node.input("X", values=drawn_values(node))
    node.set("direction", node.draw.one_of(["LEFT", "RIGHT"]))
    bits = 8 * node.dtype.itemsize
    # Older versions leave these undefined.
    beyond = node.version >= 28 and node.draw.chance(0.3)
    node.note("shifts beyond the type's width", beyond)
    amounts = Values(low=-2, high=2 * bits) if beyond else Values(low=0, high=bits - 1)
    second_operand(node, "Y", x, amounts)


@spec("Sum", "Mean", "Max", "Min", layouts=ELEMENTWISE_LAYOUTS)
def variadic(node: NodeBuilder) -> None:
    operands = [node.input("data_0", values=drawn_values(node))]
    for _ in range(node.draw.count([1, 1, 1, 0, 2, 2, 3, 5])):
        if node.draw.chance(0.07):
            node.note("the same tensor twice")
            node.connect("data_0", node.draw.one_of(operands))
        else:
            so_far = np.broadcast_shapes(*(operand.shape for operand in operands))
            operands.append(node.input("data_0", partner_shape(node, so_far)))
    note_broadcasting(node, [operand.shape for operand in operands])


@spec("Where", typed_by="X", layouts=ELEMENTWISE_LAYOUTS)
def where(node: NodeBuilder) -> None:
    dtype = drawn_dtype(node, position=1)
    order = [("X", dtype), ("Y", dtype), ("condition", np.dtype(bool))]
    if node.draw.chance(0.3) if node.start is None else node.start.dtype.kind == "b":
        order.reverse()
    shapes = [node.input(order[0][0], dtype=order[0][1]).shape]
    for formal, its_dtype in order[1:]:
        shape = partner_shape(node, np.broadcast_shapes(*shapes))
        shapes.append(node.input(formal, shape, dtype=its_dtype).shape)
    note_broadcasting(node, shapes)
