"""Operators that read or write an image at computed positions."""

import math
from collections.abc import Sequence

import numpy as np

from autoscan.ops import DoesNotFit, NodeBuilder, spec
from autoscan.programs.data import Shape, Values
from autoscan.values import Array, is_float

_MAX_IMAGE = 1024
_MIRRORED, _CUBIC_MIRRORED = "reflects nearest or linear samples", "reflects cubic samples"


def _positions(reach: float) -> Values:
    """Within ±reach. At times on a lattice, to meet pixels, borders and ties exactly."""

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        positions = rng.uniform(-reach, reach, shape)
        return np.round(positions * 4) / 4 if rng.random() < 0.4 else positions

    return Values(sampler=sample)


@spec("GridSample", costs={_MIRRORED: 10, _CUBIC_MIRRORED: 60}, is_slow_to_compile=True)
def grid_sample(node: NodeBuilder) -> None:
    draw = node.draw
    rank = (3, 5) if node.version >= 20 and draw.chance(0.4) else (4, 4)
    # The result is cast from a float, which can't hold an integer type's extremes.
    values = Values(special=is_float(node.dtype))
    x = node.input("X", rank=rank, min_size=1, max_elements=_MAX_IMAGE, values=values)
    room = max(2, 2048 // (x.shape[0] * x.shape[1]))
    extents = draw.shape(x.rank - 2, max_elements=min(room, 80))
    reach = draw.one_of([1.0, 1.5, 1.5, 5.0])
    node.note("grid reaches outside", reach > 1)
    node.note("grid reaches far outside", reach > 3)
    dtype = node.dtype if is_float(node.dtype) and not draw.chance(0.1) else None
    node.input("grid", [x.shape[0], *extents, x.rank - 2], dtype=dtype, values=_positions(reach))
    prefix = "bi" if node.version < 20 else ""
    modes = [f"{prefix}linear", "nearest", f"{prefix}cubic"]
    # Truth values cannot be mixed, and a cubic may overshoot an integer type.
    allowed = modes if is_float(node.dtype) else modes[int(node.dtype.kind == "b") : 2]
    mode = node.set_or_default("mode", draw.one_of(allowed), modes[0])
    padding = node.maybe("padding_mode", ["zeros", "border", "reflection"], "zeros")
    node.note(_CUBIC_MIRRORED if mode == modes[2] else _MIRRORED, padding == "reflection")
    node.maybe("align_corners", [0, 1], 0)


@spec("AffineGrid")
def affine_grid(node: NodeBuilder) -> None:
    draw = node.draw
    spatial, batch = draw.integer(2, 3), draw.integer(1, 3)
    node.input("theta", [batch, spatial, spatial + 1])
    # A lone pixel cannot be both corners.
    aligned = node.maybe("align_corners", [0, 1], 0)
    extents = [max(size, 1 + aligned) for size in draw.shape(spatial, min_size=1, max_elements=600)]
    node.note("an extent of 1", 1 in extents)
    node.literal("size", [batch, draw.integer(1, 3), *extents])


def _window(node: NodeBuilder, image: Sequence[int]) -> tuple[list[int], list[int]]:
    """Set the pads, strides and dilations of a window that fits. Returns it and its positions."""
    draw, rank = node.draw, len(image)
    pads = draw.integers(2 * rank, 0, 2) if draw.chance() else [0] * 2 * rank
    strides = draw.integers(rank, 1, 3) if draw.chance() else [1] * rank
    dilations = draw.integers(rank, 1, 3) if draw.chance(0.4) else [1] * rank
    kernel, positions = [], []
    for axis, extent in enumerate(image):
        last = extent + pads[axis] + pads[axis + rank] - 1
        kernel.append(draw.integer(1, min(3, last // dilations[axis] + 1)))
        slack = last - (kernel[-1] - 1) * dilations[axis]
        positions.append(slack // strides[axis] + 1)
        node.note("stride does not divide", slack % strides[axis] > 0)
    node.note("uneven pads", pads[:rank] != pads[rank:])
    node.set_or_default("pads", pads, [0] * 2 * rank)
    node.set_or_default("strides", strides, [1] * rank)
    node.set_or_default("dilations", dilations, [1] * rank)
    return kernel, positions


@spec("Col2Im")
def col2im(node: NodeBuilder) -> None:
    draw = node.draw
    image = draw.shape(draw.one_of([2, 2, 2, 3]), min_size=1, max_elements=70)
    block, positions = _window(node, image)
    channels = draw.integer(1, 3)
    node.input("input", [draw.integer(1, 2), channels * math.prod(block), math.prod(positions)])
    node.literal("image_shape", image)
    node.literal("block_shape", block)


@spec("DeformConv", stays_small="its offsets would be too many")
def deform_conv(node: NodeBuilder) -> None:
    draw = node.draw
    if node.is_free:
        image = draw.shape(draw.one_of([2, 2, 2, 2, 1, 3]), min_size=1, max_elements=70)
        x = node.input("X", [draw.integer(1, 2), draw.one_of([1, 2, 3, 4, 6]), *image])
    else:
        x = node.input("X", rank=(3, 5), min_size=1)
    if math.prod(x.shape) > _MAX_IMAGE:
        raise DoesNotFit("the offsets would be too many")
    batch, channels = x.shape[:2]
    divisors = [count for count in (1, 2, 3, 4) if channels % count == 0]
    group = node.set_or_default("group", draw.one_of(divisors), 1)
    offset_group = node.set_or_default("offset_group", draw.one_of(divisors), 1)
    kernel, positions = _window(node, x.shape[2:])
    node.set_or_default("kernel_shape", kernel, kernel)
    filters, taps = group * draw.integer(1, 3), offset_group * math.prod(kernel)
    node.input("W", [filters, channels // group, *kernel])
    node.input("offset", [batch, taps * len(kernel), *positions], values=_positions(2))
    if draw.chance():
        node.input("B", [filters])
    if draw.chance():
        node.input("mask", [batch, taps, *positions])
