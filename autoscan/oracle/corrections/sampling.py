"""GridSample, AffineGrid, DeformConv and Col2Im, over which `onnx.reference` takes seconds."""

import math
from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open, undefined
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.precision import DType, is_real, precision_of
from autoscan.oracle.taps import Taps, Weigh, at_points, drift_of, filtered, nearest
from autoscan.values import Array

_CUBIC_COEFFICIENT = -0.75


@undefined("GridSample")
def samples_at_no_finite_position(x: Array, grid: Array) -> bool:
    return not np.isfinite(grid).all()


@correction("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    attributes: dict[str, Any],
    dtypes: list[DType],
    weigh: Weigh = None,
    kept: list[Taps] | None = None,
) -> Array:
    """`kept` takes the taps along to the next call, if that has the same positions."""
    unit = max(precision_of(dtype).unit for dtype in dtypes if is_real(dtype))
    if attributes["mode"] != "nearest":
        x = x.astype(np.float64, copy=False)
    if len(x) != len(grid):
        raise ReferenceFailure("GridSample has more or fewer grids than images")
    axes = [] if kept is None else kept
    for axis in range(len(axes), x.ndim - 2):
        axes.append(_grid_taps(grid[..., -1 - axis], x.shape[2 + axis], unit, attributes))
    return at_points(x, axes, weigh)


def _grid_taps(normalised: Array, extent: int, unit: float, attributes: dict[str, Any]) -> Taps:
    mode, padding = attributes["mode"], attributes["padding_mode"]
    aligned = attributes["align_corners"]
    position = ((normalised + 1) * (extent - aligned) - (1 - aligned)) / 2
    size = (np.abs(normalised) + 1) * extent / 2
    outside = np.maximum(-position, position - (extent - 1))
    if mode == "nearest":
        is_exact = (normalised * 4 % 1 == 0) & (size * 16 * unit < 1)
        taps = nearest(position, drift_of(size * ~is_exact, unit), np.rint)
        # A mirror changes which neighbour is the even one, and may come before or after rounding.
        taps = taps.opened((padding == "reflection") & (outside > 0) & (position % 1 == 0.5))
    elif "cubic" in mode:
        taps = filtered(position, drift_of(size + 1, unit), cubic=_CUBIC_COEFFICIENT)
        # Just outside, it matters whether the position or each tap is moved to the border.
        taps = taps.opened((padding == "border") & (outside > 0) & (outside < 1))
    else:
        position = np.clip(position, 0, extent - 1) if padding == "border" else position
        taps = filtered(position, drift_of(size + 1, unit))
    if padding == "zeros":
        return taps.zero_padded(extent)
    if padding == "border":
        return taps.clamped(extent)
    period = max(2 * (extent - aligned), 1)
    index = taps.elements % period
    return taps._replace(elements=np.where(index < extent, index, period - index - (1 - aligned)))


@correction("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    extents = size.tolist()[2:]
    if align_corners and 1 in extents:
        raise Undefined("a lone pixel cannot be both corners")
    lines = [(2 * np.arange(n) + 1 - n) / (n - align_corners) for n in extents]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extents)], axis=-1)
    return np.asarray(np.einsum("nij,...j->n...i", theta, points))


@left_open("AffineGrid")
def infinity_at_the_centre(theta: Array, *, result: Array) -> Array:
    """The centre's coordinate may or may not round to 0, which makes NaN of an infinity."""
    return np.isinf(theta).any(-1).reshape(len(theta), *[1] * (result.ndim - 2), -1)


def _window_positions(
    image: tuple[int, ...], kernel: tuple[int, ...], attributes: dict[str, Any]
) -> list[Array]:
    """Per axis, the position in the image of each tap of each window: [*kernel, *windows]."""
    rank = len(image)
    pads = attributes.get("pads") or [0] * 2 * rank
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    counts = [
        (image[a] + pads[a] + pads[a + rank] - (kernel[a] - 1) * dilations[a] - 1) // strides[a] + 1
        for a in range(rank)
    ]
    grid = np.indices((*kernel, *counts))
    return [grid[a] * dilations[a] + grid[rank + a] * strides[a] - pads[a] for a in range(rank)]


@correction("Col2Im")
def col2im(
    columns: Array, image_shape: Array, block_shape: Array, *, attributes: dict[str, Any]
) -> Array:
    image, block = tuple(image_shape.tolist()), tuple(block_shape.tolist())
    positions = _window_positions(image, block, attributes)
    inside = np.all([(at >= 0) & (at < n) for at, n in zip(positions, image, strict=True)], axis=0)
    leading = (len(columns), columns.shape[1] // math.prod(block))
    result = np.zeros((*leading, *image), columns.dtype)
    values = columns.reshape(*leading, *inside.shape)[:, :, inside]
    targets: Any = (..., *(at[inside] for at in positions))
    np.add.at(result, targets, values)
    return result


@correction("DeformConv")
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    attributes: dict[str, Any],
    dtypes: list[DType],
    weigh: Weigh = None,
    kept: list[Taps] | None = None,
) -> Array:
    (batch, channels), image = x.shape[:2], x.shape[2:]
    group, offset_group = attributes["group"], attributes["offset_group"]
    taps, windows = math.prod(w.shape[2:]), offset.shape[2:]
    regular = [at.reshape(taps, -1) for at in _window_positions(image, w.shape[2:], attributes)]
    count, unit = math.prod(windows), precision_of(dtypes[0]).unit
    shifts = offset.reshape(batch * offset_group, taps, len(image), count)
    images = x.reshape(batch * offset_group, channels // offset_group, *image)
    axes = [] if kept is None else kept
    for axis in range(len(axes), len(image)):
        position = regular[axis] + shifts[:, :, axis]
        drift = drift_of(np.abs(position) + 1, unit)
        axes.append(filtered(position, drift).zero_padded(image[axis]))
    columns = at_points(images, axes, weigh)
    columns = columns.reshape(batch, offset_group, images.shape[1], taps, count)
    if mask is not None:
        columns *= mask.reshape(batch, offset_group, 1, taps, count)
    filters = w.reshape(group, len(w) // group, -1)
    result = filters @ columns.reshape(batch, group, filters.shape[2], count)
    result = result.reshape(batch, len(w), count) + (0 if bias is None else bias[:, None])
    return result.reshape(batch, len(w), *windows)
