"""Operators whose function bodies compute a part in float32, whatever the result's type."""

from dataclasses import replace

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.estimate import Datum, Estimate, estimates_in
from autoscan.oracle.precision import FLOAT32, FLOAT64, distance, magnitude, precision_of

_UNIT = precision_of(FLOAT32).unit
_WINDOW_ROUNDINGS = 16  # the angle goes up to 4π
_SCALE_ROUNDINGS = 6  # two square roots and a division, and the result is squared


@rule("HannWindow", "HammingWindow", "BlackmanWindow")
def window(call: Call) -> Estimate | list[Datum]:
    if call.inexact:
        return sampled(call)
    true = call.rerun({})[0]  # before its cast
    noise = _WINDOW_ROUNDINGS * _UNIT * magnitude(true).max(initial=1.0)
    if call.is_real:
        return call.estimate(noise + call.rounding(magnitude(true)))
    return call.estimate(np.trunc(true + noise) - np.trunc(true - noise))


@rule("Attention")
def attention(call: Call) -> list[Datum]:
    outputs = sampled(call)
    if call.dtypes[0] != FLOAT64:
        return outputs
    rescaled = call.rerun({0: call.args[0] * (1 + _SCALE_ROUNDINGS * _UNIT)})
    return [
        replace(
            estimate, error=estimate.radius + distance(moved, estimate.value), stored_error=None
        )
        for output, moved in zip(outputs, rescaled, strict=True)
        for estimate in estimates_in(output)
    ]
