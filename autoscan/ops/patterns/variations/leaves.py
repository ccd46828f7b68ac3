"""Variations of a program's inputs and weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.ops.choices import Choices
from autoscan.ops.graph import DoesNotFit
from autoscan.ops.inference import names_read
from autoscan.ops.patterns.draft import TAKES_ANY_NUMBER, Draft, one_of, reshape
from autoscan.ops.patterns.fitting import BROADCASTING
from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.values import is_float

_DTYPES = ("float64", "float64", "float16", "float32", "int32", "int64")
# No element, one, and whole blocks of channels or vectors with and without a tail.
_SIZES = (1, 1, 1, 0, 16, 17, 32)


def _resize(draft: Draft, change: Callable[[int], int]) -> None:
    leaves = [leaf for leaf in draft.leaves.values() if leaf.data is None]
    if all(change(size) == size for leaf in leaves for size in leaf.shape):
        raise DoesNotFit("no size changes")
    for leaf in leaves:
        reshape(leaf, [change(size) for size in leaf.shape])


def equal_sizes(draft: Draft, draw: Choices) -> None:
    common = draw.one_of((2, 3, 4))
    _resize(draft, lambda size: common if size > 1 else size)


def another_size(draft: Draft, draw: Choices) -> None:
    old = one_of(draw, sorted({size for leaf in draft.leaves.values() for size in leaf.shape}))
    new = draw.one_of(_SIZES)
    _resize(draft, lambda size: new if size == old else size)


def another_constant(draft: Draft, draw: Choices) -> None:
    literals = {
        name: leaf.data
        for name, leaf in draft.leaves.items()
        if leaf.data is not None and leaf.data.size and is_float(leaf.dtype)
    }
    name = one_of(draw, list(literals))
    data = literals[name].astype(np.float64)
    position = draw.integer(0, data.size - 1)
    old = float(data.flat[position])
    options = [old * 2, old * 1.01, old / 4]
    readers = [op for op in draft.ops if name in names_read(op, draft.opset)]
    if all(op.type in (*TAKES_ANY_NUMBER, "Clip", "Pad") for op in readers):
        options += [old + 1, -old, 0, 1, -1, 3, old + 1e-3, math.inf]
    data.flat[position] = one_of(draw, [number for number in options if number != old])
    with np.errstate(over="ignore"):
        draft.leaves[name].data = data.astype(draft.leaves[name].dtype)


def another_type(draft: Draft, draw: Choices) -> None:
    old = float_type(draft, draw)
    retype(draft, draw, old, np.dtype(draw.one_of([name for name in _DTYPES if name != old.name])))


def float_type(draft: Draft, draw: Choices) -> np.dtype[Any]:
    types = [leaf.dtype for leaf in draft.leaves.values() if is_float(leaf.dtype)]
    return np.dtype(one_of(draw, types[:1]))


def retype(draft: Draft, draw: Choices, old: np.dtype[Any], new: np.dtype[Any]) -> None:
    is_scaled = any((op.attrs.get(n) or 1) % 1 for op in draft.ops for n in ("alpha", "beta"))
    if is_scaled and not is_float(new):
        raise DoesNotFit("how an integer is rounded after scaling is not defined")
    for name, leaf in draft.leaves.items():
        formals = (draft.schema(op).input_at(position) for op, position in draft.readers(name))
        if leaf.dtype == old and all(len(formal.dtypes) > 1 for formal in formals):
            if leaf.data_gen or not (is_float(new) or _is_whole_enough(leaf)):
                raise DoesNotFit("its data has a type of its own")
            leaf.dtype = new
            if leaf.data is not None:
                with np.errstate(over="ignore"):
                    leaf.data = leaf.data.astype(new)
    for op in draft.ops:
        result = draft.tensors.get(next(iter(op.outputs)))
        if result and result.dtype == old:
            if op.type == "Cast":
                op.attrs["to"] = new
            elif isinstance(value := op.attrs.get("value"), np.ndarray) and is_float(new):
                with np.errstate(over="ignore"):
                    op.attrs["value"] = value.astype(new)


def _is_whole_enough(leaf: TensorConfig) -> bool:
    """For an integer type: nothing infinite, and a range that holds a whole number."""
    if leaf.data is not None:
        return bool((np.abs(leaf.data.astype(float)) < 2**31).all())
    return bool(np.ceil(leaf.values.low) <= np.floor(leaf.values.high))


def another_rank(draft: Draft, draw: Choices) -> None:
    leaf, _ = _operand_of_any_shape(draft, draw)
    shape = leaf.shape
    longer = [[1, *shape], [*shape, 1], *([1] * (rank - len(shape)) + shape for rank in (4, 5))]
    options = [*longer, [2, *shape], shape[1:], shape[:-1]]
    reshape(leaf, one_of(draw, [each for each in options if each != shape and len(each) < 6]))


def another_broadcast(draft: Draft, draw: Choices) -> None:
    """An operand that was whole now broadcasts, or the other way round."""
    if draw.chance():
        inputs = [leaf for name, leaf in draft.leaves.items() if name in draft.inputs]
        axes = [(t, axis) for t in inputs for axis, size in enumerate(t.shape) if size > 1]
        leaf, axis = one_of(draw, [(t, axis) for t, axis in axes if t.data is None])
        reshape(leaf, [1 if each == axis else size for each, size in enumerate(leaf.shape)])
        return
    leaf, op = _operand_of_any_shape(draft, draw)
    result = draft.tensors[next(iter(op.outputs))].shape
    shape = [size if draw.chance() else 1 for size in result[draw.integer(0, len(result)) :]]
    if 1 in result and draw.chance(0.3):
        shape = [3 if size == 1 else 1 for size in result]
    if shape == leaf.shape:
        raise DoesNotFit("it has this shape already")
    reshape(leaf, shape)
    if leaf.data is not None and leaf.data.size > 1 and draw.chance():
        leaf.data.flat[-1] = not leaf.data.flat[0]  # for a pass that reads the first alone


def _operand_of_any_shape(draft: Draft, draw: Choices) -> tuple[TensorConfig, OpConfig]:
    def is_free(op: OpConfig, position: int) -> bool:
        return position == 0 or op.type in BROADCASTING or op.type in ("MatMul", "Gemm")

    sites = [
        (leaf, readers[0][0])
        for name, leaf in draft.leaves.items()
        if (readers := draft.readers(name)) and all(is_free(*reader) for reader in readers)
    ]
    return one_of(draw, sites)


def a_weight_at_run_time(draft: Draft, draw: Choices) -> None:
    name = one_of(draw, [name for name in draft.weights if name not in draft.fixed])
    draft.inputs[name] = draft.weights.pop(name)


def an_input_as_a_weight(draft: Draft, draw: Choices) -> None:
    name = one_of(draw, [name for name in draft.inputs if name not in draft.fixed])
    draft.weights[name] = draft.inputs.pop(name)
