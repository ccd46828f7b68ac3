"""Joins the results of a node whose specification can be read in several ways."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoscan.oracle.estimate import Estimate, Possible
from autoscan.oracle.precision import distance, real
from autoscan.values import Array


def any_of(readings: Sequence[Estimate]) -> Estimate:
    """The first, masked where another differs. A backend must keep to one of them throughout."""
    first, *others = readings
    differs = np.any([distance(other.value, first.value) > 0 for other in others], 0)
    radius = np.where(differs, np.inf, np.max([each.radius for each in readings], 0))
    if not radius.any():
        return first
    stored = [each.rounded() for each in readings]
    lows, highs = zip(*(each.ends() for each in stored), strict=True)
    possible = Possible(
        functools.reduce(np.fmin, lows),
        functools.reduce(np.fmax, highs),
        np.any([_fits(each, np.full(radius.shape, np.nan)) for each in stored], 0)
        if first.value.dtype.kind == "f"
        else False,
        functools.partial(_fits_one, stored),
        all(map(_is_decided, stored)),
    )
    return replace(first, error=radius, stored_error=None, possible=possible)


def _is_decided(reading: Estimate) -> bool:
    is_complete = bool(reading.possible and reading.possible.is_complete)
    return is_complete or bool(np.isfinite(reading.radius).all())


def _fits_one(readings: Sequence[Estimate], actual: Array) -> Array:
    return max((_fits(reading, actual) for reading in readings), key=np.count_nonzero)


def _fits(reading: Estimate, actual: Array) -> Array:
    is_masked = np.isinf(reading.radius)
    is_close = distance(real(actual), real(reading.value)) <= reading.radius
    return np.where(is_masked, (reading.possible or Possible()).admits(actual), is_close)
