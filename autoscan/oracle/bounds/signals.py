"""Windows and Fourier transforms, whose error is mostly that of their angles."""

import math

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.estimate import Datum, Estimate, estimates_in
from autoscan.oracle.precision import FLOAT32, magnitude, precision_of

_UNIT = precision_of(FLOAT32).unit
_WINDOW_ROUNDINGS = 16  # the function bodies work in float32, with angles up to 4π
_ANGLE_ROUNDINGS = 2  # of an angle up to 2πN


@rule("HannWindow", "HammingWindow", "BlackmanWindow")
def window(call: Call) -> Estimate | list[Datum]:
    if call.inexact:
        return sampled(call)
    true = call.rerun({})[0]  # before its cast
    noise = _WINDOW_ROUNDINGS * _UNIT * magnitude(true).max(initial=1.0)
    if call.is_real:
        return call.estimate(noise + call.rounding(magnitude(true)))
    return call.estimate(np.trunc(true + noise) - np.trunc(true - noise))


@rule("DFT", "STFT")
def fourier(call: Call) -> list[Datum]:
    (estimate,) = estimates_in(sampled(call)[0])
    axis = -2
    if call.op_type == "DFT":
        axis = call.named.get("axis", -2) if call.arg(2) is None else call.arg(2).item()
    size = magnitude(estimate.value)
    length = size.shape[axis] * (2 if call.named["onesided"] and size.shape[-1] == 2 else 1)
    # In a narrower type such angles would mean nothing.
    unit = min(call.precision.unit, _UNIT)
    # The terms' errors add up to the signal's norm, which the largest result is no less than.
    norm = size.max(-1, keepdims=True).max(axis, keepdims=True, initial=0.0)
    return [estimate.widened(_ANGLE_ROUNDINGS * 2 * math.pi * length * unit * norm)]
