"""Whether two builds fail one check in the same way, also where their results vary."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoscan.oracle.comparison import tensor_pairs
from autoscan.oracle.precision import is_real, real
from autoscan.records.checks import Check, Verdict
from autoscan.records.failure_text import gist
from autoscan.values import Array, tensors_in

# Paths, addresses, line numbers and serial numbers differ between builds.
_INCIDENTAL = re.compile(r"\S*[/\\]\S*|0x[0-9a-f]+|\d+")
# Where the shape is wrong the reference has no bound to give. This is a few roundings in fp16.
_CLOSE = 2.0**-8


def is_same_failure(ours: Check, base: Check) -> bool:
    """The same error, or the base's values wherever ours are wrong."""
    if ours.verdict is not base.verdict:
        return False
    if ours.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
        return True
    if ours.symptom in (None, "count", "ops", "inputs"):
        return _wording(ours.message) == _wording(base.message)
    return _are_comparable([ours, base]) and not (_wrong(ours) & _differing(ours, base)).any()


def _wording(message: str) -> str:
    return _INCIDENTAL.sub("", gist(message) + message.strip().partition("\n")[2]).strip()


@dataclass
class Samples:
    """Further tries of a failure that the base did not share at first."""

    first: Check
    ours: list[Check]
    base: list[Check]

    @property
    def are_steady(self) -> bool:
        return _is_steady(self.ours) and _is_steady(self.base)

    def show_a_new_failure(self, failures_of_a_race: int) -> bool:
        failed = [each for each in self.ours if each.failed]
        new = [each for each in failed if not any(is_same_failure(each, b) for b in self.base)]
        if not any(each.failed for each in self.base):
            return len(new) >= min(failures_of_a_race, len(self.ours))
        if len(new) < len(self.ours):
            return False
        if self.are_steady and is_same_failure(self.first, new[0]):
            return True
        if not _are_comparable([*new, *self.base]):
            # Stray memory may give any value or a crash, but no other error or shape.
            kinds = {(each.verdict, each.symptom) for each in new}
            return len(kinds) == 1 and all(map(_is_exact, new)) and _is_steady(self.base)
        always = np.logical_and.reduce([_wrong(each) for each in new]) & ~_varying(new)
        return bool((always & ~self._spread).any())

    @property
    def is_within_the_spread(self) -> bool:
        """Both builds vary, and ours is wrong only where the base's result is open."""
        ours = [self.first, *self.ours]
        if not _are_comparable([*ours, *self.base]) or not _varying(ours).any():
            return False
        other = _wrong(self.first) & _differing(self.first, self.base[0])
        return not (other & ~_varying(self.base)).any()

    @property
    def _spread(self) -> Array:
        return np.asarray(np.logical_or.reduce([_varying(self.base), *map(_wrong, self.base)]))


def _is_exact(check: Check) -> bool:
    return check.verdict is Verdict.ERROR or check.symptom in ("count", "dtype", "shape", "ops")


def _is_steady(checks: Sequence[Check]) -> bool:
    first = checks[0]
    return not any(each.varies for each in checks) and all(
        is_same_failure(first, each) and is_same_failure(each, first)
        if first.failed
        else each.verdict is first.verdict
        for each in checks
    )


def _tensors(check: Check) -> list[Array]:
    return [np.asarray(tensor) for value in check.outputs or () for tensor in tensors_in(value)]


def _are_comparable(checks: Sequence[Check]) -> bool:
    forms = {tuple((t.dtype, t.shape) for t in _tensors(check)) for check in checks}
    return len(forms) == 1 and all(check.outputs is not None for check in checks)


def _has_right_form(check: Check) -> bool:
    expectation = check.expectation
    return bool(expectation and expectation.expected) and check.symptom in (
        None,
        "value",
        "special",
    )


def _joined(parts: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0, bool), *(part.reshape(-1) for part in parts)])


def _wrong(check: Check) -> Array:
    """For each element of each output. If their form is wrong, all are."""
    if not _has_right_form(check):
        return _joined([np.full(tensor.shape, check.failed) for tensor in _tensors(check)])
    assert check.expectation
    found = check.comparison.differences if check.comparison and check.failed else ()
    wrong = {each.output: True if each.wrong is None else each.wrong for each in found}
    pairs = tensor_pairs(check.expectation, check.outputs)
    return _joined([np.broadcast_to(wrong.get(name, False), got.shape) for name, _, got in pairs])


def _differing(one: Check, other: Check) -> Array:
    """The elements that are further apart than two roundings of one computation can be."""
    ours = _tensors(one)
    bounds: list[Array | None] = [None] * len(ours)
    if _has_right_form(one):
        assert one.expectation
        bounds = [each.bound for _, each, _ in tensor_pairs(one.expectation, one.outputs)]
    return _joined(list(map(_apart, ours, _tensors(other), bounds)))


def _apart(one: Array, other: Array, bound: Array | None) -> Array:
    if not is_real(one.dtype):
        return np.asarray(one != other)
    with np.errstate(all="ignore"):
        a, b = real(one), real(other)
        limit = _CLOSE * np.abs(a) if bound is None else 2 * bound
        is_close = np.isfinite(a - b) & (np.abs(a - b) <= limit)
    is_equal = np.where(a == b, np.signbit(a) == np.signbit(b), is_close)
    return np.asarray(~(is_equal | (np.isnan(a) & np.isnan(b))))


def _varying(checks: Sequence[Check]) -> Array:
    return np.asarray(np.logical_or.reduce([_differing(checks[0], each) for each in checks]))
