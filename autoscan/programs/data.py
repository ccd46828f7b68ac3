"""Tensor data. Hypothesis draws the structure; numpy fills the tensors from a seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from autoscan.values import Array, is_float

# plain: Gaussian, or small integers. edges: ties, one sign, or a wide range of sizes.
# special: NaN, infinities and signed zeros, or an integer type's extremes.
Fill: TypeAlias = Literal["plain", "edges", "special", "zeros", "ones"]
Shape: TypeAlias = tuple[int, ...]

LARGE_ELEMENTS = 100_000
_TIES = np.array([0, 1, -1, 2, -2, 0.5, -0.5, 1.5, -1.5, 2.5, 3])
# Where a kernel goes wrong that computes on halves of an int64, or on float32 or float64.
_NARROWER_LIMITS = tuple(sign * (2**bits + 1) for bits in (24, 31, 32, 53) for sign in (1, -1))
_SPECIALS = (
    (np.nan,),
    (np.inf, -np.inf),
    (-np.inf,),
    (0.0, -0.0),
    (np.nan, np.inf, -np.inf, 0.0, -0.0),
)


@dataclass(frozen=True, kw_only=True)
class Values:
    """The values that a tensor may hold. `low` and `high` are inclusive."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    # Whether NaN, infinities, -0 and integer extremes may appear, as far as the range allows.
    special: bool = True
    # Gaussian data with this mean and deviation, in every data set.
    mean: float = 0.0
    deviation: float | None = None
    # One fill for every data set, in place of their usual succession.
    fill: Fill | None = None
    # For values that depend on each other, such as unique indices. The result is cast.
    sampler: Callable[[np.random.Generator, Shape], Any] | None = None

    def without_special(self, dtype: np.dtype[Any]) -> "Values":
        """For a place that waives NaN, infinities and -0. Integer extremes stay."""
        return replace(self, special=False) if is_float(dtype) else self


def generate(
    values: Values, shape: Shape, dtype: np.dtype[Any], fill: Fill, rng: np.random.Generator
) -> Array:
    if values.sampler:
        return np.asarray(values.sampler(rng, shape)).astype(dtype).reshape(shape)
    fill = values.fill or ("plain" if values.deviation is not None else fill)
    if fill == "special" and not values.special:
        fill = "edges"
    size = math.prod(shape)
    if dtype.kind == "b":
        share = {"zeros": 0, "ones": 1, "plain": 0.5}.get(fill, rng.choice([0, 0.1, 0.9, 1]))
        return (rng.random(size) < (1 if values.nonzero else share)).reshape(shape)
    if dtype.kind in "OU":
        return rng.choice(["a", "b", "", "ab", "A"], size).astype(object).reshape(shape)
    make = _floats if is_float(dtype) else _integers
    data, specials = make(values, size, dtype, fill, rng)
    data = data.reshape(shape)
    if fill == "special" and size and specials:
        _sprinkle(data, np.array(specials, dtype), rng)
    if values.nonzero:
        data[data == 0] = min(1, values.high) if values.high > 0 else max(-1, values.low)
    return data


def _floats(
    values: Values, size: int, dtype: np.dtype[Any], fill: Fill, rng: np.random.Generator
) -> tuple[Array, list[float]]:
    low, high = values.low, values.high
    # Drawn before the elements, so that they stay the same while the shape shrinks.
    style, drawn = rng.integers(5), _SPECIALS[rng.integers(len(_SPECIALS))]
    data: Array = rng.standard_normal(size, np.float64 if dtype == np.float64 else np.float32)
    if fill in ("zeros", "ones"):
        data[:] = fill == "ones"
    elif values.deviation is not None:
        data *= values.deviation
        data += values.mean
    elif fill == "edges" and style < 2:
        data = rng.choice(_TIES[: rng.integers(2, len(_TIES) + 1)], size)
    elif math.isfinite(high - low):
        data = rng.uniform(low, high, size)
    else:
        if fill == "edges" and style == 2:
            data = np.abs(data) * rng.choice([-1, 1])
        elif fill == "edges":
            data = data * 10 ** rng.uniform(-3, 1.5 if dtype.itemsize < 4 else 2.2, size)
        if math.isfinite(low) or math.isfinite(high):
            data = low + np.abs(data) if math.isfinite(low) else high - np.abs(data)
    if math.isfinite(low) or math.isfinite(high):
        data = np.clip(data, low, high)
    specials = [value for value in drawn if math.isnan(value) or low <= value <= high]
    return data.astype(dtype, copy=False), specials


def _integers(
    values: Values, size: int, dtype: np.dtype[Any], fill: Fill, rng: np.random.Generator
) -> tuple[Array, list[Any]]:
    limits = ml_dtypes.iinfo(dtype)
    least, most = int(limits.min), int(limits.max)
    low, high = math.ceil(max(values.low, least)), math.floor(min(values.high, most))
    if fill in ("zeros", "ones"):
        data = np.full(size, min(max(int(fill == "ones"), low), high))
    elif values.deviation is not None:
        data = np.clip(np.rint(rng.normal(values.mean, values.deviation, size)), low, high)
    else:
        reach = 9 if fill != "edges" else int(rng.choice([1, 2, 100]))
        if fill == "plain" and math.isfinite(values.high - values.low):
            reach = min(high - low, 2**31)
        centre = min(max(0, low), high)
        data = rng.integers(
            max(low, centre - reach), min(high, centre + reach), size, endpoint=True
        )
    specials = [low, high, min(low + 1, high), max(high - 1, low)]
    inner = [number for number in _NARROWER_LIMITS if low < number < high]
    if fill == "special" and dtype.itemsize == 8 and inner and rng.random() < 0.5:
        specials = inner
    return data.astype(dtype), specials


def _sprinkle(data: Array, specials: Array, rng: np.random.Generator) -> None:
    """A few special elements, so that most results stay ordinary; at times a whole slice."""
    count = rng.integers(1, min(data.size, 6), endpoint=True)
    data.reshape(-1)[rng.integers(data.size, size=count)] = rng.choice(specials, count)
    if data.ndim and rng.random() < 0.5:
        line: list[Any] = [rng.integers(extent) for extent in data.shape]
        for axis in rng.choice([*range(data.ndim), -1], rng.integers(1, 3)):
            line[axis] = slice(None)
        data[tuple(line)] = rng.choice(specials)
