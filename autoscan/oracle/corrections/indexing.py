"""Gathering, scattering, OneHot and Unique."""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open, undefined
from autoscan.oracle.precision import real
from autoscan.values import Array

_REDUCERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")


def _outside(indices: Array, sizes: Any) -> bool:
    return bool(((indices < -np.array(sizes)) | (indices >= sizes)).any())


@undefined("Gather", "GatherElements", "Scatter", "ScatterElements")
def an_index_is_out_of_range(x: Array, indices: Array, *, axis: int) -> bool:
    return _outside(indices, x.shape[axis])


@undefined("GatherND", "ScatterND")
def a_tuple_is_out_of_range(x: Array, indices: Array, *, batch_dims: int = 0) -> bool:
    return _outside(indices, x.shape[batch_dims : batch_dims + indices.shape[-1]])


def _targets(x: Array, indices: Array, axis: int | None) -> Array:
    """For each update, its position in the flattened data. ScatterND has no axis."""
    positions = np.arange(x.size).reshape(x.shape)
    if axis is None:
        tuples = tuple(np.moveaxis(indices, -1, 0))
        shape = indices.shape[:-1] + x.shape[len(tuples) :]
        return np.broadcast_to(positions[tuples], shape)
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return positions[tuple(places)]


@correction(*_SCATTERS)
def scatter(
    x: Array, indices: Array, updates: Array, *, axis: int | None, reduction: str = "none"
) -> Any:
    """onnx.reference lacks Scatter, and in ScatterElements its max and min lose a NaN."""
    if reduction == "mean":
        return NotImplemented
    y, targets = x.flatten(), _targets(x, indices, axis)
    if reduction == "none":
        y[targets] = updates
    else:
        _REDUCERS[reduction].at(y, targets, updates)
    return y.reshape(x.shape)


@left_open(*_SCATTERS)
def written_twice(
    x: Array, indices: Array, *, axis: int | None, reduction: str = "none"
) -> Array | None:
    if reduction != "none":
        return None
    writes = np.bincount(_targets(x, indices, axis).reshape(-1), minlength=x.size)
    return writes.reshape(x.shape) > 1


@left_open(*_SCATTERS)
def number_beside_nan(
    x: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int | None,
    result: Array,
    reduction: str = "none",
) -> Array | None:
    """The spec gives NaN no order, and the updates none either."""
    if reduction not in ("max", "min") or x.dtype.kind != "f" or not np.isnan(result).any():
        return None
    has_number = scatter(~np.isnan(x), indices, ~np.isnan(updates), axis=axis, reduction="max")
    return np.asarray(np.isnan(result) & has_number)


def is_of_its_group(x: Array, indices: Array, updates: Array, axis: int | None, y: Array) -> Array:
    """Whether each element of `y` equals the data's, or an update that is scattered to it."""
    hits = updates == real(y).reshape(-1)[_targets(x, indices, axis)]
    return np.asarray(scatter(x == real(y), indices, hits, axis=axis, reduction="max"))


@correction("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int, opset: int) -> Array:
    """onnx.reference does not cast fractions to integers, and wraps around in narrow types."""
    if indices.dtype.kind == "f" and not (np.abs(indices) < 2.0**63).all():
        raise Undefined("an index cannot be cast to int64")
    count = int(depth.item())
    classes = indices.astype(np.int64)
    if opset >= 11 and indices.dtype.kind != "u":
        classes = np.where(classes < 0, classes + count, classes)
    is_hot = np.moveaxis(classes[..., None] == np.arange(count), -1, axis)
    return values[is_hot.astype(np.intp)]


@undefined("Unique")
def nan_has_no_place_in_the_order(x: Array) -> bool:
    return x.dtype.kind == "f" and bool(np.isnan(x).any())
