"""Facts about number types, and conversion to and from the reference's float64."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from autoscan.values import BFLOAT16, Array, is_float

DType: TypeAlias = np.dtype[Any]

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
_WIDENED = frozenset({np.dtype(np.float16), BFLOAT16, FLOAT32})


@dataclass(frozen=True)
class Precision:
    unit: float  # the largest relative error of one rounding
    underflow: float  # the largest absolute error of one rounding near zero
    largest: float

    @property
    def narrow(self) -> bool:
        return self.unit > 1e-5


@functools.cache
def precision_of(dtype: DType, flush_to_zero: bool = False) -> Precision:
    info = ml_dtypes.finfo(dtype)
    # In float64 the reference rounds as much as the backend does.
    unit = float(info.eps) * (1.0 if dtype == FLOAT64 else 0.5)
    # Devices may flush subnormals to zero, except in types where those are everyday numbers.
    flushes = float(info.smallest_normal) < 1e-30 or (flush_to_zero and dtype.itemsize > 1)
    underflow = info.smallest_normal if flushes else info.smallest_subnormal
    return Precision(unit, float(underflow), float(info.max))


@functools.cache
def is_real(dtype: DType) -> bool:
    """`is_float`, remembered, because a dtype's name is slow to make."""
    return is_float(dtype)


def is_text(dtype: DType) -> bool:
    return dtype.kind in "OUS"


def wide_type(dtype: DType) -> DType:
    return FLOAT64 if dtype in _WIDENED else dtype


def widen(array: Array) -> Array:
    return array.astype(FLOAT64) if array.dtype in _WIDENED else array


def real(array: Array) -> Array:
    return np.asarray(array, FLOAT64)


def any_set(flags: Array) -> bool:
    """As `flags.any()`, which takes three times as long on a small array."""
    return bool(np.count_nonzero(flags))


def all_set(flags: Array) -> bool:
    return bool(np.count_nonzero(flags) == flags.size)


def magnitude(array: Array) -> Array:
    """Absolute values, with 0 for NaN and infinity, which no rounding changes."""
    size = np.asarray(np.abs(real(array)))
    if not all_set(finite := np.isfinite(size)):
        size[~finite] = 0.0
    return size


def hidden_digits(array: Array) -> Array:
    """How far a number may be from the stored one, if a backend keeps it in a wider type."""
    precision = precision_of(array.dtype)
    error = precision.unit * magnitude(array)
    if not precision.narrow:
        return error
    return np.where(np.isinf(array), np.inf, error + precision.underflow / 2)


def distance(a: Array, b: Array) -> Array:
    """`|a - b|`; 0 between equal infinities and between NaNs, and infinite from one to a number."""
    a, b = real(a), real(b)
    gap = np.asarray(np.abs(a - b))
    if any_set(np.isnan(gap)):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        gap = np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))
    return gap
