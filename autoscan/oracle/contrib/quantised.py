"""Quantised operators: weights of a few bits, dynamic quantisation, and the QLinear family."""

import functools
from typing import Any

import numpy as np
import onnx

from autoscan.oracle.contrib.bodies import MICROSOFT, Ops, body, code_of
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import FLOAT32, magnitude, precision_of, real
from autoscan.values import BFLOAT16, Array

Optional = Estimate | None
_INT8_ACCURACY = 4
_ROUNDED_AT_ACCURACY = {2: np.dtype(np.float16), 3: BFLOAT16}
_UNIFORM_REACH = 3.6  # 6.2 deviations of a sum of uniform errors, in units of their limits' norm
_FOLDED_ROUNDINGS = 4
_NEAR_A_TIE = 0.999  # of half a step: the step itself is rounded, and 127 times that matters


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, the lowest bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed[..., None] >> shifts) & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


@body(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    op: Ops,
    a: Estimate,
    b: Estimate,
    scales: Estimate,
    zeros: Optional = None,
    groups: Optional = None,
    bias: Optional = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    op.require(bits in (2, 4, 8) and not weight_prepacked, f"{bits} bits, or prepacked weights")
    blocks = -(-K // block_size)
    fits = b.value.size * 8 == N * blocks * block_size * bits and scales.value.size == N * blocks
    op.require(fits, "weights or scales that do not fit K, N and block_size")
    block_of = op.known(groups)[:K] if groups else np.arange(K) // block_size
    zero = np.full((N, blocks), 2 ** (bits - 1))
    if zeros:
        zero = op.known(op.Reshape(zeros, [N, -1]))
        zero = _unpacked(zero, bits) if zeros.dtype == np.uint8 else zero
    steps = _unpacked(op.known(b).reshape(N, -1), bits)[:, :K] - real(zero)[:, block_of]
    scale = real(op.known(scales)).reshape(N, blocks)[:, block_of]
    weights = (steps * scale).T
    # Left unrounded, they count as exact: one rounding of each is far below the sum's own error.
    y = op.plus(op.MatMul(a, Estimate(weights, a.dtype)), bias)
    has_fractions = zeros and zeros.dtype != np.uint8
    if op.run.bounded and (has_fractions or accuracy_level == _INT8_ACCURACY):
        # Kernels scale the code and the zero point apart, and the two may nearly cancel.
        folded = np.abs(real(zero)[:, block_of] * scale).T
        unit = precision_of(a.dtype if has_fractions else FLOAT32).unit
        y = y.widened(_FOLDED_ROUNDINGS * unit * (magnitude(a.value) @ folded))
    if not op.run.bounded or accuracy_level < 2:
        return y
    moved, rounding = _coarsened(a, accuracy_level, block_size)
    likely = _UNIFORM_REACH * np.sqrt(np.square(moved) @ np.square(weights))
    # Repeated or ordered data rounds one way. Near a tie, that may be either.
    is_tie = np.abs(rounding) + a.radius > _NEAR_A_TIE * moved
    likely += magnitude(np.where(is_tie, 0.0, rounding) @ weights) + (moved * is_tie) @ np.abs(
        weights
    )
    return y.widened(np.minimum(likely, moved @ np.abs(weights)))


def _coarsened(a: Estimate, accuracy_level: int, block_size: int) -> tuple[Array, Array]:
    """How far each element may move in the coarser type that the node allows, and how it does."""
    x, sizes = real(a.value), magnitude(a.value)
    if accuracy_level != _INT8_ACCURACY:
        dtype = _ROUNDED_AT_ACCURACY.get(accuracy_level, FLOAT32)
        rounding = np.nan_to_num(real(x.astype(dtype)) - x, posinf=0.0, neginf=0.0)
        return 2 * precision_of(dtype).unit * sizes, rounding
    count = sizes.shape[-1]
    largest = np.maximum.reduceat(sizes, np.arange(0, count, block_size), axis=-1)
    step = largest[..., np.arange(count) // block_size] / 127
    return step / 2, np.nan_to_num(np.rint(x / step) * step - x, posinf=0.0, neginf=0.0)


@body(MICROSOFT + "GatherBlockQuantized")
def gather_block_quantised(
    op: Ops,
    data: Estimate,
    indices: Estimate,
    scales: Estimate,
    zeros: Optional = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    is_packed, count = data.dtype == np.uint8, data.value.shape[gather_axis]
    is_float = "float" in data.dtype.name
    op.require(block_size or is_float, f"{data.dtype} in blocks of 0")
    rows = op.known(indices)
    is_inside = (-count <= rows) & (rows < count)  # the others give zeros
    rows = np.where(is_inside, rows, 0)

    def codes(x: Estimate) -> Array:
        return (_unpacked(x.value, bits) if is_packed else x.value).astype(np.float32)

    steps, axis = codes(data), quantize_axis % data.value.ndim
    zero = codes(zeros) if zeros else np.full(scales.value.shape, is_packed << (bits - 1))
    block_of = np.arange(steps.shape[axis]) // (block_size or steps.shape[axis])

    def gathered(x: Any) -> Estimate:
        if is_float:  # its scales may broadcast
            x = op.Expand(x, [*steps.shape[:axis], 1, *steps.shape[axis + 1 :]])
        if axis == gather_axis % steps.ndim:
            return op.Gather(op.Gather(x, block_of, axis=axis), rows, axis=axis)
        moved = axis + (rows.ndim - 1) * (axis > gather_axis % steps.ndim)
        return op.Gather(op.Gather(x, rows, axis=gather_axis), block_of, axis=moved)

    centred = op.Sub(op.Gather(steps, rows, axis=gather_axis), gathered(zero.astype(np.float32)))
    y = op.Mul(op.Cast(centred, to=code_of(scales)), gathered(scales))
    if is_inside.all():
        return y
    trailing = (1,) * (steps.ndim - 1 - gather_axis % steps.ndim)
    return op.Where(is_inside.reshape(rows.shape + trailing), y, np.zeros((), y.dtype))


@body(MICROSOFT + "MatMulIntegerToFloat")
def integer_product(
    op: Ops,
    a: Estimate,
    b: Estimate,
    a_scale: Estimate,
    b_scale: Estimate,
    a_zero: Optional = None,
    b_zero: Optional = None,
    bias: Optional = None,
) -> Estimate:
    as_float = functools.partial(op.Cast, to=onnx.TensorProto.FLOAT)
    scale = op.Mul(as_float(a_scale), as_float(b_scale))
    y = op.Mul(as_float(op.MatMulInteger(a, b, a_zero, b_zero)), scale)
    return op.plus(op.Cast(y, to=code_of(a_scale)), bias)


@body(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_product(
    op: Ops,
    a: Estimate,
    b: Estimate,
    b_scale: Estimate,
    b_zero: Optional = None,
    bias: Optional = None,
) -> Estimate:
    steps, scale, zero = op.DynamicQuantizeLinear(a, outputs=3)
    return integer_product(op, steps, b, scale, b_scale, zero, b_zero, bias)


@body(MICROSOFT + "QuantizeLinear", MICROSOFT + "DequantizeLinear")
def as_in_onnx(op: Ops, *operands: Estimate, axis: int = 1) -> Any:
    return op.apply(op.node.op_type, *operands, axis=axis)


def _real(op: Ops, x: Estimate, scale: Estimate, zero: Optional = None, axis: int = 0) -> Estimate:
    """Kernels fold the zero point into a constant, and so round numbers of its size too."""
    y = op.DequantizeLinear(x, scale, zero, axis=axis)
    if zero is None or not op.run.bounded or scale.value.size > 1:
        return y
    folded = abs(float(zero.value.item()) * float(scale.value.item()))
    return y.widened(_FOLDED_ROUNDINGS * precision_of(y.dtype).unit * folded)


def _steps(op: Ops, y: Estimate, like: Estimate, scale: Estimate, zero: Optional = None) -> Any:
    offset = abs(float(zero.value.item()) * float(scale.value.item())) if zero else 0.0
    if op.run.bounded:
        y = y.widened(_FOLDED_ROUNDINGS * precision_of(y.dtype).unit * offset)
    return op.QuantizeLinear(y, scale, zero or np.zeros((), like.dtype))


@body(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def binary(op: Ops, *operands: Any) -> Any:
    op.require(len(operands) in (7, 8), f"{len(operands)} inputs")
    sides = _real(op, *operands[:3]), _real(op, *operands[3:6])
    y = op.apply(op.node.op_type.removeprefix("QLinear"), *sides)
    return _steps(op, y, operands[0], *operands[6:])


def _channels_first(op: Ops, x: Estimate) -> Estimate:
    return op.Transpose(x, perm=[0, x.value.ndim - 1, *range(1, x.value.ndim - 1)])


def _channels_last(op: Ops, x: Estimate) -> Estimate:
    return op.Transpose(x, perm=[0, *range(2, x.value.ndim), 1])


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")


@body(*(f"{MICROSOFT}QLinear{name}" for name in _UNARY))
def unary(
    op: Ops,
    x: Estimate,
    x_scale: Estimate,
    x_zero: Optional,
    y_scale: Estimate,
    y_zero: Optional = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Any:
    name = op.node.op_type.removeprefix("QLinear")
    if name == "Softmax":
        attributes.setdefault("axis", -1)  # its `opset` is that of the Softmax
    source = _real(op, _channels_first(op, x) if channels_last else x, x_scale, x_zero)
    y = _steps(op, op.apply(name, source, **attributes), x, y_scale, y_zero)
    return _channels_last(op, y) if channels_last else y


@body(MICROSOFT + "QLinearConcat")
def concat(op: Ops, scale: Estimate, zero: Estimate, *triples: Any, axis: int) -> Any:
    parts = [_real(op, *triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _steps(op, op.Concat(*parts, axis=axis), zero, scale, zero)


@body(MICROSOFT + "QLinearWhere")
def where(op: Ops, condition: Estimate, *rest: Any) -> Any:
    op.require(len(rest) == 8, f"{len(rest) + 1} inputs")
    y = op.Where(condition, _real(op, *rest[:3]), _real(op, *rest[3:6]))
    return _steps(op, y, rest[0], *rest[6:])


@body(MICROSOFT + "QLinearConv")
def conv(op: Ops, x: Estimate, *rest: Estimate, channels_last: int = 0, **geometry: Any) -> Any:
    y = op.QLinearConv(_channels_first(op, x) if channels_last else x, *rest, **geometry)
    return _channels_last(op, y) if channels_last else y


@body(MICROSOFT + "NhwcMaxPool")
def max_pool(op: Ops, x: Estimate, **geometry: Any) -> Any:
    return _channels_last(op, op.MaxPool(_channels_first(op, x), **geometry))


@body(MICROSOFT + "QGemm")
def gemm(
    op: Ops,
    a: Estimate,
    a_scale: Estimate,
    a_zero: Estimate,
    b: Estimate,
    b_scale: Estimate,
    b_zero: Optional = None,
    addend: Optional = None,
    y_scale: Optional = None,
    y_zero: Optional = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a, b = op.Transpose(a) if transA else a, op.Transpose(b) if transB else b
    scale = op.Mul(op.Mul(a_scale, alpha), b_scale)
    bias = op.Mul(op.Cast(addend, to=code_of(scale)), scale) if addend else None
    y = integer_product(op, a, b, op.Mul(a_scale, alpha), b_scale, a_zero, b_zero, bias)
    return _steps(op, y, a, y_scale, y_zero) if y_scale else y
