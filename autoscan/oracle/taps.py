"""Interpolation: the elements that a position reads, their weights, and the doubt in those."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autoscan.values import Array

_GATHERED = 1 << 20  # elements at a time
_POSITION_ROUNDINGS = 4.0
_STEEPEST_FILTER = 1.5
_CUBIC_ROUNDINGS = 16.0  # the terms of its polynomial are larger than their sum


class Taps(NamedTuple):
    """Along one axis. Each array has a row per position, and a column per element read."""

    elements: Array
    weight: Array
    # How far a correct backend's weight may be. Positive for all that it may read, even with a
    # weight of 0; infinite where rounding decides between different results.
    slack: Array

    def opened(self, rows: Any) -> "Taps":
        if not np.any(rows):
            return self
        return self._replace(slack=np.where(np.asarray(rows)[..., None], np.inf, self.slack))

    def zeroed(self, unread: Any) -> "Taps":
        slack = np.where(unread & np.isfinite(self.slack), 0.0, self.slack)
        return Taps(self.elements, np.where(unread, 0.0, self.weight), slack)

    def clamped(self, length: int) -> "Taps":
        return self._replace(elements=np.clip(self.elements, 0, length - 1))

    def zero_padded(self, length: int) -> "Taps":
        return self.zeroed((self.elements < 0) | (self.elements >= length)).clamped(length)


# Other weights than the true ones. Error bounds come from interpolating with these.
Weigh: TypeAlias = Callable[[Taps], Array] | None


def drift_of(size: Any, unit: float) -> Array:
    """The error of a position that is computed from numbers of this size."""
    return np.asarray(_POSITION_ROUNDINGS * unit * np.abs(size))


def nearest(position: Array, drift: Array, rounding: Callable[[Array], Array]) -> Taps:
    index = rounding(position).astype(np.int64)[..., None]
    taps = Taps(index, np.ones(index.shape), np.zeros(index.shape))
    return taps.opened(rounding(position - drift) != rounding(position + drift))


def filtered(
    position: Array, drift: Array, *, cubic: float | None = None, stretch: float = 1.0
) -> Taps:
    """A linear filter, or a cubic one with this coefficient, `stretch` times as wide as usual."""
    radius = stretch * (1 if cubic is None else 2)
    reach = int(np.ceil(radius))
    index = np.rint(position).astype(np.int64)[..., None] + np.arange(-reach, reach + 1)
    away = np.abs(index - position[..., None])
    t = away / stretch
    drift = np.broadcast_to(drift, position.shape)[..., None]
    if cubic is None:
        weight, slack = np.maximum(1 - t, 0), drift
    else:
        inner = ((cubic + 2) * t - (cubic + 3)) * t * t + 1
        outer = cubic * (((t - 5) * t + 8) * t - 4)
        weight = np.where(t < 1, inner, np.where((t > 1) & (t < 2), outer, 0.0))
        slack = drift * (_STEEPEST_FILTER + _CUBIC_ROUNDINGS / _POSITION_ROUNDINGS / (1 + away))
    taps = Taps(index, weight, np.where(away <= radius + drift, slack, 0.0))
    return taps.opened(drift[..., 0] >= 0.5)


def _weighted(values: Array, weight: Array) -> Array:
    """Without reading what has no weight, which may be NaN. A lone tap keeps the type."""
    if ((weight == 0) | (weight == 1)).all():
        return np.where(weight == 0, np.zeros((), values.dtype), values)
    return np.where(weight == 0, 0.0, values * weight)


def along(x: Array, axis: int, taps: Taps, weigh: Weigh) -> Array:
    """Resample one axis at a vector of positions."""
    weight = weigh(taps) if weigh else taps.weight
    weight = weight.reshape(weight.shape + (1,) * (x.ndim - axis - 1))
    terms = _weighted(np.take(x, taps.elements, axis), weight)
    return terms.sum(axis + 1) if taps.elements.shape[1] > 1 else terms.squeeze(axis + 1)


def at_points(images: Array, axes: Sequence[Taps], weigh: Weigh) -> Array:
    """Sample each of [batch, channels, *extents] at its points: [batch, channels, *points]."""
    rows = max(1, _GATHERED // max(1, images.shape[1] * math.prod(axes[-1].elements.shape[1:])))
    parts = (slice(start, start + rows) for start in range(0, max(1, len(images)), rows))
    return np.concatenate(
        [_sampled(images[p], [Taps(*(a[p] for a in taps)) for taps in axes], weigh) for p in parts]
    )


def _sampled(images: Array, axes: Sequence[Taps], weigh: Weigh) -> Array:
    weights = [weigh(taps) if weigh else taps.weight for taps in axes]
    count, *strides = (math.prod(images.shape[axis:]) for axis in range(2, images.ndim + 1))
    pixels = images.swapaxes(0, 1).reshape(images.shape[1], len(images) * count)
    firsts = count * np.arange(len(images)).reshape(-1, *[1] * (weights[-1].ndim - 1))
    last = firsts + axes[-1].elements
    is_plain = images.dtype == np.float64 and all(np.isfinite(a).all() for a in (images, *weights))
    # The last axis is read at once, and the others tap by tap.
    total = None
    for columns in itertools.product(*(range(taps.elements.shape[-1]) for taps in axes[:-1])):
        index, weight = last, weights[-1]
        for taps, own, stride, column in zip(axes, weights, strides, columns, strict=False):
            index = index + stride * taps.elements[..., column, None]
            weight = weight * own[..., column, None]
        values = pixels.take(index, 1)
        if is_plain and index.shape[-1] > 1:
            part = np.einsum("c...k,...k->c...", values, weight)
        else:
            terms = _weighted(values, weight)
            part = terms.sum(-1) if terms.shape[-1] > 1 else terms[..., 0]
        total = part if total is None else total + part
    return np.asarray(total).swapaxes(0, 1)
