"""Quantisation. An integer's error counts steps, and is zero wherever rounding cannot flip it."""

from typing import Any

import numpy as np
from onnx import helper

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.corrections.casts import spread
from autoscan.oracle.corrections.products import requantised
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import FLOAT32, distance, is_real, magnitude, precision_of, real
from autoscan.values import Array

_ROUNDINGS = 4  # to the real number of steps, also by way of the scale's reciprocal


def _spread(call: Call, parameter: Array | None) -> Any:
    if parameter is None:
        return 0.0
    return spread(parameter, call.args[0], call.named.get("axis"), call.named.get("block_size"))


def _flips(call: Call, index: int, low: Array, high: Array) -> Array:
    ends = (call.rerun({index: end})[0] for end in (low, high))
    return np.maximum(*(distance(end, call.results[0]) for end in ends))


@rule("QuantizeLinear")
def quantise(call: Call) -> Estimate:
    x, scale = real(call.args[0]), _spread(call, call.args[1])
    dtypes = [dtype for dtype in call.named["dtypes"][:2] if is_real(dtype)] or [FLOAT32]
    if call.named.get("precision"):
        dtypes.append(helper.tensor_dtype_to_np_dtype(call.named["precision"]))
    coarsest = max(dtypes, key=lambda dtype: precision_of(dtype).unit)
    radius = _ROUNDINGS * precision_of(coarsest).unit * magnitude(x)
    if not call.inexact:  # a quotient that fits its type is not rounded, even at a tie
        fits = [np.asarray(v).astype(coarsest) == v for v in (x, scale, x / scale)]
        radius = np.where(fits[0] & fits[1] & fits[2], 0.0, radius)
    radius = (
        radius
        + call.operands[0].radius
        + np.abs(magnitude(x) * _spread(call, call.error(1)) / scale)
    )
    error = _flips(call, 0, x - radius, x + radius) + _spread(call, call.error(2))
    return call.estimate(np.where(np.isfinite(radius), error, np.inf), quantised=True)


@rule("DequantizeLinear")
def dequantise(call: Call) -> Estimate:
    source, scale = call.operands[0], np.abs(_spread(call, call.args[1]))
    size = magnitude(call.results[0])
    if source.dtype.itemsize > 1:  # converted before the subtraction, both sides are rounded
        size = size + 2 * magnitude(_spread(call, call.arg(2)) * scale)
    steps = source.radius + _spread(call, call.error(2))
    if not source.quantised and source.error is not None:
        steps = np.where(source.error > 0, np.inf, steps)
    unit = max(call.precision.unit, precision_of(call.named["dtypes"][1]).unit)
    error = call.rounding(size, 3 * unit / call.precision.unit) + steps * magnitude(scale)
    if call.error(1) is not None:
        error = error + (size / scale + steps) * _spread(call, call.error(1))
    return call.estimate(error, step=np.broadcast_to(scale, size.shape))


@rule("QLinearConv", "QLinearMatMul")
def requantise(call: Call) -> Estimate | list[Datum]:
    if call.inexact:
        return call.all_open()
    scales = [call.args[index] for index in (1, 4, 6)]
    precision = precision_of(call.named["dtypes"][6])
    if not precision.narrow and all((np.frexp(scale)[0] == 0.5).all() for scale in scales):
        return call.estimate(None, quantised=True)  # powers of two round nothing
    shift = 2 * _ROUNDINGS * precision.unit
    (y,) = call.rerun({}, unrounded=True)
    ends = (requantised(y, np.asarray(scales[2] * (1 + s)), call.args[7]) for s in (-shift, shift))
    error = np.maximum(*(distance(end, call.results[0]) for end in ends))
    return call.estimate(error, quantised=True)


@rule("DynamicQuantizeLinear")
def quantise_dynamically(call: Call) -> list[Datum]:
    x, radius, scale = call.args[0], call.operands[0].radius, call.results[1]
    worst = radius.max(initial=0.0)
    scale_error = 2 * worst / 255 + _ROUNDINGS * precision_of(FLOAT32).unit * scale

    def slack(value: Any, error: Any) -> Array:
        reach = (error + 2 * np.abs(value) * scale_error / scale) / scale
        return np.rint(value / scale + reach) - np.rint(value / scale - reach)

    zero_slack = slack(x.min(initial=0.0), worst)
    return call.plain([slack(x, radius) + zero_slack, scale_error, zero_slack], quantised=True)
