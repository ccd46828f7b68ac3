"""Products of matrices, and the products of quantised tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open
from autoscan.oracle.corrections.casts import quantize_linear
from autoscan.oracle.corrections.windows import conv
from autoscan.oracle.precision import real
from autoscan.values import Array


@correction("MatMul")
def matmul(a: Array, b: Array) -> Array:
    """`numpy.dot`, which the reference uses, takes 0 times infinity for 0 in a product by [0]."""
    return a @ b


@correction("Gemm", since=7)
def gemm(a: Array, b: Array, c: Array | None = None, *, attributes: dict[str, Any]) -> Array:
    alpha, beta = (_factor(attributes[name], a) for name in ("alpha", "beta"))
    if attributes["transA"] and a.ndim > 1:
        a = a.swapaxes(-1, -2)
    y = (a @ (b.T if attributes["transB"] else b)) * alpha
    return y if c is None or beta == 0 else y + c * beta


def _factor(value: float, operand: Array) -> Any:
    """Integers are scaled as integers: float64 would lose their low bits."""
    if operand.dtype.kind == "f":
        return value
    if not float(value).is_integer():
        raise Undefined("an integer is scaled by a fraction")
    return np.array(int(value)).astype(operand.dtype)


@left_open("Gemm", until=28)
def zero_times_special(a: Array, b: Array, c: Array | None = None, *, beta: float) -> Array | None:
    """The formula gives NaN, and BLAS, which the spec cites, does not read C."""
    return ~np.isfinite(c) if c is not None and beta == 0 else None


@correction("Einsum")
def einsum(*operands: Array, equation: str) -> Any:
    small = np.prod([operand.size for operand in operands], dtype=float) < 1 << 22
    return np.einsum(equation.replace(" ", ""), *operands, optimize=not small)


@left_open("Einsum")
def factored_infinity(*operands: Array, equation: str) -> Array | bool:
    """inf * (2 - 1) is infinite and inf * 2 - inf * 1 is NaN, and either order is allowed."""
    if len(operands) < 2 or all(np.isfinite(operand).all() for operand in operands):
        return False
    if not all(operand.size for operand in operands):
        return True

    def count(of: Callable[[Array], Array]) -> Any:
        return einsum(*(real(of(operand)) for operand in operands), equation=equation)

    # Every order agrees where all terms that hold an infinity are infinite, and of one sign.
    infinite_terms = count(np.ones_like) - count(np.isfinite)
    signed = count(np.sign) - count(lambda x: np.sign(x) * np.isfinite(x))
    return np.abs(signed) < infinite_terms


@left_open("Einsum")
def overflowing_sum(*operands: Array, equation: str, result: Array) -> Array | bool:
    if result.dtype.kind not in "iu":
        return False
    sizes = (np.abs(real(operand)) for operand in operands)
    return einsum(*sizes, equation=equation) >= float(np.iinfo(result.dtype).max)


def _per_filter(parameter: Array | None, rank: int) -> Array | float:
    return 0.0 if parameter is None else real(parameter).reshape(-1, *[1] * (rank - 1))


def _per_row(parameter: Array | None, operand: Array) -> Array | float:
    if parameter is None:
        return 0.0
    is_vector = parameter.ndim == 1 and operand.ndim > 1
    return real(parameter)[:, None] if is_vector else real(parameter)


def _wrapped(sums: Array) -> Array:
    return np.asarray(sums).astype(np.int64).astype(np.int32)


def _centred_conv(x: Array, w: Array, x_zero: Any, w_zero: Any, attributes: Any) -> Array:
    centred = real(x) - _per_filter(x_zero, x.ndim), real(w) - _per_filter(w_zero, w.ndim)
    return conv(*centred, attributes=attributes)


def requantised(y: Array, scale: Array, zero: Array) -> Array:
    return quantize_linear(y, scale, zero, axis=None, block_size=0, saturate=1, output_dtype=0)


@correction("ConvInteger")
def conv_integer(
    x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, *, attributes: dict[str, Any]
) -> Array:
    return _wrapped(_centred_conv(x, w, x_zero, w_zero, attributes))


@correction("QLinearConv")
def qlinear_conv(*operands: Array, attributes: dict[str, Any], unrounded: bool = False) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = operands[:8]
    bias = operands[8] if len(operands) > 8 else None
    sums = _centred_conv(x, w, x_zero, w_zero, attributes) + _per_filter(bias, x.ndim - 1)
    y = sums * x_scale * _per_filter(w_scale, x.ndim - 1)
    return y if unrounded else requantised(y, y_scale, y_zero)


@correction("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Array:
    return _wrapped((real(a) - _per_row(a_zero, a)) @ (real(b) - (0 if b_zero is None else b_zero)))


@correction("QLinearMatMul")
def qlinear_matmul(*operands: Array, unrounded: bool = False) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    left = (real(a) - _per_row(a_zero, a)) * _per_row(a_scale, a)
    y = np.asarray(left @ ((real(b) - real(b_zero)) * b_scale))
    return y if unrounded else requantised(y, y_scale, y_zero)
