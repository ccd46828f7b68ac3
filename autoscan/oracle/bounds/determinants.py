"""Det: what shaking its operand does not show."""

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import magnitude
from autoscan.values import Array

_ROUNDINGS = 4.0


@rule("Det")
def elimination_fills_zeros(call: Call) -> list[Datum]:
    """A small element gets multiples of its row's or column's largest, and is rounded like them."""
    estimate, x = sampled(call)[0], call.args[0]
    if not isinstance(estimate, Estimate) or not x.size:
        return [estimate]
    x = np.where(np.isfinite(x), x, 0.0)
    size, unit = magnitude(x), call.precision.unit
    filled = np.maximum(size.max(-1, keepdims=True), size.max(-2, keepdims=True))
    moves = _cofactors(x, unit) * filled
    error = _ROUNDINGS * unit * np.hypot.reduce(moves, axis=-1).max(-1)
    return [estimate.widened(np.where(error > estimate.radius, error - estimate.radius, 0.0))]


def _cofactors(x: Array, unit: float) -> Array:
    """Their sizes, in a matrix that rounding has left with no singular value of zero."""
    left, singular, right = np.linalg.svd(x)
    singular = np.maximum(singular, unit * singular[..., :1])
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1.0, singular[..., None, :]).prod(-1)
    return magnitude((left * others[..., None, :]) @ right)
