"""What a change of the backend did to a model's outputs."""

import math
from collections.abc import Iterable

import numpy as np

from autoscan.engine.core import Engine
from autoscan.oracle.accuracy import decibels, relative_error
from autoscan.oracle.precision import distance, is_text
from autoscan.records.checks import Check
from autoscan.records.models import BaseDifference, ModelDetails
from autoscan.runners.models.cases import Model, ModelCase
from autoscan.runners.models.departures import flat
from autoscan.text import first_line
from autoscan.values import Value, tensors_in


def compare_with_base(
    base: Engine, model: Model, uncut: Iterable[tuple[ModelCase, Check]], details: ModelDetails
) -> None:
    """Notes each output on the data set where the two builds differ most, the worst first."""
    found: list[BaseDifference] = []
    for own, check in uncut:
        if check.outputs is None:
            continue
        with base.repeating(False):
            theirs = base.judge(check.case, check.place, check.inputs)
        if theirs.outputs is None:
            at = f" with {own.data.name}" * bool(own.data.name)
            said = f"{theirs.verdict}{at}: {first_line(theirs.message)}"
            details.base_failure = details.base_failure or said
            continue
        truth = model.truth(own.data, model.flow.outputs)
        for name, new, old in zip(own.flow.outputs, check.outputs, theirs.outputs, strict=False):
            found.append(difference := _difference(name, own.data.name, new, old))
            difference.new_snr_db = _snr(_error(new, truth.get(name)))
            difference.base_snr_db = _snr(_error(old, truth.get(name)))
    worst: dict[str, BaseDifference] = {}
    for difference in sorted(found, key=_closeness):
        worst.setdefault(difference.output, difference)
    details.base_differences = list(worst.values())


def _closeness(difference: BaseDifference) -> float:
    if difference.elements is not None and not difference.differing:
        return math.inf
    return -math.inf if difference.snr_db is None else difference.snr_db


def _difference(output: str, data_set: str, new: Value, old: Value) -> BaseDifference:
    if (error := _error(new, old)) is None:
        return BaseDifference(output, data_set)
    a, b = flat(new), flat(old)
    gap = (a != b).astype(float) if is_text(a.dtype) else distance(a, b)
    largest = float(gap.max(initial=0.0))
    finite = largest if math.isfinite(largest) else None
    return BaseDifference(
        output, data_set, gap.size, int(np.count_nonzero(gap)), finite, _snr(error)
    )


def _error(value: Value, other: Value) -> float | None:
    """None if their shapes differ."""
    if [t.shape for t in tensors_in(value)] != [t.shape for t in tensors_in(other)]:
        return None
    return relative_error(flat(value), flat(other)) or 0.0


def _snr(error: float | None) -> float | None:
    return round(decibels(error), 1) if error and math.isfinite(error) else None
