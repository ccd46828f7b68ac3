"""Quantisation, and the products of quantised tensors."""

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from autoscan.ops import NodeBuilder, Tensor, spec, windows
from autoscan.ops.families.convolution import filter_shape
from autoscan.ops.families.linalg import matrices, right_operand_shape
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.programs.data import Fill, Shape, Values
from autoscan.values import is_float

DType: TypeAlias = np.dtype[Any]

BYTES = (np.dtype("uint8"), np.dtype("int8"))
_FLOAT32 = np.dtype("float32")
_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)


def allowed_types(node: NodeBuilder, formal: str) -> tuple[DType, ...]:
    formals = (*node.schema.inputs, *node.schema.outputs)
    return next(each.dtypes for each in formals if each.name == formal)


def drawn_type(node: NodeBuilder, formal: str, usual: Any, share_of_others: float) -> DType:
    """Mostly one of the `usual` types, else any that this version allows."""
    allowed = allowed_types(node, formal)
    fitting = [dtype for dtype in usual if dtype in allowed]
    return node.type_of(
        formal, allowed if not fitting or node.draw.chance(share_of_others) else fitting
    )


def _start_type(node: NodeBuilder, formal: str) -> DType:
    """The node's type, or at times one that has no place of its own, such as float8 or int4."""
    narrow = [dtype for dtype in allowed_types(node, formal) if dtype not in ORDINARY_DTYPES]
    if narrow and node.dtype.itemsize == 1 and node.is_free and node.draw.chance(0.2):
        return node.draw.one_of(narrow)
    return node.dtype


def codes(dtype: DType) -> Values:
    """Quantised data uses the whole range of its type."""
    if is_float(dtype) or dtype.itemsize > 2:
        return Values()
    limits = ml_dtypes.iinfo(dtype)
    return Values(low=limits.min, high=limits.max)


def zero_points(dtype: DType) -> Values:
    return Values(fill="zeros") if is_float(dtype) or dtype.itemsize > 2 else codes(dtype)


def scales(node: NodeBuilder, dtype: DType, typical: float) -> Values:
    """Positive. Powers of two give exact ties to round."""
    if not is_float(dtype):
        return Values(low=1, high=8)
    if dtype == _E8M0 or node.draw.chance(0.3):
        node.note("scales that give exact ties", node.schema.op != "DequantizeLinear")
        exponent = round(math.log2(typical))
        return Values(sampler=lambda rng, shape: 2.0 ** rng.integers(exponent, exponent + 2, shape))
    return Values(sampler=lambda rng, shape: typical * rng.uniform(0.5, 2, shape))


def _granularity(node: NodeBuilder, x: Tensor) -> Shape:
    """Sets `axis` and `block_size`, and returns the shape of the scale."""
    draw = node.draw
    if not node.has("axis") or x.rank == 0:
        return ()
    axis = draw.integer(0, x.rank - 1)
    shape: Shape = ()
    block = 0
    if node.has("block_size") and x.shape[axis] and draw.chance(0.2):
        block = draw.one_of((1, 2, 2, 3, 4, 16, 32))
        shape = (*x.shape[:axis], math.ceil(x.shape[axis] / block), *x.shape[axis + 1 :])
        node.note("a last block that is not full", x.shape[axis] % block > 0)
    # Some versions say that a vector is always quantised per tensor.
    elif x.rank > 1 and draw.chance(0.55):
        shape = (x.shape[axis],)
    if shape or draw.chance(0.3):
        node.set_or_default("axis", draw.signed(axis, x.rank), 1)
    if block or (node.has("block_size") and draw.chance(0.2)):
        node.set("block_size", block)
    return shape


@spec("QuantizeLinear")
def quantize_linear(node: NodeBuilder) -> None:
    draw = node.draw
    x = node.input("x")
    shape = _granularity(node, x)
    scale_type = drawn_type(node, "y_scale", [x.dtype], 0.15)
    typical = draw.one_of((1.0, 0.25, 0.02, 0.02, 0.005))
    node.input("y_scale", shape, values=scales(node, scale_type, typical))
    has_zero_point = draw.chance(0.7)
    names_type = node.has("output_dtype") and draw.chance(0.3 if has_zero_point else 0.7)
    if has_zero_point or names_type:
        dtype = drawn_type(node, "y", BYTES, 0.35)
        if has_zero_point:
            node.input("y_zero_point", shape, values=zero_points(dtype))
        if names_type:
            node.set("output_dtype", dtype)
    node.maybe("saturate", (1, 0), 1)
    if node.has("precision") and draw.chance(0.12):
        node.set("precision", np.dtype(draw.one_of(("float32", "float16"))))


@spec("DequantizeLinear")
def dequantize_linear(node: NodeBuilder) -> None:
    dtype = _start_type(node, "x")
    shape = _granularity(node, node.input("x", dtype=dtype, values=codes(dtype)))
    scale_type = drawn_type(node, "x_scale", [_FLOAT32], 0.35)
    node.input("x_scale", shape, values=scales(node, scale_type, node.draw.one_of((0.5, 0.02))))
    if node.draw.chance(0.7):
        node.input("x_zero_point", shape, dtype=dtype, values=zero_points(dtype))
    if node.has("output_dtype") and (scale_type == _E8M0 or node.draw.chance(0.3)):
        node.set("output_dtype", node.type_of("y"))


@spec("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: NodeBuilder) -> None:
    # Without a finite minimum and maximum there is no scale.
    fill: Fill | None = "zeros" if node.draw.chance(0.08) else None
    node.input("x", min_size=1, values=Values(special=False, fill=fill))


def _quantised_operand(node: NodeBuilder, formal: str, shape: Shape) -> Tensor:
    return node.input(formal, shape, values=codes(drawn_type(node, formal, BYTES, 0.1)))


def _parameters(node: NodeBuilder, of: str, dtype: DType, shape: Shape, typical: float) -> None:
    """The scale and zero point of one operand of a QLinear operator."""
    scale_type = drawn_type(node, f"{of}_scale", [_FLOAT32], 0.3)
    node.input(f"{of}_scale", shape, values=scales(node, scale_type, typical))
    node.input(f"{of}_zero_point", shape, dtype=dtype, values=zero_points(dtype))


def _result_parameters(node: NodeBuilder, depth: int) -> None:
    """With a scale under which most sums of `depth` products stay in range."""
    dtype = drawn_type(node, "y", [node.dtype], 0.2)
    _parameters(node, "y", dtype, (), 0.1 * math.sqrt(max(depth, 1)))


def _filters(node: NodeBuilder) -> tuple[Tensor, Tensor, Shape]:
    """x, w, and the shape of w's zero point."""
    x = windows.images(node, "x", values=codes(node.dtype))
    w = _quantised_operand(node, "w", filter_shape(node, x))
    return x, w, w.shape[:1] if node.draw.chance(0.3) else ()


@spec("ConvInteger")
def conv_integer(node: NodeBuilder) -> None:
    x, w, per_filter = _filters(node)
    for formal, tensor, shape in (("x_zero_point", x, ()), ("w_zero_point", w, per_filter)):
        if node.draw.chance(0.65):
            node.input(formal, shape, values=codes(tensor.dtype))


@spec("QLinearConv", "com.microsoft.QLinearConv")
def qlinear_conv(node: NodeBuilder) -> None:
    x, w, per_filter = _filters(node)
    _parameters(node, "x", x.dtype, (), 0.02)
    _parameters(node, "w", w.dtype, per_filter, 0.02)
    _result_parameters(node, math.prod(w.shape[1:]))
    if node.draw.chance():
        node.input("B", w.shape[:1], values=Values(low=-20000, high=20000))


def _per_line(node: NodeBuilder, operand: Tensor, summed_axis: int, share: float) -> Shape:
    """The shape of a zero point: a scalar, or one for each row or column."""
    if operand.rank < 2 or not node.draw.chance(share):
        return ()
    shape = list(operand.shape)
    shape[summed_axis] = 1
    return (math.prod(shape),) if operand.rank == 2 else tuple(shape)


@spec("MatMulInteger")
def matmul_integer(node: NodeBuilder) -> None:
    a = matrices(node, "A", values=codes(node.dtype))
    b = _quantised_operand(node, "B", right_operand_shape(node, a))
    if node.draw.chance(0.65):
        node.input("a_zero_point", _per_line(node, a, -1, 0.25), values=codes(a.dtype))
    if node.draw.chance(0.65):
        node.input("b_zero_point", _per_line(node, b, -2, 0.4), values=codes(b.dtype))


@spec("QLinearMatMul")
def qlinear_matmul(node: NodeBuilder) -> None:
    dtype = _start_type(node, "a")
    a = matrices(node, "a", dtype=dtype, values=codes(dtype))
    b = _quantised_operand(node, "b", right_operand_shape(node, a))
    _parameters(node, "a", a.dtype, _per_line(node, a, -1, 0.12), 0.02)
    _parameters(node, "b", b.dtype, _per_line(node, b, -2, 0.3), 0.02)
    _result_parameters(node, a.shape[-1])
