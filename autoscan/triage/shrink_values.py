"""Making a failure small and plain once its structure is as simple as it gets."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from autoscan.generate.resizing import stays_valid
from autoscan.ops import find_spec
from autoscan.programs.domains import operator_of
from autoscan.programs.edits import EditableProgram
from autoscan.programs.models import InvalidProgram
from autoscan.programs.surgery import looks_like_a_shape
from autoscan.records.checks import Case
from autoscan.triage.canonicalize import editable
from autoscan.triage.reduce import Reducer, case_like, fewest
from autoscan.values import Array, Feeds, is_float

_MOST_ZEROED = 1 << 16  # elements of a tensor; no budget would get far with more
_PARAMETER_ELEMENTS = 4  # a constant this short is mostly a setting, such as scales
# Axes this short are readable. A large tensor's may get shorter: half still holds most windows.
_SHORT_AXIS, _FEW_ELEMENTS, _SHORTEST_AXIS = 32, 512, 8


def simplify_values(reducer: Reducer) -> None:
    """Ones or round numbers for each tensor, and then zeros for most elements of each input."""
    if not reducer.best.built:
        return
    for weight in reducer.original.case.model.graph.initializer:
        array = onnx.numpy_helper.to_array(weight)
        if is_float(array.dtype) and array.size > _PARAMETER_ELEMENTS:
            any(_attempt_value(reducer, weight.name, simpler) for simpler in _simpler(array))
    for name, value in reducer.original.inputs.items():
        if isinstance(value, np.ndarray) and _is_data(value):
            any(_attempt_value(reducer, name, simpler) for simpler in _simpler(value))
            _zero_elements(reducer, name)


def _zero_elements(reducer: Reducer, name: str) -> None:
    array = np.asarray(reducer.best.inputs[name])

    def fails_with(kept: list[int]) -> bool:
        zeroed = np.zeros_like(array, order="C")
        zeroed.reshape(-1)[kept] = array.reshape(-1)[kept]
        return _attempt_value(reducer, name, zeroed)

    if array.size <= _MOST_ZEROED and not _is_plain(array) and not fails_with([]):
        fewest(range(array.size), fails_with)


def _attempt_value(reducer: Reducer, name: str, array: Array) -> bool:
    case, inputs = reducer.best.case, reducer.best.inputs
    if name in inputs:
        return reducer.attempt_edit(lambda: (case, inputs | {name: array}))
    model = _with_weight(case.model, name, array)
    return reducer.attempt_edit(lambda: (replace(case, model=model), inputs))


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


def crop_tensors(reducer: Reducer) -> None:
    """A lone node's axes are halved, the longest first, for as long as it fails alike."""

    def valid(half: EditableProgram) -> tuple[Case, Feeds]:
        model, inputs = half.model_and_inputs()
        case = case_like(reducer.best.case, model)
        # A backend that refuses it would not have asked the reference.
        if not set(half.outputs) <= case.reference.trace(inputs).keys():
            raise InvalidProgram("Its operands no longer fit.")
        return case, inputs

    while (program := editable(reducer.best)) and len(program.nodes) == 1:
        if not any(reducer.attempt_edit(functools.partial(valid, p)) for p in _halves(program)):
            return


def _halves(program: EditableProgram) -> Iterator[EditableProgram]:
    (node,), arrays = program.nodes, program.arrays
    spec = find_spec(operator_of(node))
    is_large = any(array.size > _FEW_ELEMENTS for array in arrays.values())
    if len(arrays) < len(program.leaves) or not (is_large or (spec and spec.is_elementwise)):
        return
    data = {name: array for name, array in arrays.items() if not looks_like_a_shape(array)}
    for size in sorted({size for array in data.values() for size in array.shape}, reverse=True):
        if size <= (_SHORTEST_AXIS if is_large else _SHORT_AXIS):
            return
        # A count such as TopK's K may exceed what is left of the axis.
        most = max(size // 2, _SHORT_AXIS)
        counts = {n: np.where(a > most, a // 2, a) for n, a in arrays.items() if n not in data}
        for part in (slice(size // 2), slice(size // 2, None)):
            leaves = counts | {name: _cropped(array, size, part) for name, array in data.items()}
            if stays_valid(node, leaves, arrays):
                yield program.with_leaves(leaves)


def _cropped(array: Array, size: int, part: slice) -> Array:
    return np.asarray(array[tuple(part if n == size else slice(None) for n in array.shape)])
