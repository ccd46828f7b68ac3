"""RoiAlign and MaxRoiPool. Where the text is silent they follow Caffe, as all backends do."""

import math
from typing import Any

import numpy as np

from autoscan.oracle.corrections import correction, left_open, undefined
from autoscan.oracle.precision import DType, precision_of
from autoscan.oracle.taps import Weigh, along, drift_of, filtered
from autoscan.values import Array


@correction("RoiAlign")
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    attributes: dict[str, Any],
    dtypes: list[DType],
    weigh: Weigh = None,
) -> Array:
    """Mode max pools the interpolated samples, as the text says.

    `onnx.reference` takes the largest of the four weighted terms of an interpolation instead.
    """
    bins = attributes["output_height"], attributes["output_width"]
    shifted = attributes.get("coordinate_transformation_mode") == "half_pixel"
    unit = precision_of(dtypes[0]).unit
    # A region without samples has no defined value.
    result = np.full((len(rois), x.shape[1], *bins), np.inf if weigh else 0.0)
    for row, roi in enumerate(rois * attributes["spatial_scale"] - shifted / 2):
        samples = x[batch_indices[row]]
        for axis, start, end in ((2, roi[0], roi[2]), (1, roi[1], roi[3])):
            span = end - start if shifted else max(end - start, 1)
            extent, per_bin = samples.shape[axis], span / bins[axis - 1]
            count = bins[axis - 1] * (attributes["sampling_ratio"] or max(math.ceil(per_bin), 0))
            position = start + (np.arange(count) + 0.5) * span / max(count, 1)
            drift = drift_of(abs(start) + abs(span) + 1, unit)
            beyond = np.maximum(-1 - position, position - extent)
            taps = filtered(np.clip(position, 0, extent - 1), 2 * drift).clamped(extent)
            taps = taps.zeroed(beyond[:, None] > 0)
            miscounts = (
                not attributes["sampling_ratio"] and 0 < abs(per_bin - round(per_bin)) < drift
            )
            samples = along(samples, axis, taps.opened(miscounts | (abs(beyond) < drift)), weigh)
        if samples.size:
            grouped = samples.reshape(
                len(samples), bins[0], -1, bins[1], samples.shape[2] // bins[1]
            )
            # A maximum is as far off as any one sample, and so at most as far as all together.
            pool = np.mean if attributes["mode"] == "avg" else np.sum if weigh else np.max
            result[row] = pool(grouped, axis=(2, 4))
    return result


def _bins(start: int, end: int, count: int, extent: int, unit: float) -> list[slice]:
    """A positive `unit` widens the bins as far as rounding may, and a negative one narrows them."""
    size = max(end - start + 1, 1)
    edges = np.arange(count + 1) * size / count
    drift = np.sign(unit) * drift_of(edges, unit) * (size / count * 4 % 1 != 0)
    lows = np.clip(np.floor(edges - drift) + start, 0, extent).astype(int)
    highs = np.clip(np.ceil(edges + drift) + start, 0, extent).astype(int)
    return [slice(low, high) for low, high in zip(lows[:-1], highs[1:], strict=True)]


@undefined("MaxRoiPool")
def a_region_names_no_image(x: Array, rois: Array) -> bool:
    return rois.ndim == 2 and not ((rois[:, :1] >= 0) & (rois[:, :1] < len(x))).all()


@correction("MaxRoiPool")
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float, unit: float = 0.0
) -> Array:
    result = np.zeros((len(rois), x.shape[1], *pooled_shape))
    corners = np.floor(rois[:, 1:] * spatial_scale + 0.5).astype(int)
    for row, (left, top, right, bottom) in enumerate(corners):
        image = x[int(rois[row, 0])]
        columns = _bins(left, right, pooled_shape[1], x.shape[3], unit)
        for i, rows in enumerate(_bins(top, bottom, pooled_shape[0], x.shape[2], unit)):
            for j, cells in enumerate(columns):
                if (window := image[:, rows, cells]).size:
                    result[row, :, i, j] = window.max(axis=(1, 2))
    return result


@left_open("MaxRoiPool")
def decided_by_rounding(
    x: Array, rois: Array, *, attributes: dict[str, Any], dtypes: list[DType]
) -> Array:
    """Also NaN, of which the text says nothing, and corners halfway between negative pixels."""
    unit = max(precision_of(dtypes[0]).unit, 2.0**-24)  # spatial_scale is a float32
    wide, narrow = (max_roi_pool(x, rois, **attributes, unit=u) for u in (unit, -unit))
    corners = rois[:, 1:] * attributes["spatial_scale"]
    ties = ((corners < 0) & (corners % 1 == 0.5)).any(axis=1)
    return np.asarray((wide != narrow) | ties[:, None, None, None])
