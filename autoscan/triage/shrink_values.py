"""Making a failure small and plain once its structure is as simple as it gets."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from autoscan.engine.core import Engine
from autoscan.errors import InternalError
from autoscan.findings.checks import Check
from autoscan.programs.custom import FaultyReference
from autoscan.triage.signature import fails_alike
from autoscan.values import Array, is_float

_MAX_ATTEMPTS = 200
_SPLIT_ELEMENTS = 1 << 16


def shrink_values(engine: Engine, check: Check, deadline: float) -> Check:
    attempts = 0

    def attempt(name: str, array: Array) -> bool:
        nonlocal attempts, check
        attempts += 1
        if attempts > _MAX_ATTEMPTS or time.monotonic() > deadline:
            return False
        try:
            if name in check.inputs:
                candidate = engine.check(check.case, check.place, check.inputs | {name: array})
            else:
                case = replace(check.case, model=_with_weight(check.case.model, name, array))
                candidate = engine.check(case, check.place, check.inputs)
        except (FaultyReference, InternalError):  # no reference need take values of our making
            return False
        # Every part of a graph must stay, or its inputs would no longer be these.
        if (
            accepted := fails_alike(candidate, check)
            and candidate.inputs.keys() == check.inputs.keys()
        ):
            check = candidate
        return accepted

    if not check.built:
        return check
    for weight in list(check.case.model.graph.initializer):
        original = onnx.numpy_helper.to_array(weight)
        # Each attempt is a compile. Short constants are mostly parameters, such as scales.
        if is_float(original.dtype) and original.size > 4:
            any(attempt(weight.name, simpler) for simpler in _simpler(original))
    for name in list(check.inputs):
        value = check.inputs[name]
        if not isinstance(value, np.ndarray) or not _is_data(value):
            continue
        any(attempt(name, simpler) for simpler in _simpler(value))
        spans = [(0, value.size)] if value.size <= _SPLIT_ELEMENTS else []
        while spans and attempts < _MAX_ATTEMPTS:
            start, stop = spans.pop(0)
            zeroed = np.array(check.inputs[name])
            if _is_plain(zeroed.reshape(-1)[start:stop]):
                continue
            zeroed.reshape(-1)[start:stop] = 0
            if not attempt(name, zeroed) and stop - start > 1:
                spans += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
    return check


def _is_data(array: Array) -> bool:
    """Short int64 vectors are shapes and axes: other values would make another program."""
    return is_float(array.dtype) or (
        array.dtype.kind in "iu" and (array.dtype != np.int64 or array.ndim > 1)
    )


def _is_plain(array: Array) -> bool:
    return bool(((array == 0) | (array == 1)).all())  # np.isin lacks bfloat16


def _simpler(array: Array) -> Iterator[Array]:
    if _is_plain(array):
        return
    yield np.ones_like(array)
    if is_float(array.dtype):
        for decimals in (0, 1):
            rounded = np.asarray(np.round(array.astype(float), decimals)).astype(array.dtype)
            if rounded.tobytes() == array.tobytes():
                return
            yield rounded


def _with_weight(model: onnx.ModelProto, name: str, array: Array) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for weight in changed.graph.initializer:
        if weight.name == name:
            weight.CopyFrom(onnx.numpy_helper.from_array(array, name))
    return changed
