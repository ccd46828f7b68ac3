"""The second look at a sum: its own terms, added in each of the orders that kernels use.

The first bound takes the terms to be unlike and in no order. Sorted, periodic or repeated data
breaks that, and costs too much to rule out for every element that is right anyway.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from autoscan.oracle.bounds.summation import DEVIATIONS, MOST_LOST, norm_of
from autoscan.oracle.precision import Precision
from autoscan.values import Array

_LANES = (2, 4, 8, 16)  # of vector registers. With more, a lane's sum is too short to matter.
_MOST_TERMS = 1 << 19  # that are looked at one by one: a fraction of a second
_BLOCK, _MOST_BLOCKS = 64, 32  # a larger node has its partial sums taken at the ends of blocks
_BINADES = 8  # below those, a partial sum's ulp is too small to count
_DRIFT_MARGIN = 1.25  # an accumulator that has drifted changes its ulp at another step


def in_usual_orders(
    precision: Precision, factors: Sequence[Array], start: Array | float = 0.0, taps: int = 1
) -> tuple[Array, bool]:
    """The error of `start + (a * b).sum(-1)`, and whether any terms round the same way.

    The factors broadcast. `taps` is the number of terms per channel in a convolution.
    """
    a, b = (np.where(np.isfinite(f), f, 0.0) if not np.isfinite(f).all() else f for f in factors)
    *shape, count = np.broadcast_shapes(a.shape, b.shape, (1, 1))
    start = np.broadcast_to(np.where(np.isfinite(start), start, 0.0), shape)
    size, room = math.prod(shape), max(1, _MOST_TERMS // count)
    chosen = np.arange(size) if size <= room else np.random.default_rng(0).choice(size, room)
    at = np.unravel_index(chosen, shape)
    terms = np.broadcast_to(a, (*shape, count))[at] * np.broadcast_to(b, (*shape, count))[at]
    scatter, drift = _by_terms(precision, terms, start[at], taps)
    error, drifts = scatter + drift, bool((drift > scatter).any())
    if size <= room:
        return error.reshape(shape), drifts
    # A wide type can afford the worst case. For a narrow one, the sample says how much of it.
    worst = _by_blocks(a, b, start) * precision.unit
    shares = np.divide(error, worst[at], out=np.zeros(room), where=worst[at] > 0)
    share = shares[np.isfinite(shares)].max(initial=0.0 if precision.narrow else 1.0)
    error = share * worst
    if np.isinf(shares).any():
        error = np.where(worst >= worst[at][np.isinf(shares)].min() / 2, np.inf, error)
    return error, drifts


def _orders(count: int, taps: int) -> Iterator[Array]:
    forward = np.arange(count)
    yield from (forward, forward[::-1])
    # Each lane takes every nth term. A convolution with its channels last does much the same.
    for lanes in {n for n in _LANES if n * n <= count} | ({taps} - {1, count}):
        yield np.argsort(forward % lanes, kind="stable")


def _by_terms(precision: Precision, terms: Array, start: Array, taps: int) -> tuple[Array, Array]:
    """Each row's error in its worst order: what is left to chance, and what is systematic."""
    orders = list(_orders(terms.shape[1], taps))
    walks = [(order, np.zeros(len(terms))) for order in orders]
    walks += [(order, start) for order in orders[:2] if start.any()]
    repeats = _repeats(terms)
    errors = np.array([_walked(precision, terms[:, o], first, repeats) for o, first in walks])
    scatter, drift = errors[errors.sum(1).argmax(0), :, np.arange(len(terms))].T
    # The products are rounded too, and like ones alike.
    return scatter + precision.unit * (np.abs(terms).sum(1) + np.abs(start)), drift


def _repeats(terms: Array) -> Array:
    """For each row, how many terms are as large as a typical one that is not 0."""
    sizes, index = np.sort(np.abs(terms), 1), np.arange(terms.shape[1])
    is_first = np.diff(sizes, axis=1, prepend=-1.0) > 0
    before = index - np.maximum.accumulate(is_first * index, 1)
    return np.asarray(((2 * before + 1) * (sizes > 0)).sum(1) / np.maximum((sizes > 0).sum(1), 1))


def _walked(precision: Precision, terms: Array, start: Array, repeats: Array) -> tuple[Array, ...]:
    partial = np.abs(terms.cumsum(1) + start[:, None])
    peak, exponents = partial.max(1), np.frexp(partial * (1 + 8 * precision.unit))[1]
    ulps = np.maximum(np.ldexp(precision.unit, exponents) * (partial > 0), precision.underflow)
    most = np.minimum(np.abs(terms), ulps / 2)
    scatter = DEVIATIONS * norm_of(np.minimum(most, ulps / math.sqrt(12)))
    # Equal terms round alike even if a backend has scaled them, as by folding a normalisation.
    drift = np.maximum(scatter * (np.sqrt(repeats) - 1), _drift(terms, ulps, most))
    scatter = np.minimum(scatter, most.sum(1))
    drift = np.minimum(drift, np.minimum(_DRIFT_MARGIN * most.sum(1) - scatter, MOST_LOST * peak))
    return np.where(peak + scatter + drift > precision.largest, np.inf, scatter), drift


def _drift(terms: Array, ulps: Array, most: Array) -> Array:
    """What the terms lose together while the accumulator keeps its ulp, beyond chance."""
    binades = np.minimum(np.log2(ulps.max(1, keepdims=True) / ulps), _BINADES - 1).astype(int)
    groups = (np.arange(len(terms))[:, None] * _BINADES + binades).reshape(-1)
    unit = ulps.max(1, keepdims=True)  # it keeps the squares in range

    def total(values: Array) -> Array:
        return np.bincount(groups, values.reshape(-1), len(terms) * _BINADES).reshape(-1, _BINADES)

    steps = np.abs(terms) / ulps
    steps -= np.rint(steps)
    weights = np.copysign(most, terms) / unit
    lost = np.abs(total(steps * np.copysign(ulps, terms) / unit))
    # Terms that lie close together on the grid would lose more if they were scaled a little.
    angles = (2 * np.pi * steps).astype(np.float32)
    clustered = np.hypot(total(weights * np.cos(angles)), total(weights * np.sin(angles)))
    excess = np.maximum(_DRIFT_MARGIN * lost, clustered) - np.sqrt(total(np.square(weights)))
    return np.asarray(np.maximum(excess, 0.0).sum(1) * unit[:, 0])


def _by_blocks(a: Array, b: Array, start: Array) -> Array:
    """No less than the sum of the partial sums' sizes, forwards or backwards."""

    def dot(x: Array, y: Array) -> Array:
        return np.asarray(np.einsum("...k,...k->...", x, y, optimize=True))

    count = max(a.shape[-1], b.shape[-1])
    width = max(_BLOCK, -(-count // _MOST_BLOCKS))
    whole, done = dot(a, b), np.zeros(start.shape)
    total = count * np.abs(start) + width * dot(np.abs(a), np.abs(b)) / 2
    for first in range(0, count, width):
        part = np.s_[..., first : first + width]
        block = whole if width >= count else dot(a[part], b[part])
        middle = done + block / 2
        total += min(width, count - first) * np.maximum(np.abs(middle), np.abs(whole - middle))
        done += block
    return np.asarray(total)
