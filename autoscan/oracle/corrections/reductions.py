"""Reductions of integers that pass through real numbers, and the order of NaN.

ReduceMax and ReduceMin propagate NaN, as the text likens them to numpy. ArgMax and ArgMin give
the index of that maximum or minimum. `onnx.reference` does both.
"""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import correction, left_open, undefined
from autoscan.values import Array

_THROUGH_REALS = {
    "ReduceL2": lambda x, **how: np.sqrt(np.square(x).sum(**how)),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": lambda x, **how: np.logaddexp.reduce(x, **how),
}
_FLOAT32_NOISE = 1e-6


def _axes(x: Array, axes: Any, noop_with_empty_axes: int | None) -> tuple[int, ...]:
    if axes is not None and len(axes):
        return tuple(int(axis) % x.ndim for axis in axes)
    return () if noop_with_empty_axes else tuple(range(x.ndim))


def _in_reals(x: Array, axes: Any, op_type: str, attributes: dict[str, Any]) -> Array:
    reduced = _axes(x, axes, attributes.get("noop_with_empty_axes"))
    how = {"axis": reduced, "keepdims": bool(attributes["keepdims"])}
    return np.asarray(_THROUGH_REALS[op_type](x.astype(np.float64), **how))


@correction(*_THROUGH_REALS)
def of_integers(x: Array, axes: Any = None, *, op_type: str, attributes: dict[str, Any]) -> Any:
    """The result is cast, as in these operators' function bodies. `onnx.reference` refuses."""
    return _in_reals(x, axes, op_type, attributes) if x.dtype.kind in "iu" else NotImplemented


@left_open(*_THROUGH_REALS)
def cast_decided_by_rounding(
    x: Array, axes: Any = None, *, op_type: str, attributes: dict[str, Any]
) -> Any:
    if x.dtype.kind not in "iu":
        return None
    value = _in_reals(x, axes, op_type, attributes)
    noise = _FLOAT32_NOISE * (np.abs(value) + 1)
    near_whole = np.trunc(value - noise) != np.trunc(value + noise)
    if op_type == "ReduceL2":  # a square root is exact, unless the sum has overflowed
        return (near_whole & (value % 1 != 0)) | (value**2 > min(np.iinfo(x.dtype).max, 2**24))
    return near_whole | ~np.isfinite(value)


@left_open("ReduceMean")
def mean_without_a_sum(
    x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int | None
) -> Any:
    """The mean of nothing, or of integers whose sum overflows."""
    reduced = _axes(x, axes, noop_with_empty_axes)
    if x.dtype.kind not in "iu" or not x.size:
        return not x.size
    total = np.abs(x.astype(np.float64)).sum(reduced, keepdims=bool(keepdims))
    return total >= np.iinfo(x.dtype).max


@undefined("ArgMax", "ArgMin")
def along_an_empty_axis(x: Array, *, axis: int) -> bool:
    return x.shape[axis] == 0


@left_open("TopK")
def order_with_nan(x: Array, *, axis: int) -> Any:
    return np.isnan(x).any(axis, keepdims=True) if x.dtype.kind == "f" else None
