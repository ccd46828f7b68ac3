"""Slice, the Softmax family, BatchNormalization, Erf, Relu and integer division."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open, undefined
from autoscan.values import Array


@correction("Slice")
def slice_(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index: list[Any] = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        size, step = x.shape[axis], 1 if steps is None else int(steps[i])
        if step == 0:
            raise Undefined("a step of zero")
        start, end = (int(at) + size * (int(at) < 0) for at in (starts[i], ends[i]))
        if step > 0:
            index[axis] = slice(max(start, 0), max(end, 0), step)
        else:
            index[axis] = slice(max(start, 0), None if end < 0 else end, step)
    return np.asarray(x[tuple(index)], x.dtype)


def by_rows(function: Callable[..., Array], axis: int, opset: int, *arrays: Array) -> Array:
    """Applies `function(*arrays, axis)`. Before opset 13, a row is all axes from `axis` on."""
    shape = arrays[0].shape
    if arrays[0].size == 0:
        return np.zeros(shape)
    if opset >= 13:
        return function(*arrays, axis)
    return function(*(a.reshape(math.prod(shape[:axis]), -1) for a in arrays), 1).reshape(shape)


def _softmax(x: Array, axis: int) -> Array:
    y = x - x.max(axis, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(axis, keepdims=True)
    return y


def _log_softmax(x: Array, axis: int) -> Array:
    y = x - x.max(axis, keepdims=True)
    y -= np.log(np.exp(y).sum(axis, keepdims=True))
    return y


def _hardmax(x: Array, axis: int) -> Array:
    y = np.zeros(x.shape)
    np.put_along_axis(y, x.argmax(axis, keepdims=True), 1.0, axis)
    return y


_ROW_FUNCTIONS = {"Softmax": _softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}


@correction(*_ROW_FUNCTIONS)
def softmax(x: Array, *, axis: int, opset: int, op_type: str) -> Array:
    return by_rows(_ROW_FUNCTIONS[op_type], axis, opset, x)


def _rows_with(found: Array, axis: int, opset: int) -> Array | None:
    def whole_row(found: Array, axis: int) -> Array:
        return np.broadcast_to(found.any(axis, keepdims=True), found.shape)

    return by_rows(whole_row, axis, opset, found) if found.any() else None


@left_open("Hardmax")
def no_maximum(x: Array, *, axis: int, opset: int) -> Array | None:
    return _rows_with(np.isnan(x), axis, opset)


@left_open("Softmax", "LogSoftmax")
def beside_infinity(x: Array, *, axis: int, opset: int) -> Array | None:
    """The spec's formula gives them 0; its function body, which subtracts the maximum, NaN."""
    rows = _rows_with(x == np.inf, axis, opset)
    return None if rows is None else rows & (x != np.inf)


def is_training(opset: int, training_mode: int | None, n_outputs: int) -> bool:
    return bool(training_mode) if opset >= 14 else n_outputs > 1


@correction("BatchNormalization", since=9)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int | None,
    opset: int,
    n_outputs: int,
) -> tuple[Array, ...]:
    statistics: tuple[Array, ...] = ()
    if is_training(opset, training_mode, n_outputs):
        axes = (0, *range(2, x.ndim))
        seen = x.mean(axes).reshape(-1), x.var(axes).reshape(-1)
        running = (
            old * momentum + new * (1 - momentum)
            for old, new in zip((mean, variance), seen, strict=True)
        )
        statistics = (*running, *seen)
        mean, variance = seen
    shape = (-1, *[1] * (x.ndim - 2))
    y = x - mean.reshape(shape)
    y *= (scale / np.sqrt(variance + epsilon)).reshape(shape)
    y += bias.reshape(shape)
    return y, *statistics


@left_open("BatchNormalization", until=13)
def saved_statistics() -> tuple[bool | None, ...]:
    """They serve the backend's own gradient: some save the inverse deviation as the variance."""
    return None, None, None, None, True


@correction("Erf")
def erf(x: Array) -> Array:
    import scipy.special  # slow to import

    return scipy.special.erf(x)


@correction("Relu")
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@undefined("Div", "Mod")
def integer_division_by_zero(a: Array, b: Array) -> bool:
    return b.dtype.kind in "iu" and not b.all()


@undefined("Div")
def quotient_overflows(a: Array, b: Array) -> bool:
    return b.dtype.kind == "i" and bool(((a == np.iinfo(a.dtype).min) & (b == -1)).any())
