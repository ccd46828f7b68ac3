"""Compares the elements of two tensors of one type and shape."""

from dataclasses import dataclass

import numpy as np

from autoscan.oracle.precision import all_set, any_set, distance, is_real, is_text, magnitude, real
from autoscan.oracle.results import Difference, Expected, Tolerance
from autoscan.values import Array

_CHUNK = 1 << 18  # elements at a time, so that large tensors need no float64 copy
# Independent errors use about a seventh of their bound on average. Their squared shares add up to
# less than `_SLACK + count * _MEAN_SHARE**2` with the same certainty as one stays in its bound.
_MEAN_SHARE = 0.3
_SLACK = 1.2
_FEWEST_FOR_A_GAIN, _DEVIATIONS = 16, 6.2


@dataclass
class Tally:
    difference: Difference | None = None
    compared: int = 0
    masked: int = 0
    worst_error: float = 0.0
    worst_share: float = 0.0
    squared_shares: float = 0.0
    nonzero: bool = False  # some compared element isn't zero
    telling: bool = False  # some compared element would not pass as zero
    numbers: bool = False  # some compared element isn't NaN
    ordinary: bool = False  # some wrong element is not a special value

    @property
    def zeros_would_pass(self) -> bool:
        return self.nonzero and not self.telling


class ElementCheck:
    def __init__(
        self, name: str, expected: Expected, tolerance: Tolerance | None, special_values: bool
    ) -> None:
        self._name = name
        self._expected = expected
        self._is_real = is_real(expected.value.dtype)
        self._tolerance = tolerance if self._is_real or expected.quantised else None
        self._special_values = special_values
        self._value = expected.value.reshape(-1)
        self._bound = expected.bound.reshape(-1)
        self._mask = expected.mask.reshape(-1)

    def __call__(self, actual: Array) -> Tally:
        tally, flat = Tally(), actual.reshape(-1)
        wrong = np.zeros(flat.shape, bool)
        check = self._floats if self._is_real else self._discrete
        for start in range(0, flat.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            wrong[part] = check(flat[part], part, tally)
        if tally.masked and (possible := self._expected.possible):
            impossible = self._mask & ~possible.admits(actual).reshape(-1)
            if not self._special_values and self._is_real:
                impossible &= np.isfinite(self._value)
            tally.ordinary |= bool(np.isfinite(real(self._value[impossible])).any())
            wrong |= impossible
            if possible.is_complete:
                tally.masked, tally.numbers = 0, True
            tally.masked -= int(np.count_nonzero(impossible)) if tally.masked else 0
        tally.compared = flat.size - tally.masked
        if any_set(wrong):
            tally.difference = self._describe(flat, wrong, tally)
        elif self._too_large_together(tally):
            gap = distance(flat, self._value)
            wrong = (gap > _MEAN_SHARE * self._bound) & np.isfinite(gap) & ~self._mask
            tally.ordinary = True
            tally.difference = self._describe(flat, wrong, tally, _MEAN_SHARE)
        elif gain := self._gain(flat):
            message = f"{self._name} is {1 + gain:.4g} times the expected result throughout"
            share = tally.worst_share / 2
            wrong = (distance(flat, self._value) > share * self._bound) & ~self._mask
            tally.difference = Difference(
                self._name, "value", message, wrong.reshape(actual.shape), share
            )
        return tally

    def _gain(self, actual: Array) -> float:
        """The errors' slope over the expected values; 0 if their scatter can explain it."""
        if self._expected.max_gain is None or self._tolerance:
            return 0.0
        kept = np.isfinite(self._value) & ~self._mask
        want = real(self._value[kept])
        gap, power = real(actual[kept]) - want, float(want @ want)
        if np.count_nonzero(want) < _FEWEST_FOR_A_GAIN:
            return 0.0
        slope = float(gap @ want) / power
        scatter = float(np.linalg.norm((gap - slope * want) * want)) / power
        return slope if abs(slope) > self._expected.max_gain + _DEVIATIONS * scatter else 0.0

    def _too_large_together(self, tally: Tally) -> bool:
        return (
            self._expected.scattered
            and self._tolerance is None
            and tally.squared_shares > _SLACK + tally.compared * _MEAN_SHARE**2
        )

    def _limit(self, part: slice) -> Array:
        if self._tolerance is None:
            return self._bound[part]
        return self._tolerance.atol + self._tolerance.rtol * magnitude(self._value[part])

    def _floats(self, actual: Array, part: slice, tally: Tally) -> Array:
        got, want, limit = real(actual), real(self._value[part]), self._limit(part)
        finite = np.isfinite(want)
        checked = ~self._mask[part] if self._special_values else finite & ~self._mask[part]
        wrong = self._measure(distance(got, want), want, limit, checked, tally)
        tally.ordinary |= any_set(wrong & finite)
        tally.numbers = tally.numbers or any_set(checked & (want == want))
        if self._special_values and self._expected.signed_zeros and self._tolerance is None:
            wrong |= checked & (want == 0) & (limit == 0) & (np.signbit(got) != np.signbit(want))
        return wrong

    def _discrete(self, actual: Array, part: slice, tally: Tally) -> Array:
        want = self._value[part]
        if is_text(want.dtype):
            gap = real(np.array([_text(a) != _text(b) for a, b in zip(actual, want, strict=True)]))
            want = np.ones(want.shape)
        elif want.dtype.kind == "c":
            gap, want = np.abs(actual - want), np.abs(want)
        else:
            # float64 cannot tell large neighbours apart.
            gap = np.maximum(np.abs(real(actual) - real(want)), actual != want)
        wrong = self._measure(gap, real(want), self._limit(part), ~self._mask[part], tally)
        tally.ordinary = tally.numbers = True
        return wrong

    @staticmethod
    def _measure(gap: Array, want: Array, limit: Array, checked: Array, tally: Tally) -> Array:
        skipped = checked.size - int(np.count_nonzero(checked))
        if skipped:
            tally.masked += skipped
            gap, want = np.where(checked, gap, 0.0), np.where(checked, want, 0.0)
        if not tally.telling:
            tally.nonzero |= any_set(want != 0)
            tally.telling = not all_set(np.abs(want) <= limit)
        if any_set(gap != 0):
            worst = float(gap.max())
            share = np.divide(gap, limit, out=np.zeros(gap.shape), where=gap > 0)
            tally.worst_error = max(tally.worst_error, worst)
            tally.worst_share = max(tally.worst_share, float(share.max()))
            tally.squared_shares += float(share @ share)
        return gap > limit

    def _describe(self, flat: Array, wrong: Array, tally: Tally, share: float = 1.0) -> Difference:
        shape = self._expected.value.shape
        first = int(wrong.argmax())
        index = ", ".join(str(i) for i in np.unravel_index(first, shape))
        limit = float(self._limit(slice(first, first + 1))[0]) * share
        allowed = f" ± {limit:.3g}" if limit else " exactly"
        step = 1.0 if self._expected.quantised and not self._is_real else 0.0
        if self._expected.step is not None:
            step = float(self._expected.step.flat[first])
        if step:
            off = float(distance(flat[first], self._value[first])) / step
            allowed = f" (quantisation steps: {off:.3g} off, {round(limit / step, 2):g} allowed)"
        if self._mask[first]:
            allowed = " or another value that the spec or rounding allows, and this is none"
        message = (
            f"{self._name}[{index}] is {flat[first]!s}, expected {self._value[first]!s}{allowed}; "
            f"{np.count_nonzero(wrong):,} of {tally.compared:,} elements are wrong"
        )
        if share < 1:
            message += "\nRounding could explain any one of these errors, but not so many."
        if self._is_real and self._expected.origin and np.isnan(self._value).all():
            message += f"\nOnly NaN is expected: {self._expected.origin}."
        symptom = "value" if tally.ordinary else "special"
        return Difference(self._name, symptom, message, wrong.reshape(shape), share)  # type: ignore[arg-type]


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)
