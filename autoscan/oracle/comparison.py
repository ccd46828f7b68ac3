"""Holds a backend's outputs against an expectation: count, dtype, shape, then values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from autoscan.oracle.elements import ElementCheck, Tally
from autoscan.oracle.precision import DType, is_real, is_text
from autoscan.oracle.results import Comparison, Difference, Expectation, Expected, Tolerance
from autoscan.values import as_tensor


def compare(
    expectation: Expectation,
    outputs: Any,
    *,
    tolerance: Tolerance | None = None,
    special_values: bool = True,
) -> Comparison:
    return settle(expectation, outputs, tolerance=tolerance, special_values=special_values)[1]


def settle(
    expectation: Expectation,
    outputs: Any,
    *,
    tolerance: Tolerance | None = None,
    special_values: bool = True,
) -> tuple[Expectation, Comparison]:
    """Compares, with a second look if that may help. Also gives the expectation that decided."""
    comparison = _compare(expectation, outputs, tolerance, special_values)
    may_help = expectation.look_again and comparison.differences and not tolerance
    if may_help and not _is_out_of_reach(expectation, comparison):
        expectation = expectation.at_second_look
        comparison = _compare(expectation, outputs, tolerance, special_values)
    return expectation, comparison


def _is_out_of_reach(expectation: Expectation, comparison: Comparison) -> bool:
    """Held against the widest bound of all, because behind a Relu an element's own may be 0."""
    tensors = [t for e in expectation.expected for t in (e if isinstance(e, list) else [e]) if t]
    if not all(is_real(t.value.dtype) and t.step is None for t in tensors):
        return False  # the least error may flip these
    widest = max(float(t.bound.max(initial=0.0)) for t in tensors)
    return widest > 0 and comparison.worst_error > expectation.reach * widest


def _all_nan(expectation: Expectation, outputs: Any) -> Difference | None:
    for name, y in zip(expectation.names, outputs, strict=True):
        if is_tensor(y) and is_real(y.dtype) and y.size and np.isnan(y).all():
            message = f"{name} is all NaN, from operands with none; {expectation.disputed}"
            return Difference(name, "special", message)
    return None


def _compare(
    expectation: Expectation, outputs: Any, tolerance: Tolerance | None, special_values: bool
) -> Comparison:
    if expectation.disputed:
        may_fail = expectation.blames_nan and not wrong_count(expectation.names, outputs)
        if may_fail and (difference := _all_nan(expectation, outputs)):
            return Comparison("mismatch", difference)
        return Comparison("disputed", reason=expectation.disputed)
    difference = wrong_count(expectation.names, outputs) or _wrong_form(expectation, outputs)
    if difference:
        return Comparison("mismatch", difference)
    by_name = dict(zip(expectation.names, outputs, strict=True))
    tallies: list[Tally] = []
    reasons = []
    with np.errstate(all="ignore"):
        columns = expectation.names, expectation.expected, outputs
        for output, entry, value in zip(*columns, strict=True):
            own = {}
            for name, expected, actual in _tensors(output, entry, value):
                if expected.law and expected.value.size:
                    complaint = expected.law(np.asarray(actual), by_name)
                    found = Difference(name, "value", f"{name} {complaint}") if complaint else None
                    own[name] = Tally(found, compared=expected.value.size, numbers=True)
                else:
                    check = ElementCheck(name, expected, tolerance, special_values)
                    own[name] = check(np.asarray(actual))
            tallies += own.values()
            origin = entry.origin if isinstance(entry, Expected) else ""
            reasons.append(_why_it_proves_nothing(output, own, origin))
    return _conclude(tallies, next(filter(None, reasons), ""))


def _why_it_proves_nothing(output: str, tallies: dict[str, Tally], origin: str) -> str:
    """Each output is judged by itself, or a right one would vouch for one that nobody saw."""
    because = f": {origin}" if origin else ""
    if not any(tally.compared for tally in tallies.values()):
        is_masked = any(tally.masked for tally in tallies.values())
        return f"every element of {output} is masked{because}" if is_masked else ""
    if not any(tally.numbers for tally in tallies.values()):
        return f"only NaN is expected in {output}, which proves nothing{because}"
    vague = next((name for name, tally in tallies.items() if tally.zeros_would_pass), None)
    return f"the bound on {vague} is so wide that zeros would pass" if vague else ""


def _conclude(tallies: list[Tally], reason: str) -> Comparison:
    differences = [tally.difference for tally in tallies if tally.difference]
    # A waiver for special values must not hide an ordinary wrong value in a later output.
    difference = min(differences, key=lambda d: d.symptom == "special", default=None)
    return Comparison(
        "mismatch" if difference else "disputed" if reason else "match",
        difference,
        "" if difference else reason,
        sum(tally.compared for tally in tallies),
        sum(tally.masked for tally in tallies),
        max((tally.worst_error for tally in tallies), default=0.0),
        max((tally.worst_share for tally in tallies), default=0.0),
        differences=tuple(differences),
    )


def tensor_pairs(expectation: Expectation, outputs: Any) -> Iterator[tuple[str, Expected, Any]]:
    """Each expected tensor with its name and the actual one. Sequences must be equally long."""
    # Without a reference there are none.
    for name, entry, actual in zip(expectation.names, expectation.expected, outputs, strict=False):
        yield from _tensors(name, entry, actual)


def _tensors(
    name: str, entry: Expected | list[Expected] | None, actual: Any
) -> Iterator[tuple[str, Expected, Any]]:
    if isinstance(entry, list):
        for index, (item, got) in enumerate(zip(entry, actual, strict=True)):
            yield f"{name}[{index}]", item, as_tensor(got) if item.keys else got
    elif entry is not None:
        yield name, entry, actual


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _kind(value: object) -> str:
    if value is None:
        return "nothing"
    return "a tensor" if is_tensor(value) else f"a Python {type(value).__name__}"


def wrong_count(names: list[str], outputs: Any) -> Difference | None:
    first = names[0] if names else ""
    if not isinstance(outputs, list | tuple):
        return Difference(first, "count", f"got {_kind(outputs)}, expected a list of outputs")
    if len(outputs) != len(names):
        return Difference(first, "count", f"got {len(outputs)} outputs, expected {len(names)}")
    return None


def wrong_dtype(name: str, actual: Any, dtype: DType) -> Difference | None:
    if not is_tensor(actual):
        return Difference(name, "dtype", f"{name} is {_kind(actual)}, expected a {dtype} tensor")
    if actual.dtype != dtype and not (is_text(dtype) and is_text(actual.dtype)):
        return Difference(name, "dtype", f"{name} has dtype {actual.dtype}, expected {dtype}")
    return None


def wrong_shape(name: str, actual: Any, shape: tuple[int | None, ...]) -> Difference:
    wanted = ", ".join("?" if size is None else str(size) for size in shape)
    return Difference(name, "shape", f"{name} has shape {list(actual.shape)}, expected [{wanted}]")


def _wrong_keys(name: str, maps: list[Expected], actual: Any) -> Difference | None:
    for index, (expected, got) in enumerate(zip(maps, actual, strict=True)):
        if expected.keys and isinstance(got, dict) and got.keys() != set(expected.keys):
            message = f"{name}[{index}] has the keys {list(got)}, expected {list(expected.keys)}"
            return Difference(name, "shape", message)
    return None


def _wrong_form(expectation: Expectation, outputs: Any) -> Difference | None:
    for name, entry, actual in zip(expectation.names, expectation.expected, outputs, strict=True):
        if entry is None and actual is not None:
            return Difference(name, "dtype", f"{name} is {_kind(actual)}, expected no value")
        if isinstance(entry, list) and not isinstance(actual, list | tuple):
            return Difference(name, "dtype", f"{name} is {_kind(actual)}, expected a sequence")
        if isinstance(entry, list) and len(actual) != len(entry):
            message = f"{name} holds {len(actual)} tensors, expected {len(entry)}"
            return Difference(name, "shape", message)
        if isinstance(entry, list) and (difference := _wrong_keys(name, entry, actual)):
            return difference
    for name, expected, actual in tensor_pairs(expectation, outputs):
        if difference := wrong_dtype(name, actual, expected.value.dtype):
            return difference
        if actual.shape != expected.value.shape:
            return wrong_shape(name, actual, expected.value.shape)
    return None
