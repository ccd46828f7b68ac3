"""Shapes, padding, created tensors, sequences and optionals."""

import math
from typing import Any

import numpy as np
from onnx.numpy_helper import to_array

from autoscan.oracle.corrections import Undefined, correction, undefined
from autoscan.values import Array, Value


@correction("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    """onnx.reference cannot flatten an empty tensor."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@correction("Squeeze", until=12)
def squeeze(x: Array, *, axes: Any) -> Array:
    """onnx.reference removes one axis at a time, which shifts the others."""
    return np.squeeze(x, tuple(axes) if axes else None)


@correction("Unsqueeze", until=12)
def unsqueeze(x: Array, *, axes: Any) -> Array:
    return np.expand_dims(x, tuple(axes))


@correction("Pad", since=2)
def pad(
    x: Array, pads: Any, constant_value: Any = None, axes: Any = None, *, mode: str, value: Any
) -> Any:
    """onnx.reference refuses a scalar, and to reflect twice as the spec's own example does."""
    if x.ndim == 0:
        return x
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    cuts = np.maximum(-widths, 0)
    if (cuts.sum(axis=1) > x.shape).any():
        return NotImplemented
    x = x[tuple(slice(a, size - b) for (a, b), size in zip(cuts, x.shape, strict=True))]
    widths += cuts
    if mode == "constant":
        y = np.full(x.shape + widths.sum(axis=1), "" if x.dtype == object else 0, x.dtype)
        if (given := value if constant_value is None else constant_value) is not None:
            y[...] = np.reshape(given, ())
        y[tuple(slice(a, a + size) for (a, _), size in zip(widths, x.shape, strict=True))] = x
        return y
    if any(size == 0 and width.any() for size, width in zip(x.shape, widths, strict=True)):
        raise Undefined("an empty axis has nothing to pad with")
    return np.pad(x, widths, mode)  # type: ignore[call-overload]


@undefined("Split")
def the_sizes_do_not_add_up(
    x: Array, sizes: Array | None = None, *, attributes: dict[str, Any]
) -> bool:
    given = attributes.get("split") if sizes is None else sizes
    return given is not None and len(given) > 0 and sum(given) != x.shape[attributes["axis"]]


@correction("Range")
def range_(start: Array, limit: Array, delta: Array) -> Array:
    """numpy's arange counts in floats, which is wrong for large integers."""
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0 or not math.isfinite(last - first + step):
        raise Undefined("the range has no end")
    if start.dtype.kind == "i":
        return np.array(range(first, last, step), start.dtype)
    return first + step * np.arange(max(math.ceil((last - first) / step), 0))


@correction("Constant", since=11)
def sparse_constant(*, sparse_value: Any) -> Any:
    """onnx.reference leaves it sparse."""
    if sparse_value is None:
        return NotImplemented
    values, indices = to_array(sparse_value.values), to_array(sparse_value.indices)
    dense = np.full(sparse_value.dims, "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 2:
        indices = np.ravel_multi_index(tuple(indices.T), dense.shape)
    dense.reshape(-1)[indices] = values
    return dense


@correction("SequenceInsert")
def sequence_insert(sequence: list[Array], tensor: Array, position: Any = None) -> list[Array]:
    """onnx.reference takes the position after the last element for the first."""
    at = len(sequence) if position is None else position.item()
    if abs(at) > len(sequence):
        raise Undefined("the position is out of range")
    return [*sequence[:at], tensor, *sequence[at:]]


@undefined("SequenceAt", "SequenceErase")
def position_out_of_range(sequence: list[Array], position: Any = None) -> bool:
    return not -len(sequence) <= (-1 if position is None else position.item()) < len(sequence)


@correction("Optional")
def optional(x: Value = None) -> tuple[Value]:
    """onnx.reference wraps the value in a list, which its other operators don't unwrap."""
    return (x,)


@undefined("OptionalGetElement")
def the_optional_is_empty(x: Value = None) -> bool:
    return x is None
