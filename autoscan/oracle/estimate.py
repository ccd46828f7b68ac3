"""A tensor as the oracle knows it: its true value, and how far a correct backend may be from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from autoscan.oracle.precision import DType, is_real, magnitude, real, widen
from autoscan.values import Array, Value, as_tensor

# Judges a random tensor, given also the run's other outputs by name. Says what is wrong, if any.
Law: TypeAlias = Callable[[Array, Mapping[str, Value]], str | None]


@dataclass(frozen=True)
class Possible:
    """What the masked elements of a tensor may be. The arrays broadcast to it."""

    low: Array | float = -np.inf
    high: Array | float = np.inf
    nan: Array | bool = True
    test: Callable[[Array], Array] | None = None  # given the whole tensor, marks those that fit
    is_complete: bool = False  # all that it admits is right, so that the elements count as compared

    def admits(self, actual: Array) -> Array:
        got = real(actual)
        # The ends are rounded as the elements were.
        low, high = (
            real(real(np.asarray(end)).astype(actual.dtype)) if is_real(actual.dtype) else end
            for end in (self.low, self.high)
        )
        fits = ~((got < np.fmin(low, self.low)) | (got > np.fmax(high, self.high)))
        if self.test:
            fits = fits & self.test(actual)
        return np.where(np.isnan(got), self.nan, fits)


@dataclass(frozen=True)
class Estimate:
    value: Array  # float64 while a node is evaluated, and of `dtype` once it is `rounded`
    dtype: DType
    # Per element, an absolute bound; infinite where the value is open. None if all are exact.
    error: Array | None = None
    # A tighter bound that holds once the tensor is stored in its type, as a graph's output is.
    stored_error: Array | None = None
    signed_zeros: bool = False  # whether the sign of its zeros is determined
    quantised: bool = False  # whether an integer's error counts quantisation steps
    step: Array | None = None  # of a dequantised tensor, for messages
    terms: int = 1  # the length of the sums that made it
    # Of an Add or Sub: its operands' sizes at a second look, and otherwise 0.
    summands: Array | float | None = None
    scattered: bool = False  # whether its elements' errors are independent of each other
    max_gain: float | None = None  # how far its errors may scale it as a whole
    law: Law | None = None
    possible: Possible | None = None  # where the error is infinite
    keys: tuple[int | str, ...] | None = None  # ascending, if it stands for a map

    @property
    def radius(self) -> Array:
        return np.zeros(self.value.shape) if self.error is None else self.error

    def ends(self) -> tuple[Array, Array]:
        """The least and the most that a backend may hold in each element."""
        x = real(self.value)
        if self.error is None:
            return x, x
        unknown, known = np.isinf(self.error), self.possible or Possible()
        low = np.where(unknown, known.low, x - self.error)
        return low, np.where(unknown, known.high, x + self.error)

    def may_be_nan(self) -> Array:
        is_open = np.isinf(self.radius) & (self.possible.nan if self.possible else True)
        return np.asarray(is_open | np.isnan(real(self.value)))

    def rounded(self) -> "Estimate":
        """The value in its own type, with the error grown by as much as that moved it."""
        if self.value.dtype == self.dtype or not is_real(self.dtype):
            return self
        value = self.value.astype(self.dtype)
        if self.error is None:
            return self._with(value=value)
        shift = magnitude(self.value - real(value))
        stored = None if self.stored_error is None else np.asarray(self.stored_error + shift)
        shift += self.error
        return self._with(value=value, error=shift, stored_error=stored)

    def _with(self, **changes: object) -> "Estimate":
        """As `dataclasses.replace`, which takes ten times as long."""
        other = object.__new__(Estimate)
        vars(other).update(vars(self), **changes)
        return other

    def widened(self, more: Array | float) -> "Estimate":
        stored = None if self.stored_error is None else self.stored_error + more
        return replace(self, error=np.asarray(self.radius + more), stored_error=stored)

    def opened(self, mask: Array | bool) -> "Estimate":
        """The same, with any value allowed where `mask` is set."""
        if not np.any(mask):
            return self
        mask = np.broadcast_to(mask, self.value.shape)
        stored = None if self.stored_error is None else np.where(mask, np.inf, self.stored_error)
        return replace(self, error=np.where(mask, np.inf, self.radius), stored_error=stored)


Datum: TypeAlias = Estimate | list[Estimate] | None


def estimates_in(datum: Datum) -> list[Estimate]:
    if datum is None:
        return []
    return datum if isinstance(datum, list) else [datum]


def each(function: Callable[[Estimate], Array], datum: Datum) -> Value:
    if datum is None:
        return None
    return [function(item) for item in datum] if isinstance(datum, list) else function(datum)


def update(function: Callable[[Estimate], Estimate], datum: Datum) -> Datum:
    if datum is None:
        return None
    return [function(item) for item in datum] if isinstance(datum, list) else function(datum)


def exact(value: Value) -> Datum:
    def tensor(item: Array) -> Estimate:
        array = np.asarray(as_tensor(item))
        return Estimate(array, array.dtype, signed_zeros=True)

    if value is None:
        return None
    return [tensor(item) for item in value] if isinstance(value, list) else tensor(value)


def is_exact(datum: Datum) -> bool:
    return all(item.error is None for item in estimates_in(datum))


def wide(datum: Datum) -> Value:
    return each(lambda item: widen(item.value), datum)
