"""Interpolation: the error of the weights, from that of the positions, and of the weighted sum."""

import math

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import FLOAT32, is_text, magnitude, precision_of, real
from autoscan.oracle.taps import Taps, Weigh
from autoscan.values import Array

_ROUNDINGS_PER_AXIS = 3
# The operands in which the result is linear. The others give positions.
_LINEAR_IN = {"DeformConv": (0, 1, 3, 4)}


@rule("Resize", "Upsample", "GridSample", "RoiAlign", "DeformConv")
def interpolated(call: Call) -> Estimate | list[Datum]:
    linear = [i for i in _LINEAR_IN.get(call.op_type, (0,)) if call.arg(i) is not None]
    if not call.kernel.corrections or not set(call.inexact) <= set(linear):
        return sampled(call)
    x = call.args[0]
    kept: list[Taps] = []
    if call.named.get("mode") == "nearest" or is_text(x.dtype):
        doubt = call.rerun({0: np.ones(x.shape)}, weigh=lambda taps: 1 + taps.slack)[0]
        carried = 0.0
        if call.inexact:
            carried = call.rerun({0: call.error(0)}, weigh=lambda taps: taps.weight)[0]
        return call.estimate(np.where(np.isfinite(doubt), carried, np.inf))
    # Integers are mixed as floats.
    unit = (call.precision if call.is_real else precision_of(FLOAT32)).unit
    sizes = {i: magnitude(call.args[i]) for i in linear}

    def mix(operands: dict[int, Array], weigh: Weigh) -> Array:
        return np.asarray(call.rerun(sizes | operands, weigh=weigh, kept=kept)[0])

    def largest(taps: Taps) -> Array:
        # a + t * (b - a) rounds by the size of a, however small its weight is.
        return np.asarray(np.abs(taps.weight) + taps.slack + unit * (taps.slack > 0))

    most = mix({i: sizes[i] + call.operands[i].radius for i in linear}, largest)
    count = _ROUNDINGS_PER_AXIS * min(x.ndim, 3) + 2 * math.sqrt(_terms(call))
    error = most - mix({}, lambda taps: np.abs(taps.weight)) + count * unit * most
    if not call.is_real:
        # Nothing says how the result is rounded, or what becomes of one that is out of range.
        true, limits = call.rerun({0: real(x)})[0], np.iinfo(x.dtype)
        fits = (true - error > limits.min - 0.5) & (true + error < limits.max + 0.5)
        return call.estimate(np.where(fits, np.floor(error) + 1, np.inf))
    error = error + count * np.minimum(most, call.precision.underflow)
    if all(np.isfinite(call.args[i]).all() for i in linear):
        return call.estimate(error)
    # Infinity times a weight of 0 is NaN or nothing, and so is infinity less itself. Only a NaN
    # that has weight for sure must show.
    ones = {i: np.ones(sizes[i].shape) * (i != 3) for i in linear}
    touched = mix(ones | {0: real(~np.isfinite(x))}, largest) > 0
    shows = mix(ones | {0: real(np.isnan(x))}, lambda t: real(np.abs(t.weight) > t.slack)) > 0
    shows &= np.isfinite(error) & (call.named.get("mode") != "max")
    return call.estimate(
        np.where((touched | ~np.isfinite(call.results[0])) & ~shows, np.inf, error)
    )


def _terms(call: Call) -> float:
    """How many samples are added up for one result, at most."""
    if call.op_type == "DeformConv":
        return math.prod(call.args[1].shape[1:])
    if call.op_type == "RoiAlign":
        bins = call.named["output_height"] * call.named["output_width"]
        return float(call.named["sampling_ratio"] ** 2 or math.prod(call.args[0].shape[2:]) / bins)
    return 1


@rule("MaxRoiPool")
def largest_of_region(call: Call) -> Estimate | list[Datum]:
    if call.inexact == [0]:
        return call.estimate(call.rerun({0: call.error(0)})[0])
    return call.all_open() if call.inexact else call.plain()
