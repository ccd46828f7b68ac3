"""The rounding error of a sum, in any order and in the tensor's own type.

Adding term by term is the worst order. Step k then errs by a fraction of an ulp of the partial sum,
and these errors add like a random walk. With S the sum, Q the sum of the squared terms, b a bias
and u the unit roundoff:

    bound = u √n √((3 √Q)² + (1.8 |S| + 3.1 |b|)²)

A rounding has a deviation of about u/2, and 6.2 deviations leave a chance of under 1e-9: hence 3.1
for a bias, which is part of every partial sum. Partial sums that climb to S have a mean square of
S²/3: hence 1.8. They also stray and come back. How far is random too, so that error has an
exponential tail, and needs about 17 deviations: hence 3.
"""

import math
from typing import Any

import numpy as np

from autoscan.oracle.precision import Precision, magnitude
from autoscan.values import Array

DEVIATIONS = 6.2
_WANDERING = 3.0  # times unit × √n × the terms' norm: partial sums that stray and come back
_CLIMBING = 1.8  # times unit × √n × the sum: partial sums on their way to it
_STANDING = 3.1  # times unit × √n × a first term that is part of every partial sum
# Like terms round the same way at every step. An accumulator that loses more has saturated.
MOST_LOST = 0.25
_CHANCE_DRIFT = 4.0  # a sum beyond this many norms of its terms has terms of like sign


def from_moments(
    precision: Precision,
    count: Any,
    total: Array,
    norm: Array,
    *,
    start: Any = 0.0,
    one_sign: bool = False,
    drifts: bool = True,
) -> Array:
    """For sums whose terms are not at hand: from `|Σ t|`, `√Σ t²` and the size of a first term.

    With `drifts`, terms of like sign may all round one way.
    """
    unit, root = precision.unit, np.sqrt(count + 1)
    error = np.square(_CLIMBING * total + _STANDING * start)
    error += np.square(_WANDERING * norm)
    error = np.sqrt(error) * (unit * root)
    if precision.largest > 1e300:  # its squares leave float64's range
        error = unit * root * (_CLIMBING * total + _STANDING * start + _WANDERING * norm)
    drift = total if one_sign or not drifts else np.where(total > _CHANCE_DRIFT * norm, total, 0.0)
    if drifts and drift.any():
        lost = np.minimum(count * unit * (drift / 2 + start), MOST_LOST * (drift + start))
        error = error + np.minimum(lost, drift)
    reach = root * norm  # no less than Σ |t|
    error = error + np.minimum(reach, count * precision.underflow)
    if not np.max(reach, initial=0.0) + np.max(start, initial=0.0) < precision.largest:
        peak = total + start + (0.0 if one_sign else np.minimum(reach, _CHANCE_DRIFT * norm))
        error = np.where(peak + error > precision.largest, np.inf, error)
    return error


def from_terms(precision: Precision, terms: Array, axes: tuple[int, ...]) -> Array:
    """The error of `terms.sum(axes, keepdims=True)`."""
    shape = [1 if axis in axes else size for axis, size in enumerate(terms.shape)]
    count = math.prod(terms.shape[axis] for axis in axes)
    if count < 2 or not terms.size:
        return np.zeros(shape)
    rows = np.moveaxis(terms, axes, range(-len(axes), 0)).reshape(-1, count)
    if not np.isfinite(rows.sum()):
        rows = np.where(np.isfinite(rows), rows, 0.0)
    unit, partial = precision.unit, np.abs(rows.cumsum(1))
    peak = partial.max(1)
    # The next power of two, which fixes the ulp, with room for the error so far.
    steps = np.ldexp(unit, np.frexp(partial * (1 + 8 * unit))[1]) * (partial > 0)
    norm = norm_of(rows)
    error = np.hypot(
        DEVIATIONS / math.sqrt(12) * norm_of(steps), _WANDERING * unit * math.sqrt(count) * norm
    )
    if count > 16:
        error += np.minimum(_bias(rows, steps, peak), MOST_LOST * peak)
    error += np.minimum(peak, precision.underflow)
    # In another order, terms of one sign may meet first.
    if not math.sqrt(count) * norm.max() < precision.largest:
        reach = (np.abs(rows).sum(1) + partial[:, -1]) / 2
        peak = np.minimum(reach, peak + _CHANCE_DRIFT * norm)
        error[peak + error > precision.largest] = np.inf
    return error.reshape(shape)


def norm_of(rows: Array) -> Array:
    """Each row's Euclidean norm, also where its square is out of range."""
    norm = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    extreme = ~((norm > 1e-140) & (norm < 1e140))
    if extreme.any():
        norm[extreme] = np.hypot.reduce(magnitude(rows[extreme]), axis=1)
    return norm


def _bias(rows: Array, steps: Array, peak: Array) -> Array:
    """What the terms lose together on the accumulator's grid, beyond what chance explains."""
    ulp, count = np.maximum(steps.max(1, keepdims=True), 1e-300), rows.shape[1]
    losses = []
    for grid in (ulp, ulp / 2):  # a finer grid loses no more than the second
        scaled = rows / grid
        lost = np.abs((np.rint(scaled) - scaled).sum(1)) - math.sqrt(count / 12)
        losses.append(np.maximum(lost, 0.0) * grid[:, 0])
    # The coarsest grid holds for the last steps only, or longer if a large term comes earlier.
    share = (steps == ulp).mean(1) + 2 * np.abs(rows).max(1) / np.maximum(peak, 1e-300)
    return losses[1] + np.minimum(share, 1.0) * np.maximum(losses[0] - losses[1], 0.0)
