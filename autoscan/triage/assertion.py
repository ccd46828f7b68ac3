"""The last lines of a repro.py: what must hold of `outputs` once the bug is fixed."""

from collections.abc import Iterator

import numpy as np

from autoscan.oracle.results import Expected
from autoscan.records.checks import Check
from autoscan.triage.literals import dtype_source, number_source, value_source, wrapped
from autoscan.values import Array, is_float

_MAX_WHOLE = 48  # elements; of a larger output, one wrong element is checked


def assertion_for(check: Check) -> str | None:
    """None if it takes the oracle to tell, as for a random operator. Empty if it just must run."""
    difference = check.comparison.difference if check.comparison else None
    if not check.symptom:
        return ""
    if not difference or not check.expectation or difference.symptom != check.symptom:
        return None
    names, entries = check.expectation.names, check.expectation.expected
    if check.symptom == "count" or not entries:
        return _equal("len(outputs)", len(names)) if check.symptom == "count" else None
    for index, (name, entry) in enumerate(zip(names, entries, strict=True)):
        if name == difference.output and entry is None:
            return f"assert outputs[{index}] is None, outputs[{index}]"
        if name == difference.output and isinstance(entry, list):
            is_list = f"assert isinstance(outputs[{index}], list), type(outputs[{index}])"
            return f"{is_list}\n{_equal(f'len(outputs[{index}])', len(entry))}"
    for name, source, expected, got in _tensors(check):
        if name == difference.output:
            if check.symptom == "shape":
                return _equal(f"{source}.shape", expected.value.shape)
            if check.symptom == "dtype":
                is_tensor = isinstance(got, np.ndarray | np.generic)
                actual = f"{source}.dtype" if is_tensor else f'getattr({source}, "dtype", None)'
                return _equal(actual, dtype_source(expected.value.dtype))
            if difference.wrong is not None:
                bound = _bound(check, expected) * difference.bound_share
                return _values(source, expected, np.asarray(got), bound, difference.wrong)
    return None


def _tensors(check: Check) -> Iterator[tuple[str, str, Expected, object]]:
    assert check.expectation and check.outputs is not None
    rows = zip(check.expectation.names, check.expectation.expected, check.outputs, strict=True)
    for index, (name, entry, got) in enumerate(rows):
        if isinstance(entry, list):
            for at, (item, its) in enumerate(zip(entry, got, strict=False)):  # type: ignore[arg-type]
                yield f"{name}[{at}]", f"outputs[{index}][{at}]", item, its
        elif entry is not None:
            yield name, f"outputs[{index}]", entry, got


def _equal(actual: str, expected: object) -> str:
    return f"assert {actual} == {expected}, {actual}"


def _bound(check: Check, expected: Expected) -> Array:
    value, own = expected.value, check.case.tolerance
    if own and is_float(value.dtype):
        return np.asarray(own.atol + own.rtol * np.abs(np.nan_to_num(value.astype(np.float64))))
    return np.broadcast_to(np.asarray(expected.bound, np.float64), value.shape)


def _values(source: str, expected: Expected, got: Array, bound: Array, wrong: Array) -> str:
    """All of a small output with one tolerance, if that shows it; else its worst element."""
    value, wrong = expected.value, wrong.reshape(expected.value.shape)
    definite = wrong & ~np.broadcast_to(expected.mask, value.shape)
    gaps = _gaps(got, value)
    at = np.unravel_index(np.argmax(np.where(definite, gaps - bound, -np.inf)), value.shape)
    if not definite.any():  # several values are right there, and this is none of them
        at = tuple(np.argwhere(wrong)[0])
    element = f"{source}[{', '.join(map(str, map(int, at))) or '()'}]"
    if not definite.any():
        return f"assert str({element}) != {str(got[at])!r}, {element}"
    if not gaps[at]:
        return _equal(f"np.signbit({element})", bool(np.signbit(value[at])))
    atol = _rounded_up(float(bound.max()))
    if value.size <= _MAX_WHOLE and not np.any(expected.mask) and gaps[at] > atol:
        literal = str(value_source(value))
    else:
        source, literal, atol = element, number_source(value[at]), float(bound[at])
        literal = f"np.array({literal}, {dtype_source(value.dtype)})"
        atol = _rounded_up(atol) if gaps[at] > _rounded_up(atol) else atol
    first = wrapped(f"expected = {literal}")
    if not is_float(value.dtype) and not atol:
        return f"{first}\nnp.testing.assert_array_equal({source}, expected)"
    pair = f"{source}, expected"
    if value.dtype.type not in (np.float16, np.float32, np.float64):
        pair = f"{source}.astype(float), expected.astype(float)"
    return f"{first}\nnp.testing.assert_allclose({pair}, rtol=0, atol={atol!r})"


def _gaps(got: Array, value: Array) -> Array:
    differs = np.asarray(got != value)
    if value.dtype.kind in "OU":
        return differs.astype(float)
    with np.errstate(all="ignore"):
        wide = np.complex128 if value.dtype.kind == "c" else np.float64
        gaps = np.abs(got.astype(wide) - value.astype(wide))
    # Two large integers may be one float.
    gaps = np.where(np.isnan(gaps), np.inf, gaps if is_float(value.dtype) else np.maximum(gaps, 1))
    return np.where(differs & ~((got != got) & (value != value)), gaps, 0.0)


def _rounded_up(bound: float) -> float:
    return float(f"{bound * 1.05:.2g}")
