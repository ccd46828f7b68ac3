"""Convolution and pooling, one kernel position at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autoscan.oracle.corrections import Undefined, correction, left_open, other_readings
from autoscan.oracle.errors import ReferenceFailure
from autoscan.values import Array

_COLUMN_ELEMENTS = 1 << 22  # of the unfolded input, at a time
_CUT = "cut"  # no attribute of ONNX's: how half of a negative padding is rounded, if it counts


@dataclass(frozen=True)
class _Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # of windows

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def positions(self) -> Array:
        """In the unpadded input, per window and kernel position."""
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def _axes(shape: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]) -> list[_Axis]:
    rank, auto_pad = len(kernel), attributes.get("auto_pad") or "NOTSET"
    strides = attributes.get("strides") or [1] * rank
    dilations = attributes.get("dilations") or [1] * rank
    pads = (auto_pad == "NOTSET" and attributes.get("pads")) or [0] * (2 * rank)
    axes = []
    for i, size in enumerate(shape[2:]):
        stride, span = strides[i], (kernel[i] - 1) * dilations[i] + 1
        before, after = pads[i], pads[rank + i]
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            total = (count - 1) * stride + span - size
            if total < 0 and _CUT in attributes:
                before = attributes[_CUT](total / 2)
            else:
                total = max(0, total)
                before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        elif attributes.get("ceil_mode") and auto_pad == "NOTSET":
            count = -(-(size + before + after - span) // stride) + 1
            count -= (count - 1) * stride >= size + before  # it would start in the padding
        else:
            count = (size + before + after - span) // stride + 1
        if count < 0:
            raise ReferenceFailure("the kernel is larger than the padded input")
        axes.append(_Axis(size, kernel[i], stride, dilations[i], before, after, count))
    return axes


def _last(*index: Any) -> Any:
    """An index into the last axes."""
    return (..., *index)


def _windows(x: Array, axes: list[_Axis], fill: Any) -> Array:
    """A view of shape [N, C, *windows, *kernel]."""
    if any(a.before < 0 for a in axes):
        x = x[_last(*(slice(max(0, -a.before), None) for a in axes))]
        axes = [replace(a, before=0, size=a.size + a.before) if a.before < 0 else a for a in axes]
    reach = [max(a.count - 1, 0) * a.stride + a.span - a.before for a in axes]
    shape = [a.before + max(end, a.size) for a, end in zip(axes, reach, strict=True)]
    if tuple(shape) != x.shape[2:]:
        padded = np.full((*x.shape[:2], *shape), fill, x.dtype)
        padded[_last(*(slice(a.before, a.before + a.size) for a in axes))] = x
        x = padded
    view = sliding_window_view(x, [a.span for a in axes], tuple(range(2, x.ndim)))
    starts = (slice(0, a.count * a.stride, a.stride) for a in axes)
    return view[_last(*starts, *(slice(None, None, a.dilation) for a in axes))]


def _taps(x: Array, axes: list[_Axis], fill: Any) -> Iterator[Array]:
    view = _windows(x, axes, fill)
    for position in itertools.product(*(range(a.kernel) for a in axes)):
        yield view[_last(*position)]


def _with_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += bias.reshape(-1, *[1] * (y.ndim - 2))
    return y


def _require_kernel_shape(w: Array, attributes: dict[str, Any]) -> None:
    """ONNX's inference believes the attribute, and never looks at the weights."""
    if list(attributes.get("kernel_shape") or w.shape[2:]) != list(w.shape[2:]):
        raise Undefined("kernel_shape is not the shape of the weights")


@correction("Conv")
def conv(x: Array, w: Array, b: Array | None = None, *, attributes: dict[str, Any]) -> Array:
    _require_kernel_shape(w, attributes)
    axes, group = _axes(x.shape, w.shape[2:], attributes), attributes.get("group", 1)
    rank, counts = len(axes), [a.count for a in axes]
    depth, places = math.prod(w.shape[1:]), math.prod(counts)
    filters = w.reshape(group, w.shape[0] // group, depth)
    y = np.empty((x.shape[0], w.shape[0], *counts), np.result_type(x, w))
    batch = max(1, _COLUMN_ELEMENTS // max(1, group * depth * places))
    for start in range(0, x.shape[0], batch):
        view = _windows(x[start : start + batch], axes, 0)
        view = view.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
        columns = view.reshape(len(view), group, depth, places)
        y[start : start + batch] = (filters @ columns).reshape(len(view), *y.shape[1:])
    return _with_bias(y, b)


@correction("ConvTranspose")
def conv_transpose(
    x: Array, w: Array, b: Array | None = None, *, attributes: dict[str, Any]
) -> Array:
    _require_kernel_shape(w, attributes)
    rank, group, sizes = x.ndim - 2, attributes["group"], x.shape[2:]
    strides = attributes.get("strides") or [1] * rank
    dilations = attributes.get("dilations") or [1] * rank
    whole = [
        (sizes[i] - 1) * strides[i] + (w.shape[2 + i] - 1) * dilations[i] + 1 for i in range(rank)
    ]
    crops = [_crop(i, whole[i], sizes[i] * strides[i], rank, attributes) for i in range(rank)]
    margins = [max(0, -start) for start, _ in crops]
    shape = [
        m + max(n, start + size) for m, n, (start, size) in zip(margins, whole, crops, strict=True)
    ]
    y = np.zeros((x.shape[0], w.shape[1] * group, *shape))
    inputs = x.reshape(x.shape[0], group, x.shape[1] // group, math.prod(sizes))
    for position in np.ndindex(*w.shape[2:]):
        filters = w[_last(*position)].reshape(group, w.shape[0] // group, w.shape[1])
        firsts = [m + p * d for m, p, d in zip(margins, position, dilations, strict=True)]
        region = [slice(f, f + n * s, s) for f, n, s in zip(firsts, sizes, strides, strict=True)]
        y[_last(*region)] += (filters.swapaxes(1, 2) @ inputs).reshape(*y.shape[:2], *sizes)
    kept = (slice(max(0, start), max(0, start) + size) for start, size in crops)
    return _with_bias(y[_last(*kept)], b)


def _crop(i: int, whole: int, same: int, rank: int, attributes: dict[str, Any]) -> tuple[int, int]:
    """Where the output starts in the full transposed convolution, and its size."""
    auto_pad = attributes["auto_pad"]
    whole += (attributes.get("output_padding") or [0] * rank)[i]
    if attributes.get("output_shape") or auto_pad.startswith("SAME"):
        size = attributes["output_shape"][i - rank] if attributes.get("output_shape") else same
        total = max(0, whole - size)  # an output that is larger grows at its end
        return (total // 2 if auto_pad == "SAME_UPPER" else total - total // 2), size
    pads = (auto_pad == "NOTSET" and attributes.get("pads")) or [0] * (2 * rank)
    return pads[i], whole - pads[i] - pads[rank + i]


@left_open("Conv", "ConvTranspose")
def infinite_weight_on_padding(
    x: Array, w: Array, *, attributes: dict[str, Any], op_type: str
) -> Array | None:
    """Padding, and the zeros that spread a transposed input, may be multiplied or skipped."""
    if np.isfinite(w).all():
        return None
    special = (~np.isfinite(w)).astype(np.float64)
    per_channel = special.sum(tuple(range(2, w.ndim)))
    if op_type == "Conv":
        function, total = conv, per_channel.sum(1)
    else:
        function, total = (
            conv_transpose,
            per_channel.reshape(attributes["group"], -1, w.shape[1]).sum(1),
        )
    met = function(np.ones((1, *x.shape[1:])), special, attributes=attributes)
    return met < total.reshape(-1, *[1] * (w.ndim - 2))


@correction("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return x.sum(tuple(range(2, x.ndim)), keepdims=True) / math.prod(x.shape[2:])


@correction("GlobalLpPool")
def global_lp_pool(x: Array, *, p: float) -> Array:
    """`onnx.reference` adds logarithms, which costs a long float64 sum its last digits."""
    axes, sizes = tuple(range(2, x.ndim)), np.abs(x)
    _, exponent = np.frexp(sizes.max(axes, keepdims=True, initial=0))  # keeps the powers in range
    total = (np.ldexp(sizes, -exponent) ** p).sum(axes, keepdims=True)
    return np.ldexp(total ** (1 / p), exponent)


def _per_window(axes: list[_Axis], counts: list[Array]) -> Array:
    return math.prod(np.ix_(*counts), start=np.ones([a.count for a in axes], np.int64))


def _inside(axes: list[_Axis]) -> Array:
    """How many elements of the input each window holds."""
    return _per_window(axes, [((a.positions >= 0) & (a.positions < a.size)).sum(1) for a in axes])


def _window_sum(x: Array, axes: list[_Axis]) -> Array:
    total = np.zeros((*x.shape[:2], *(a.count for a in axes)))
    for tap in _taps(x, axes, 0):
        total += tap
    return total


@other_readings("AveragePool", "LpPool", "MaxPool")
def negative_padding(x: Array, *, attributes: dict[str, Any]) -> list[dict[str, Any]]:
    """Where the windows leave the last elements out, the formula for SAME gives less than 0.

    The first reading pads by nothing. The others cut half of it off at each end.
    """
    if not attributes["auto_pad"].startswith("SAME") or not x.size:
        return []
    readings: list[dict[str, Any]] = [{_CUT: math.floor}, {_CUT: math.ceil}]
    layouts = (_axes(x.shape, attributes["kernel_shape"], attributes | each) for each in readings)
    shifts = [any(a.before < 0 for a in axes) for axes in layouts]
    return list(itertools.compress(readings, shifts))


@correction("AveragePool")
def average_pool(x: Array, *, attributes: dict[str, Any]) -> Array:
    axes = _axes(x.shape, attributes["kernel_shape"], attributes)
    if attributes.get("count_include_pad"):
        # What ceil_mode adds beyond the padding is not padding.
        counts = _per_window(axes, [(a.positions < a.size + a.after).sum(1) for a in axes])
    else:
        counts = _inside(axes)
    return _window_sum(x, axes) / counts


@correction("LpPool")
def lp_pool(x: Array, *, p: float, attributes: dict[str, Any]) -> Array:
    axes = _axes(x.shape, attributes["kernel_shape"], attributes)
    return _window_sum(np.abs(x) ** p, axes) ** (1 / p)


@correction("MaxPool")
def max_pool(x: Array, *, attributes: dict[str, Any], n_outputs: int) -> tuple[Array, ...]:
    axes = _axes(x.shape, attributes["kernel_shape"], attributes)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y = np.full((*x.shape[:2], *(a.count for a in axes)), lowest, x.dtype)
    for tap in _taps(x, axes, lowest):
        np.maximum(y, tap, out=y)
    if n_outputs == 1:
        return (y,)
    indices = np.full(y.shape, -1)
    for tap, index in zip(_taps(x, axes, lowest), _index_taps(x, axes, attributes), strict=True):
        np.copyto(indices, index, where=(indices < 0) & ((tap == y) | (tap != tap)))
    return y, indices


def _index_taps(x: Array, axes: list[_Axis], attributes: dict[str, Any]) -> Iterator[Array]:
    """MaxPool's index of each element; -1 in the padding."""
    places = math.prod(x.shape[2:])
    within = np.arange(places).reshape(
        x.shape[2:], order="F" if attributes["storage_order"] else "C"
    )
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(axes))
    return _taps(planes * places + within, axes, -1)


def may_be_maximum(low: Array, high: Array, attributes: dict[str, Any], indices: Array) -> Array:
    """Whether each index names an element of its window that no other is sure to exceed."""
    axes = _axes(low.shape, attributes["kernel_shape"], attributes)
    (least,) = max_pool(low, attributes=attributes, n_outputs=1)
    (number,) = max_pool(np.fmax(low, -np.inf), attributes=attributes, n_outputs=1)
    fits = (_inside(axes) == 0) | (np.isnan(least) & (number == -np.inf))  # it holds no number
    taps = _taps(high, axes, -np.inf)
    for tap, index in zip(taps, _index_taps(low, axes, attributes), strict=True):
        fits |= (index == indices) & (index >= 0) & ~(tap < least)
    return np.asarray(fits)


@left_open("MaxPool")
def unordered_windows(
    x: Array, *, attributes: dict[str, Any], results: list[Array]
) -> tuple[Array, ...]:
    """The spec gives no maximum of nothing or of NaN, and no index among equals."""
    axes = _axes(x.shape, attributes["kernel_shape"], attributes)
    values = np.isnan(results[0]) | (_inside(axes) == 0)
    if len(results) == 1:
        return (values,)
    ties = sum(tap == results[0] for tap in _taps(x.astype(np.float64), axes, np.nan))
    return values, values | (ties > 1)


@left_open("GlobalMaxPool")
def unordered_channels(*, result: Array) -> Array:
    return np.isnan(result)


@left_open("AveragePool")
def empty_windows(x: Array, *, attributes: dict[str, Any]) -> Array | None:
    if attributes.get("count_include_pad"):
        return None
    return _inside(_axes(x.shape, attributes["kernel_shape"], attributes)) == 0
