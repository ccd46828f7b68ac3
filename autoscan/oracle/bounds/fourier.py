"""Fourier transforms. Their angles go up to 2πN, and are rounded at that size."""

import math
from dataclasses import replace

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.estimate import Datum, estimates_in
from autoscan.oracle.precision import FLOAT32, magnitude, precision_of

_ANGLE_ROUNDINGS = 2


@rule("DFT", "STFT")
def fourier(call: Call) -> list[Datum]:
    (estimate,) = estimates_in(sampled(call)[0])
    axis = -2
    if call.op_type == "DFT":
        axis = call.named.get("axis", -2) if call.arg(2) is None else call.arg(2).item()
    size = magnitude(estimate.value)
    length = size.shape[axis] * (2 if call.named["onesided"] and size.shape[-1] == 2 else 1)
    # In a narrower type such angles would mean nothing.
    unit = min(call.precision.unit, precision_of(FLOAT32).unit)
    # The terms' errors add up to the signal's norm, which the largest result is no less than.
    norm = size.max(-1, keepdims=True).max(axis, keepdims=True, initial=0.0)
    error = estimate.radius + _ANGLE_ROUNDINGS * 2 * math.pi * length * unit * norm
    return [replace(estimate, error=error, stored_error=None)]
