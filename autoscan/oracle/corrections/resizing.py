"""Resize and Upsample. `onnx.reference` lacks their early versions, and rounds large integers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open, open_size
from autoscan.oracle.precision import FLOAT32, precision_of
from autoscan.oracle.taps import Taps, Weigh, along, drift_of, filtered, nearest
from autoscan.values import Array

_CROP = "tf_crop_and_resize"
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# Scales are float32 whatever the data is, and so may positions be.
_UNIT = precision_of(FLOAT32).unit


@correction("Upsample", since=9)
@correction("Resize", until=10)
def upsample(x: Array, scales: Array, *, mode: str, weigh: Weigh = None) -> Array:
    """The text gives only the shape. ONNX's tests and its version converter give the rest."""
    settings = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    return resize(x, None, scales, attributes=settings | {"nearest_mode": "floor"}, weigh=weigh)


@left_open("Resize", until=10)
def shrinks_between_pixels(x: Array, scales: Array, *, mode: str, result: Array) -> Array:
    """Nothing says which pixel is kept: ONNX's converter rounds down, and ONNX Runtime up."""
    between = np.zeros(result.shape, bool)
    for steps, scale in zip(np.ix_(*map(range, result.shape)), scales.tolist(), strict=True):
        between |= (steps / scale % 1 != 0) & (scale < 1 and mode == "nearest")
    return between


@correction("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    attributes: dict[str, Any],
    weigh: Weigh = None,
    pick: np.ufunc | None = None,
) -> Array:
    """`pick` chooses between the pixels that rounding may make the nearest."""
    if scales is not None and not (np.isfinite(scales) & (scales > 0)).all():
        raise Undefined("a scale must be greater than 0")
    axes = [axis % x.ndim for axis in attributes.get("axes") or range(x.ndim)]
    factors, lengths = _targets([x.shape[axis] for axis in axes], scales, sizes, attributes)
    crops = attributes["coordinate_transformation_mode"] == _CROP
    regions = np.reshape(roi, (2, -1)).T if crops and roi is not None else [(0, 1)] * len(axes)
    dtype, mixes = x.dtype, attributes["mode"] != "nearest"
    result = x.astype(np.float64) if mixes else x
    outside = np.zeros([1] * x.ndim, bool)
    for axis, scale, length, region in zip(axes, factors, lengths, regions, strict=True):
        extent = x.shape[axis]
        if not extent and length:
            raise Undefined("an empty axis has nothing to interpolate")
        position, drift = _positions(extent, length, scale, region, attributes)
        # A backend may give the neighbours along a spatial axis a weight of 0, even if it stays.
        is_spatial = axis >= min(2, x.ndim - 2) or x.ndim == 3
        if np.array_equal(position, np.arange(extent)) and scale == 1 and not is_spatial:
            continue
        beyond = np.maximum(-position, position - (extent - 1))
        if pick:
            ends = (_taps(position + d, drift, extent, scale, attributes) for d in (-drift, drift))
            result = pick(*(result.take(taps.elements[:, 0], axis) for taps in ends))
            edge = (crops & (beyond > -drift)).reshape([-1] + [1] * (x.ndim - axis - 1))
            result = np.where(edge, pick(result, attributes["extrapolation_value"]), result)
            continue
        taps = _taps(position, drift, extent, scale, attributes)
        if crops:
            taps = taps.zeroed(beyond[:, None] > 0).opened(np.abs(beyond) < drift)
            outside = outside | (beyond > 0).reshape([-1] + [1] * (x.ndim - axis - 1))
        result = along(result, axis, taps, weigh)
    if outside.any() and not weigh:
        result = np.where(
            outside, np.array(attributes["extrapolation_value"], result.dtype), result
        )
    return np.rint(result) if mixes and dtype.kind in "iu" else result


@left_open("Resize", since=11)
def shifts_an_axis_that_stays(
    x: Array, *_: Array | None, attributes: dict[str, Any], result: Array
) -> Array:
    """The formula of tf_half_pixel_for_nn moves it by half a pixel. Runtimes mostly skip it."""
    shifts = attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn"
    if attributes["mode"] == "nearest":
        shifts &= attributes["nearest_mode"] in ("ceil", "round_prefer_ceil")
    stays = any(old == new > 1 for old, new in zip(x.shape[2:], result.shape[2:], strict=True))
    return np.full(result.shape, shifts and stays)


def _targets(
    extents: list[int], scales: Array | None, sizes: Array | None, attributes: dict[str, Any]
) -> tuple[list[float], list[int]]:
    """Each axis's scale and new length."""
    if sizes is None or not sizes.size:
        factors = np.asarray(scales).tolist()
        return factors, [math.floor(n * s) for n, s in zip(extents, factors, strict=True)]
    factors = [size / n if n else 1.0 for size, n in zip(sizes.tolist(), extents, strict=True)]
    policy = attributes.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return factors, sizes.tolist()
    common = min(factors) if policy == "not_larger" else max(factors)
    return [common] * len(extents), [math.floor(common * n + 0.5) for n in extents]


@open_size("Resize", "Upsample", since=9)
def size_decided_by_rounding(
    x: Array, *operands: Array | None, attributes: dict[str, Any], opset: int
) -> str | None:
    """In float32, 10 times 0.7 is 7. The exact product of that float32 and 10 is just below."""
    scales, sizes = (*operands[opset >= 11 :], None, None)[:2]
    extents = [x.shape[axis] for axis in attributes.get("axes") or range(x.ndim)]
    factors, lengths = _targets(extents, scales, sizes, attributes)
    by_scales = sizes is None or not sizes.size
    if not by_scales and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        return None
    for extent, factor, length in zip(extents, factors, lengths, strict=True):
        product = float(np.float32(extent) * np.float32(factor))
        other = math.floor(product if by_scales else product + 0.5)
        if other != length:
            return (
                f"rounding decides whether Resize makes {min(length, other)} or "
                f"{max(length, other)} of {extent} × {np.float32(factor)!s}"
            )
    return None


def _positions(
    extent: int, length: int, scale: float, region: Any, attributes: dict[str, Any]
) -> tuple[Array, Array]:
    """Where each output element lies in the input, and how far rounding may move that."""
    transform = attributes["coordinate_transformation_mode"]
    steps = np.arange(length, dtype=np.float64)
    if scale == 1 and transform != _CROP:  # not even tf_half_pixel_for_nn moves such an axis
        return steps, np.zeros(length)
    if transform in ("align_corners", _CROP):
        start, end = (edge * (extent - 1) for edge in region)
        step = (end - start) / max(length - 1, 1)
        position = start + steps * step
        if length == 1 and transform == _CROP:
            position[0] = (start + end) / 2
        is_exact = all((number * 256) % 1 == 0 for number in (start, step))
        size = abs(start) + np.abs(position - start)
    else:
        position = (steps + (transform != "asymmetric") / 2) / scale
        size = position
        if "half_pixel" in transform and transform != "tf_half_pixel_for_nn":
            position = position - 0.5
        if transform == "half_pixel_symmetric":
            position, size = position + (extent - length / scale) / 2, size + extent
        if transform == "pytorch_half_pixel" and length == 1:
            position = np.zeros(1)
        is_exact = math.log2(scale) % 1 == 0
        is_exact &= transform != "half_pixel_symmetric" or length == extent * scale
    return position, drift_of(size, 0.0 if is_exact else _UNIT)


def _taps(
    position: Array, drift: Array, extent: int, scale: float, attributes: dict[str, Any]
) -> Taps:
    if attributes["mode"] == "nearest":
        rounding = _ROUNDINGS[attributes["nearest_mode"]]
        return nearest(position, drift, lambda at: np.clip(rounding(at), 0, extent - 1))
    if attributes["mode"] == "linear" and not attributes.get("antialias"):
        position = np.clip(position, 0, extent - 1)  # the same result, by other neighbours
    taps = filtered(
        position,
        drift + drift_of(1, _UNIT),
        cubic=attributes["cubic_coeff_a"] if attributes["mode"] == "cubic" else None,
        stretch=max(1, 1 / scale) if attributes.get("antialias") else 1,
    )
    if attributes.get("exclude_outside"):
        taps = taps.zero_padded(extent)
    total = taps.weight.sum(-1, keepdims=True)
    total[total == 0] = 1
    return Taps(taps.elements, taps.weight / total, 2 * taps.slack / np.abs(total)).clamped(extent)
