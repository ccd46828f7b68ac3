"""Hears shape inference and unoptimised ONNX Runtime before a backend is blamed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autoscan.oracle.comparison import compare, is_tensor, wrong_count, wrong_dtype, wrong_shape
from autoscan.oracle.precision import is_real, magnitude, precision_of
from autoscan.oracle.results import Comparison, Difference, Expectation, Expected, Tolerance
from autoscan.values import Array, Value

# Asks for the second runtime's outputs: None if it has none that can be trusted.
Testimony = Callable[[], list[Value] | None]


def arbitrate(
    expectation: Expectation,
    outputs: Any,
    comparison: Comparison,
    witness: Testimony | None,
    *,
    tolerance: Tolerance | None = None,
    special_values: bool = True,
) -> Comparison:
    """The final word on a comparison that is no match.

    `witness` runs unoptimised ONNX Runtime. It is None when that is the backend under test.
    """
    rules: dict[str, Any] = {"tolerance": tolerance, "special_values": special_values}

    def witness_agrees() -> bool:
        testimony = witness() if witness else None
        if testimony is None:
            return False
        # A witness that the reference accepts does not speak against it, however close it is.
        if not expectation.disputed and not compare(expectation, testimony, **rules).difference:
            return False
        return not compare(_as_expectation(expectation, testimony), outputs, **rules).difference

    def disputed(reason: str) -> Comparison:
        return replace(comparison, verdict="disputed", reason=reason)

    if expectation.disputed and not expectation.undefined:
        difference = _against_inference(expectation, outputs)
        if difference and not _has_reference_shapes(expectation, outputs) and not witness_agrees():
            return Comparison("mismatch", difference)
    if comparison.verdict != "mismatch" or comparison.difference is None:
        return comparison
    symptom = comparison.difference.symptom
    if symptom in ("count", "dtype") or expectation.disputed:
        return comparison
    if symptom == "shape" and not expectation.objection:
        if _against_inference(expectation, outputs):
            return comparison
    elif expectation.objection and not _against_inference(expectation, outputs):
        return disputed(expectation.objection)
    if expectation.convention:
        testimony = witness() if witness else None
        if testimony is None or compare(expectation, testimony, **rules).difference:
            return disputed(
                f"no text says {expectation.convention}, and the backend leaves the custom: "
                f"{comparison.difference.message}"
            )
    if not expectation.from_spec and witness_agrees():
        return disputed(
            f"ONNX Runtime agrees with the backend against the reference: "
            f"{comparison.difference.message}"
        )
    return comparison


def _against_inference(expectation: Expectation, outputs: Any) -> Difference | None:
    if difference := wrong_count(expectation.names, outputs):
        return difference
    for name, voice, actual in zip(expectation.names, expectation.infer(), outputs, strict=False):
        if voice.shape is None and not is_tensor(actual):
            continue  # it may be a sequence or an optional
        if voice.dtype is not None and (difference := wrong_dtype(name, actual, voice.dtype)):
            return difference
        shape = (
            voice.shape and (None,) * len(voice.shape)
            if expectation.sizes_are_open
            else voice.shape
        )
        if is_tensor(actual) and not replace(voice, shape=shape).allows(actual.shape):
            return wrong_shape(name, actual, shape or ())
    return None


def _has_reference_shapes(expectation: Expectation, outputs: Any) -> bool:
    if not expectation.expected:
        return False
    difference = compare(replace(expectation, disputed=None), outputs).difference
    return difference is None or difference.symptom in ("value", "special")


def _as_expectation(expectation: Expectation, testimony: list[Value]) -> Expectation:
    """The witness's result as the expected one. Both sides round, so the bounds double."""

    def tensor(value: Array, ours: object) -> Expected:
        value = np.asarray(value)
        bound = np.zeros(value.shape)
        if is_real(value.dtype):
            bound = 4 * precision_of(value.dtype).unit * magnitude(value)
        if isinstance(ours, Expected) and ours.value.shape == value.shape:
            return Expected(value, np.asarray(np.maximum(2 * ours.bound, bound)), ours.mask)
        # With no derived bound, agreement means half of the digits.
        if is_real(value.dtype):
            bound = bound + precision_of(value.dtype).unit ** 0.5 * magnitude(value).max(initial=0)
        return Expected(value, np.asarray(bound), np.zeros(value.shape, bool))

    entries: list[Expected | list[Expected] | None] = []
    for index, value in enumerate(testimony):
        ours = expectation.expected[index] if index < len(expectation.expected) else None
        if isinstance(value, list):
            items = ours if isinstance(ours, list) and len(ours) == len(value) else value
            entries.append([tensor(item, mine) for item, mine in zip(value, items, strict=True)])
        else:
            entries.append(None if value is None else tensor(value, ours))
    return Expectation([str(index) for index in range(len(entries))], entries)
