"""Reductions of integers, and the order of NaN.

ReduceMax and ReduceMin propagate NaN, as the text likens them to numpy. It gives ArgMax, ArgMin
and TopK no order of NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.oracle.corrections import correction, left_open, undefined
from autoscan.values import Array

_THROUGH_REALS = {
    "ReduceL2": lambda x, **how: np.sqrt(np.square(x).sum(**how)),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": lambda x, **how: np.logaddexp.reduce(x, **how),
}
_TERMS = {"ReduceL1": abs, "ReduceSumSquare": lambda x: x * x}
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
    if x.dtype.kind in "iu" or x.ndim == 0:  # it also fails on a scalar
        return _in_reals(x, axes, op_type, attributes)
    return NotImplemented


@correction("ReduceMean")
def mean_of_integers(
    x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int | None
) -> Any:
    """`onnx.reference` divides in float64, which rounds a large sum."""
    if x.dtype.kind not in "iu" or not x.size:
        return NotImplemented
    total = x.sum(_axes(x, axes, noop_with_empty_axes), x.dtype, keepdims=bool(keepdims))
    wide = np.asarray(total, np.uint64 if x.dtype.kind == "u" else np.int64)
    count = wide.dtype.type(x.size // wide.size)
    return np.asarray((wide - np.fmod(wide, count)) // count).astype(x.dtype)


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


def _overflows(x: Array, op_type: str, fold: Callable[[Any, Array], Any]) -> Any:
    """Whether a partial result may leave the type's range. Some backends wrap, others saturate."""
    if x.dtype.kind not in "iu":
        return None
    limits, exact = np.iinfo(x.dtype), x.astype(object)
    if "Prod" in op_type:
        return fold(np.multiply, np.maximum(np.abs(x.astype(np.float64)), 1)) >= limits.max
    terms = np.asarray(_TERMS.get(op_type, lambda terms: terms)(exact), object)
    most, least = (fold(np.add, np.where(side, terms, 0)) for side in (terms > 0, terms < 0))
    return np.asarray((most > limits.max) | (least < limits.min), bool)


@left_open("ReduceSum", "ReduceMean", "ReduceProd", *_TERMS)
def reduction_overflows(
    x: Array, axes: Any = None, *, op_type: str, keepdims: int, noop_with_empty_axes: int | None
) -> Any:
    if not x.size:
        return op_type == "ReduceMean"  # the mean of nothing
    how = {"axis": _axes(x, axes, noop_with_empty_axes), "keepdims": bool(keepdims)}
    return _overflows(x, op_type, lambda step, terms: step.reduce(terms, **how))


@left_open("CumSum", "CumProd")
def running_result_overflows(x: Array, axis: Array, *, op_type: str, reverse: int) -> Any:
    along = axis.item()
    flipped = (along,) if reverse else ()
    return _overflows(
        x,
        op_type,
        lambda step, terms: np.flip(step.accumulate(np.flip(terms, flipped), along), flipped),
    )


@undefined("ArgMax", "ArgMin")
def along_an_empty_axis(x: Array, *, axis: int) -> bool:
    return x.shape[axis] == 0


@left_open("ArgMax", "ArgMin")
def extreme_of_nan(x: Array, *, axis: int, keepdims: int) -> Any:
    return np.isnan(x).any(axis, keepdims=bool(keepdims)) if x.dtype.kind == "f" else None


@left_open("TopK")
def order_with_nan(x: Array, *, axis: int) -> Any:
    return np.isnan(x).any(axis, keepdims=True) if x.dtype.kind == "f" else None
