"""Resize and Upsample."""

import math
from collections.abc import Sequence

import numpy as np

from autoscan.ops import CHANNEL_LAYOUTS, NodeBuilder, Tensor, spec
from autoscan.values import is_float

_MAX_INPUT, _MAX_GROWTH = 1024, 32
# As float32, none lies below its decimal value. Otherwise the size floor(extent * scale) would
# depend on the precision of that product: 10 * 0.7 is 7 in float32, and less in float64.
_UP = (2.0, 1.0, 3.0, 1.5, 2.0, 1.25, 2.5, 1.7, 4.0)
_DOWN = (0.5, 0.75, 0.6, 0.25, 0.8, 1 / 3)
_CUBIC, _CUBIC_IN_3D = "cubic in one or two dimensions", "cubic in three dimensions"
_CROP = "tf_crop_and_resize"
_TRANSFORMS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", _CROP)
_TRANSFORMS_OF_VERSION = {11: ("tf_half_pixel_for_nn",), 19: ("half_pixel_symmetric",)}


def _image(node: NodeBuilder) -> tuple[Tensor, list[int]]:
    """The input, and the axes that change: mostly the spatial ones."""
    draw = node.draw
    if not node.is_free or draw.chance(0.2):
        x = node.input("X", rank=(1, 5), min_size=1, max_elements=_MAX_INPUT)
    else:
        spatial = 2 if node.graph.prefer_rank == 4 else draw.one_of([2, 2, 2, 1, 3])
        batch = 0 if draw.chance(0.03) else draw.integer(1, 2)
        extents = draw.shape(spatial, min_size=1, max_elements=200)
        x = node.input("X", [batch, draw.one_of([1, 2, 3, 4, 16]), *extents])
    if x.rank > 2 and not draw.chance(0.1):
        return x, list(range(2, x.rank))
    axes = sorted(draw.subset([axis for axis in range(x.rank) if x.shape[axis]], 1))
    node.note("batch or channels change", x.rank > 2 and axes[0] < 2)
    return x, axes


def _scales(
    node: NodeBuilder, x: Tensor, axes: Sequence[int], options: Sequence[float]
) -> list[float]:
    scales = [1.0] * x.rank
    for axis in axes:
        room = _MAX_GROWTH / math.prod(scales)
        fitting = [scale for scale in options if x.shape[axis] * scale >= 1 and scale <= room]
        scales[axis] = node.draw.one_of(fitting)
    lengths = [x.shape[axis] * scales[axis] for axis in axes]
    node.note("extent times scale is not whole", any(length % 1 > 1e-6 for length in lengths))
    node.note("to a length of 1", any(length < 2 for length in lengths))
    node.note("shrinks", min(scales) < 1)
    return scales


def _mode(node: NodeBuilder, modes: Sequence[str]) -> str:
    # Truth values cannot be mixed, and integers mostly aren't.
    if node.dtype.kind == "b" or not (is_float(node.dtype) or node.draw.chance(0.3)):
        modes = ["nearest"]
    return node.set_or_default("mode", node.draw.one_of(modes), "nearest")


@spec("Upsample", layouts=CHANNEL_LAYOUTS)
def upsample(node: NodeBuilder) -> None:
    x, axes = _image(node)
    _mode(node, ["nearest", "linear"])
    options = _UP if node.schema.op == "Upsample" else _UP + _DOWN
    node.literal("scales", _scales(node, x, axes, options))


@spec("Resize", layouts=CHANNEL_LAYOUTS, costs={_CUBIC: 4, _CUBIC_IN_3D: 40})
def resize(node: NodeBuilder) -> None:
    if node.version == 10:
        upsample(node)
        return
    draw = node.draw
    x, changing = _image(node)
    _filter(node, x)
    transforms = _TRANSFORMS + _TRANSFORMS_OF_VERSION.get(node.version, ())
    transform = draw.one_of(transforms)
    node.set_or_default("coordinate_transformation_mode", transform, "half_pixel")
    axes = list(range(x.rank))
    if node.has("axes") and draw.chance(0.25):
        axes = draw.permutation(axes if draw.chance(0.3) else changing)
        node.set("axes", [draw.signed(axis, x.rank) for axis in axes])
    if transform == _CROP:
        _crop(node, axes, changing)
    elif node.version == 11 or draw.chance(0.1):
        node.literal("roi", [])
    # With a crop and scales, the text shrinks the output by the crop, but ONNX's shape inference
    # does not. An empty axis has no scale that a size could stand for.
    if transform != _CROP and (0 in x.shape or draw.chance(0.55)):
        scales = _scales(node, x, changing, _UP + _DOWN)
        node.literal("scales", [scales[axis] for axis in axes])
        return
    if node.version == 11:
        node.literal("scales", [])
    _sizes(node, x, axes, changing)


def _filter(node: NodeBuilder, x: Tensor) -> None:
    mode = _mode(node, ["nearest", "linear", "cubic"])
    if mode == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        node.maybe("nearest_mode", roundings, roundings[0])
        return
    antialias = (
        node.has("antialias") and node.draw.chance(0.3) and node.maybe("antialias", [1, 0], 0)
    )
    if mode == "cubic":
        node.note(_CUBIC_IN_3D if x.rank > 4 else _CUBIC)
        node.maybe("cubic_coeff_a", [-0.75, -0.5, -1.0], -0.75)
    if mode == "cubic" or antialias:
        node.maybe("exclude_outside", [0, 1], 0)


def _crop(node: NodeBuilder, axes: Sequence[int], changing: Sequence[int]) -> None:
    draw = node.draw
    # Sixteenths are exact in every type that a region may have.
    starts = [draw.one_of([0, 2, 4, 5, 12, -3]) / 16 if a in changing else 0 for a in axes]
    ends = [draw.one_of([16, 14, 11, 8, 20]) / 16 if a in changing else 1 for a in axes]
    node.literal("roi", starts + ends)
    node.note("crop reaches outside", min(starts) < 0 or max(ends) > 1)
    node.note("crop is flipped", any(np.greater(starts, ends)))
    node.maybe("extrapolation_value", [0.0, 1.0] if node.dtype.kind == "b" else [10.0, 0.0], 0.0)


def _sizes(node: NodeBuilder, x: Tensor, axes: Sequence[int], changing: Sequence[int]) -> None:
    draw = node.draw
    sizes = list(x.shape)
    for axis in changing:
        sizes[axis] = draw.integer(1, min(2 * x.shape[axis] + 2, x.shape[axis] + 16))
    node.literal("sizes", [sizes[axis] for axis in axes])
    node.note("to a length of 1", any(sizes[axis] == 1 for axis in changing))
    node.note("shrinks", any(sizes[axis] < x.shape[axis] for axis in changing))
    if not node.has("keep_aspect_ratio_policy") or 0 in x.shape or not draw.chance(0.35):
        return
    ratios = [sizes[axis] / x.shape[axis] for axis in axes]
    policies = ["stretch"]
    for policy, ratio in (("not_larger", min(ratios)), ("not_smaller", max(ratios))):
        lengths = [ratio * x.shape[axis] for axis in axes]
        # A length of a whole number and a half rounds either way, by the error of the ratio.
        is_clear = all(length > 0.5 and abs(length % 1 - 0.5) > 1e-3 for length in lengths)
        if is_clear and ratio ** len(axes) <= _MAX_GROWTH:
            policies += [policy] * 2
    node.set("keep_aspect_ratio_policy", draw.one_of(policies))
