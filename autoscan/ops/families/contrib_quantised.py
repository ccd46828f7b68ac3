"""com.microsoft: weights of a few bits, dynamic quantisation, and quantised products."""

import math

import ml_dtypes
import numpy as np

from autoscan.ops import NodeBuilder, Tensor, spec
from autoscan.ops.families.linalg import matrices, right_operand_shape
from autoscan.ops.families.quantisation import (
    BYTES,
    allowed_types,
    codes,
    drawn_type,
    scales,
    zero_points,
)
from autoscan.ops.operands import replaced
from autoscan.ops.registry import OWN_SIZES
from autoscan.programs.data import Shape, Values
from autoscan.values import is_float

_UINT8, _FLOAT32 = np.dtype("uint8"), np.dtype("float32")
_PACKED = Values(sampler=lambda rng, shape: rng.integers(256, size=shape))
_BLOCKS = (16, 16, 32, 32, 32, 64, 64, 128, 128, 256, 512)


def _signed_scales(typical: float) -> Values:
    """A symmetric quantiser gives a block's scale the sign of its largest weight."""
    return Values(
        sampler=lambda rng, shape: typical * rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)
    )


@spec("com.microsoft.MatMulNBits", stays_small=OWN_SIZES)
def matmul_n_bits(node: NodeBuilder) -> None:
    draw = node.draw
    block = node.set("block_size", draw.one_of(_BLOCKS))
    depth = block * draw.one_of((1, 2, 3, 4, 5, 9)[: 6 if block < 128 else 4])
    depth -= draw.integer(1, block - 1) if draw.chance(0.35) else 0
    batch = draw.integers(draw.one_of((0, 0, 1, 2)), 1, 3)
    rows = 1 if draw.chance(0.3) else draw.size(2, 17)
    a = node.input("A", (*batch, rows, depth) if node.is_free else None, rank=(1, 4), min_size=1)
    depth = node.set("K", a.shape[-1])
    columns = node.set("N", 16 * draw.integer(1, 8) if draw.chance(0.25) else draw.size(1, 65))
    bits, blocks = node.maybe("bits", (4, 8, 2), 4), math.ceil(depth / block)
    node.note(f"{bits} bits")
    node.note("one row", math.prod(a.shape) == depth)
    node.note("a last block that is not full", depth % block > 0)
    node.input("B", (columns, blocks, block * bits // 8), values=_PACKED, is_weight=True)
    node.input("scales", (columns, blocks), values=_signed_scales(2.0**-bits), is_weight=True)
    if draw.chance(0.4):
        packed = (columns, math.ceil(blocks * bits / 8))
        node.input("zero_points", packed, dtype=_UINT8, values=_PACKED, is_weight=True)
    elif draw.chance(0.3):
        values = Values(sampler=lambda rng, shape: rng.uniform(0, 2**bits - 1, shape))
        node.input("zero_points", (columns, blocks), dtype=a.dtype, values=values, is_weight=True)
    if draw.chance(0.08):
        shuffled = Values(sampler=lambda rng, _: rng.permutation(np.arange(depth) // block))
        node.input("g_idx", (depth,), values=shuffled, is_weight=True)
    if draw.chance(0.4):
        node.input("bias", (columns,), is_weight=True)
    node.note(f"accuracy_level {node.maybe('accuracy_level', (0, 4, 4, 4, 1, 2, 3), 0)}")
    if draw.chance(0.05):
        node.set("weight_prepacked", 0)


@spec("com.microsoft.GatherBlockQuantized", typed_by="scales", stays_small=OWN_SIZES)
def gather_block_quantised(node: NodeBuilder) -> None:
    draw = node.draw
    usual = (_UINT8, np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))
    dtype = drawn_type(node, "data", usual, 0.4)
    is_packed, rank = dtype == _UINT8, draw.one_of((2, 2, 3))
    bits = node.maybe("bits", (4, 8, 2) if is_packed else (4,), 4)
    node.note(f"{bits} bits in a byte", is_packed)
    block = draw.one_of((16, 16, 32, 128))
    is_one_block = is_float(dtype) and draw.chance(0.25)
    node.set_or_default("block_size", 0 if is_one_block else block, 128)
    gathered, axis = (0, rank - 1) if is_packed else draw.integers(2, 0, rank - 1)
    node.set_or_default("gather_axis", draw.signed(gathered, rank), 0)
    node.set_or_default("quantize_axis", draw.signed(axis, rank), 1)
    per_byte = 8 // bits if is_packed else 1
    stored = block // per_byte * draw.integer(1, 3) - draw.one_of((0, 0, 1, 3))
    node.note("a last block that is not full", stored * per_byte % block > 0)
    shape = replaced(draw.integers(rank, 1, 4), axis, stored)
    blocks = shape
    if is_float(dtype) and draw.chance(0.3):
        node.note("scales broadcast")
        blocks = tuple(1 if draw.chance() else size for size in shape)
    blocks = replaced(blocks, axis, 1 if is_one_block else math.ceil(stored * per_byte / block))
    values = Values(deviation=2) if is_float(dtype) else codes(dtype)
    node.input("data", shape, values=values, is_weight=True)
    count = shape[gathered] + 2 * draw.chance(0.15)
    node.note("indices out of range", count > shape[gathered])
    node.input(
        "indices",
        draw.integers(draw.integer(0, 2), 1, 4),
        values=Values(low=-count, high=count - 1),
    )
    node.input("scales", blocks, values=_signed_scales(0.1), is_weight=True)
    if not is_float(dtype) and draw.chance():
        zeros = replaced(blocks, axis, math.ceil(blocks[axis] / per_byte))
        node.input("zero_points", zeros, values=codes(dtype), is_weight=True)


def _columns(node: NodeBuilder, b: Tensor, real: np.dtype) -> None:
    """What goes with the quantised right operand of a product in floats."""
    columns = b.shape[-1:] if b.rank > 1 and node.draw.chance() else ()
    node.input("b_scale", columns, values=scales(node, real, 0.02), is_weight=True)
    if node.draw.chance(0.7):
        node.input("b_zero_point", columns, values=codes(b.dtype), is_weight=True)
    if b.rank > 1 and node.draw.chance():
        node.input("bias", b.shape[-1:], is_weight=True)


def _right_operand(node: NodeBuilder, shape: Shape) -> Tensor:
    # CPUs have few kernels for signed data with unsigned weights.
    dtype = drawn_type(node, "B", [node.dtype] if node.dtype == np.int8 else BYTES, 0.15)
    return node.input("B", shape, values=weight_codes(node, dtype), is_weight=True)


def weight_codes(node: NodeBuilder, dtype: np.dtype) -> Values:
    """Quantisers keep int8 weights to 7 bits for CPUs on which a sum of two products saturates."""
    return Values(low=-64, high=63) if dtype != _UINT8 and node.draw.chance() else codes(dtype)


@spec("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(node: NodeBuilder) -> None:
    # Without a finite minimum and maximum there is no scale.
    a = matrices(node, "A", values=Values(special=False), min_size=1)
    _columns(node, _right_operand(node, right_operand_shape(node, a)), _FLOAT32)


@spec("com.microsoft.MatMulIntegerToFloat")
def integer_product(node: NodeBuilder) -> None:
    a = matrices(node, "A", values=codes(node.dtype))
    b = _right_operand(node, right_operand_shape(node, a))
    real = drawn_type(node, "a_scale", [_FLOAT32], 0.15)
    node.input("a_scale", (), values=scales(node, real, 0.02))
    if node.draw.chance(0.7):
        node.input("a_zero_point", (), values=codes(a.dtype))
    _columns(node, b, real)


@spec("com.microsoft.QGemm")
def gemm(node: NodeBuilder) -> None:
    draw = node.draw
    a = matrices(node, "A", (2, 2), values=codes(node.dtype))
    rows, depth = a.shape[::-1] if node.maybe("transA", (0, 1), 0) else a.shape
    columns = draw.size(1, 65)
    b = _right_operand(
        node, (columns, depth) if node.maybe("transB", (0, 1), 0) else (depth, columns)
    )
    for of, dtype, shape in (("a", a.dtype, ()), ("b", b.dtype, (columns,) * draw.chance(0.4))):
        node.input(f"{of}_scale", shape, values=scales(node, _FLOAT32, 0.02), is_weight=True)
        node.input(f"{of}_zero_point", shape, values=codes(dtype), is_weight=True)
    if draw.chance(0.6):
        shape = draw.broadcastable((rows, columns), both_ways=False)
        node.input("C", shape, values=Values(low=-20000, high=20000), is_weight=True)
    if draw.chance(0.6):
        node.input("y_scale", (), values=scales(node, _FLOAT32, 0.1 * math.sqrt(max(depth, 1))))
        dtype = drawn_type(node, "y_zero_point", [a.dtype], 0.1)
        node.input("y_zero_point", (), values=codes(dtype))
    node.maybe("alpha", (1.0, 0.5, 2.0, -1.0), 1.0)


def _scale_shape(node: NodeBuilder, x: Tensor) -> Shape:
    """Unlike in ONNX, it has an `axis` exactly if it is per axis."""
    if not x.rank or not node.draw.chance():
        return ()
    axis = node.draw.integer(0, x.rank - 1)
    node.set("axis", node.draw.signed(axis, x.rank))
    return (x.shape[axis],)


@spec("com.microsoft.QuantizeLinear")
def quantize_linear(node: NodeBuilder) -> None:
    shape = _scale_shape(node, node.input("x"))
    node.input("y_scale", shape, values=scales(node, node.dtype, node.draw.one_of((0.25, 0.02))))
    if node.draw.chance(0.8):
        node.input("y_zero_point", shape, values=codes(drawn_type(node, "y", BYTES, 0.7)))


@spec("com.microsoft.DequantizeLinear", typed_by="x_scale")
def dequantize_linear(node: NodeBuilder) -> None:
    dtype = node.type_of("x", allowed_types(node, "x"))
    shape = _scale_shape(node, node.input("x", values=codes(dtype)))
    node.input("x_scale", shape, values=scales(node, node.dtype, 0.02))
    if node.draw.chance(0.7):
        node.input("x_zero_point", shape, values=zero_points(dtype))
