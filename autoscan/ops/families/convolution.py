"""Convolutions."""

import math

from autoscan.ops import CHANNEL_LAYOUTS, IMAGE_LAYOUTS, NodeBuilder, Tensor, spec, windows
from autoscan.programs.data import Shape

_MAX_WEIGHTS = 8192


@spec("Conv", layouts=CHANNEL_LAYOUTS + IMAGE_LAYOUTS, quantised=True, is_core=True)
def conv(node: NodeBuilder) -> None:
    w = node.input("W", filter_shape(node, windows.images(node, "X")))
    if node.draw.chance():
        node.input("B", w.shape[:1])


def filter_shape(node: NodeBuilder, x: Tensor, window: windows.Window | None = None) -> Shape:
    """Sets the attributes of a convolution of `x`, and returns the shape of its filter."""
    kernel = (window or windows.window(node, x.shape[2:], always_meets_input=False)).kernel
    group, per_group = _groups(node, x, kernel)
    return (group * per_group, x.shape[1] // group, *kernel)


def _groups(node: NodeBuilder, x: Tensor, kernel: list[int]) -> tuple[int, int]:
    """The number of groups, and the output channels of each."""
    count, group = x.shape[1], 1
    if node.draw.chance(0.15 if node.draw.is_tiled else 0.35):
        group = count if node.draw.is_tiled or node.draw.chance() else windows.divisor(node, count)
    node.set_or_default("group", group, 1)
    if node.draw.chance():
        node.set("kernel_shape", kernel)
    most = min(_MAX_WEIGHTS // (count * math.prod(kernel)), 64 // group)
    is_depthwise = group == count > 1
    per_group = node.draw.one_of((1, 1, 2, 3)) if is_depthwise else windows.channels(node, most)
    node.note("depthwise", is_depthwise and per_group == 1)
    node.note("depthwise with a multiplier", is_depthwise and per_group > 1)
    node.note("pointwise", math.prod(kernel) == 1)
    node.note("channels in blocks of 4", count // group % 4 == per_group % 4 == 0)
    return group, per_group


@spec("ConvTranspose", layouts=CHANNEL_LAYOUTS)
def conv_transpose(node: NodeBuilder) -> None:
    draw = node.draw
    x = windows.images(node, "X")
    sizes = x.shape[2:]
    most = 3 if len(sizes) < 3 else 2
    mode = windows.auto_pad(node)
    strides = windows.per_axis(node, "strides", [most] * len(sizes), 0.7)
    dilations = windows.per_axis(node, "dilations", [most] * len(sizes), 0.3)
    kernel = draw.integers(len(sizes), 1, most + 1)
    if "SAME" in mode and not draw.chance(0.1):
        # Else it needs negative pads, where the text and shape inference give different sizes.
        kernel = list(map(max, kernel, strides))
    spans = [windows.span(*pair) for pair in zip(kernel, dilations, strict=True)]
    extra = zeros = [0] * len(sizes)
    if draw.chance(0.4):
        limits = map(max, strides, dilations) if draw.chance(0.2) else strides
        extra = [draw.integer(0, limit - 1) for limit in limits]
    node.set_or_default("output_padding", extra, zeros)
    full = [s * (n - 1) + e + k for s, n, e, k in zip(strides, sizes, extra, spans, strict=True)]
    if draw.chance(0.2):
        # One element more than the full result is the most that has an agreed meaning.
        may_grow = [mode == "NOTSET" and e + 1 < s for e, s in zip(extra, strides, strict=True)]
        shape = [_output_size(node, *pair) for pair in zip(full, may_grow, strict=True)]
        node.set("output_shape", shape)
    elif mode == "NOTSET":
        before = after = zeros
        if draw.chance(0.6):
            before = [draw.integer(0, min(3, size - 1)) for size in full]
            after = [draw.integer(0, min(3, n - 1 - b)) for n, b in zip(full, before, strict=True)]
        node.set_or_default("pads", before + after, zeros * 2)
    node.note("a stride wider than the window", any(map(int.__gt__, strides, spans)))
    group, per_group = _groups(node, x, kernel)
    node.input("W", (x.shape[1], per_group, *kernel))
    if draw.chance():
        node.input("B", (group * per_group,))


def _output_size(node: NodeBuilder, full: int, may_grow: bool) -> int:
    if may_grow and node.draw.chance(0.4):
        node.note("output_shape beyond the full result")
        return full + 1
    cropped = node.draw.integer(0, min(4, full - 1))
    if node.version < 11:  # its text puts an odd element of padding on both sides
        cropped -= cropped % 2
    node.note("output_shape that crops", cropped > 0)
    return full - cropped
