"""Casts, and quantisation."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from autoscan.oracle.corrections import correction, left_open
from autoscan.oracle.precision import DType, is_real, is_text, precision_of, real
from autoscan.values import Array


def _is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def _target(to: int | None, dtypes: list[DType]) -> DType:
    return dtypes[1] if to is None else helper.tensor_dtype_to_np_dtype(to)


def _to_float(x: Array, dtype: DType, saturate: int | None) -> Array:
    if dtype.itemsize == 1 and saturate != 0:
        largest = precision_of(dtype).largest
        x = np.clip(real(x), -largest, largest)
    return x.astype(dtype)


@correction("Cast", "CastLike")
def cast(x: Array, *, to: int | None, saturate: int | None, dtypes: list[DType]) -> Any:
    target = _target(to, dtypes)
    if is_text(target) or is_text(x.dtype) or "e8m0" in target.name:
        return NotImplemented
    if x.dtype.kind == "V":  # ml_dtypes converts between few pairs of its types
        x = x.astype(np.float64 if is_real(x.dtype) else np.int64)
    if is_real(target):
        return _to_float(x, target, saturate)
    return x.astype(np.int64).astype(target) if target.kind == "V" else x.astype(target)


@left_open("Cast", "CastLike")
def out_of_range(x: Array, *, to: int | None, opset: int, dtypes: list[DType]) -> Array | None:
    target = _target(to, dtypes)
    if not is_real(x.dtype):
        return None
    if _is_integer(target):
        limits, whole = ml_dtypes.iinfo(target), np.trunc(real(x))
        return ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
    if is_text(target):  # the spec gives no number of digits
        return np.ones(x.shape, bool)
    if "fnuz" in target.name and opset < 24:  # the spec's table changed
        return np.isinf(real(x))
    return np.isnan(real(x)) if "float4" in target.name else None


def spread(parameter: Array, x: Array, axis: int | None, block_size: int | None) -> Array:
    """A scale or zero point, in float64, so that it broadcasts to `x`."""
    parameter, axis = real(parameter), 1 if axis is None else axis
    if block_size and parameter.ndim == x.ndim:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(-1, *[1] * (x.ndim - axis % x.ndim - 1))


def _quantised_type(zero: Array | None, output_dtype: int | None) -> DType:
    if output_dtype:
        return helper.tensor_dtype_to_np_dtype(output_dtype)
    return np.dtype(np.uint8) if zero is None else zero.dtype


@correction("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int | None,
    block_size: int | None,
    saturate: int | None,
    output_dtype: int | None,
) -> Array:
    dtype = _quantised_type(zero, output_dtype)
    steps = real(x) / spread(scale, x, axis, block_size)
    offset = 0.0 if zero is None else spread(zero, x, axis, block_size)
    if is_real(dtype):
        return _to_float(np.asarray(steps + offset), dtype, saturate)
    limits = ml_dtypes.iinfo(dtype)
    return np.clip(np.rint(steps) + offset, limits.min, limits.max).astype(np.int64).astype(dtype)


@left_open("QuantizeLinear")
def not_a_number_of_steps(
    x: Array, scale: Array, *, axis: int | None, block_size: int | None, result: Array
) -> Array | None:
    if is_real(result.dtype):
        return None
    return np.isnan(real(x) / spread(scale, x, axis, block_size))


@correction("DequantizeLinear")
def dequantize_linear(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int | None, block_size: int | None
) -> Array:
    offset = 0.0 if zero is None else spread(zero, x, axis, block_size)
    return (real(x) - offset) * spread(scale, x, axis, block_size)
