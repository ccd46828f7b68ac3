"""What `allow` in places.toml adds to the bounds."""

import math
from collections.abc import Collection
from dataclasses import replace

import ml_dtypes
import numpy as np

from autoscan.oracle.bounds.call import Call
from autoscan.oracle.bounds.products import norm_of_terms, varies, without_bias
from autoscan.oracle.estimate import Datum, Estimate, update
from autoscan.oracle.precision import FLOAT32, is_real, magnitude
from autoscan.values import Array

_TF32_UNIT = 2.0**-10  # of a factor that is cut off, not rounded, to 10 bits
_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"})
_WITH_PRODUCTS = frozenset({"Attention", "RNN", "GRU", "LSTM"})
# How far Winograd's transforms magnify a rounding: F(6×6, 3×3) in float32, and F(4×4, 3×3) in the
# narrow types, where larger tiles leave no digit. An FFT's do far less.
_GROWTH, _NARROW_GROWTH = 1024.0, 128.0
_GAIN_ROUNDINGS = 8.0
_RELAXED_LOG = 2.0**-21  # its absolute error from 0.5 to 2, in OpenCL, Vulkan, Metal and CUDA


def as_read(op_type: str, operands: list[Datum], allow: Collection[str]) -> list[Datum]:
    """The operands, with the error that the device adds in reading them."""
    if "flush_to_zero" in allow:
        operands = [update(_flushed, operand) for operand in operands]
    if "tf32" in allow and op_type in _WITH_PRODUCTS:
        operands = [update(_cut_off, operand) for operand in operands]
    return operands


def as_computed(call: Call, outputs: list[Datum]) -> list[Datum]:
    first = outputs[0] if outputs else None
    if isinstance(first, Estimate) and is_real(first.dtype) and first.value.size:
        if "tf32" in call.allow and call.op_type in _PRODUCTS and first.dtype == FLOAT32:
            first = replace(first.widened(_tf32_error(call)), scattered=False)
        if "fast_convolution" in call.allow and call.op_type in ("Conv", "ConvTranspose"):
            first = _transformed(call, first)
        if "fast_math" in call.allow and call.op_type == "Log" and first.dtype == FLOAT32:
            first = first.widened(_RELAXED_LOG * (np.abs(first.value) <= math.log(2)))
        outputs = [first, *outputs[1:]]
    if "flush_to_zero" in call.allow:
        outputs = [update(_flushed, output) for output in outputs]
    return outputs


def _flushed(estimate: Estimate) -> Estimate:
    if not is_real(estimate.dtype) or estimate.dtype.itemsize < 2:
        return estimate
    size, error = np.abs(estimate.value.astype(np.float64)), estimate.radius
    may_flush = (size > error) & (size - error < ml_dtypes.finfo(estimate.dtype).smallest_normal)
    return estimate.widened(np.where(may_flush, size - error, 0.0)) if may_flush.any() else estimate


def _cut_off(estimate: Estimate) -> Estimate:
    if estimate.dtype != FLOAT32:
        return estimate
    return estimate.widened(_TF32_UNIT * magnitude(estimate.value))


def _tf32_error(call: Call) -> Array | float:
    """Each term shrinks by up to a unit for each factor: in part all alike, in part at random."""
    factors = call.args if call.op_type == "Einsum" else call.args[:2]
    if len(factors) < 2:
        return 0.0

    def linear(*arrays: Array) -> Array:
        return magnitude(without_bias(call, *arrays))

    norm = norm_of_terms(linear, [magnitude(factor) for factor in factors])
    norm = norm * math.sqrt(abs(call.named.get("alpha", 1.0)))
    likely = linear(*factors) + 2 * norm
    return np.asarray(
        len(factors) * _TF32_UNIT * np.minimum(likely, linear(*map(magnitude, factors)))
    )


def _transformed(call: Call, estimate: Estimate) -> Estimate:
    """A transform mixes a channel's pixels, so its largest one sets the error of all results."""
    x, w, group = call.args[0], call.args[1], call.named["group"]
    if not x.size or not w.size:
        return estimate
    peaks = np.abs(x).reshape(len(x), group, -1, math.prod(x.shape[2:])).max(-1)
    filters = np.hypot.reduce(w.reshape(group, len(w) // group, w.shape[1], -1), -1, initial=0.0)
    if call.op_type == "ConvTranspose":
        filters = filters.swapaxes(1, 2)
    spread = np.hypot.reduce(peaks[:, :, None] * filters, -1, initial=0.0)
    spread = spread.reshape(len(x), -1, *[1] * (x.ndim - 2))
    channels, unit = peaks.shape[-1], call.precision.unit
    growth = _NARROW_GROWTH if call.precision.narrow else _GROWTH
    error = growth * unit * math.sqrt(1 + channels / 32) * spread
    # A NaN or an infinity spreads as well, and the transformed numbers may overflow.
    error = np.where(growth * spread < call.precision.largest, error, np.inf)
    # Where that is percents of the result, rounding still does not scale all elements alike.
    is_plain = not call.inexact and varies(x) and call.precision.narrow
    gain = _GAIN_ROUNDINGS * unit if is_plain else None
    return replace(estimate.widened(error), scattered=False, max_gain=gain)
