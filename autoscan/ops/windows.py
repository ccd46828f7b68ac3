"""What convolutions and pools share: a batch of images, and a window that slides over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autoscan.ops.choices import LEAST_TILED
from autoscan.ops.graph import DoesNotFit, Tensor
from autoscan.ops.node import NodeBuilder
from autoscan.programs.data import Shape, Values

AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
_RANKS = (*[3] * 7, *[4] * 18, *[5] * 4, 6)
# Blocked layouts and vector code act on multiples of 4 and 16.
_CHANNELS = (1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8, 8, 8, 12, 16, 16, 17, 32, 33, 64)
_MAX_IMAGE_ELEMENTS = 6144
_TILED_IMAGE_SIZES = {1: (32, 128), 2: (8, 16)}  # by the number of axes; about 200 pixels


def images(
    node: NodeBuilder, formal: str, *, values: Values | None = None, channels_last: bool = False
) -> Tensor:
    """An operand [N, C, D1, ...]. Only N may be 0. It has that shape here, wherever C lies."""
    shape = _image_shape(node)
    if channels_last or node.maybe("channels_last", (0, 1, 1), 0):
        stored = shape and (shape[0], *shape[2:], shape[1])
        x = node.input(formal, stored, rank=(3, 6), values=values)
        x = replace(x, shape=(x.shape[0], x.shape[-1], *x.shape[1:-1]))
    else:
        x = node.input(formal, shape, rank=(3, 6), values=values)
    if 0 in x.shape[1:]:
        raise DoesNotFit(f"no window fits into {x}")
    return x


def _image_shape(node: NodeBuilder) -> Shape | None:
    if not node.is_free:
        return None
    draw = node.draw
    rank = node.rank(3, 6) if node.graph.prefer_rank else draw.one_of(_RANKS)
    batch, count = draw.one_of((1, 1, 1, 2, 2, 3)), channels(node)
    if draw.is_tiled:
        least, most = _TILED_IMAGE_SIZES.get(rank - 2, (3, 4))
        return (min(batch, 2), count, *(draw.tile(least, most) for _ in range(rank - 2)))
    sizes: list[int] = []
    for _ in range(rank - 2):
        room = _MAX_IMAGE_ELEMENTS // (batch * count * math.prod(sizes))
        sizes.append(draw.size(4 if room > 4 and draw.chance(0.6) else 1, room))
    return (0 if draw.chance(0.02) else batch, count, *sizes)


def channels(node: NodeBuilder, most: int = _CHANNELS[-1]) -> int:
    if node.draw.is_tiled:
        return node.draw.tile(LEAST_TILED, 2 * LEAST_TILED)
    return node.draw.one_of([count for count in _CHANNELS if count <= max(most, 1)])


def divisor(node: NodeBuilder, count: int) -> int:
    return node.draw.one_of([d for d in range(1, count + 1) if count % d == 0] or [1])


def per_axis(node: NodeBuilder, name: str, limits: Sequence[int], share: float) -> list[int]:
    """Strides or dilations: all ones, except in `share` of the draws."""
    ones = [1] * len(limits)
    if not node.has(name):
        return ones
    varied = node.draw.chance(share)
    values = [node.draw.integer(1, limit) for limit in limits] if varied else ones
    return node.set_or_default(name, values, ones)


def auto_pad(node: NodeBuilder) -> str:
    mode = node.draw.one_of(AUTO_PADS[1:] + AUTO_PADS[1:3]) if node.draw.chance(0.35) else "NOTSET"
    return node.set_or_default("auto_pad", mode, "NOTSET")


def span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


@dataclass(frozen=True)
class Axis:
    """The window along one spatial axis. Automatic padding is not in `before` and `after`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def slack(self) -> int:
        """How far the window can move."""
        return self.before + self.size + self.after - span(self.kernel, self.dilation)


@dataclass(frozen=True)
class Window:
    auto_pad: str
    axes: tuple[Axis, ...]

    @property
    def kernel(self) -> list[int]:
        return [axis.kernel for axis in self.axes]

    @property
    def result(self) -> list[int]:
        """The spatial sizes of the result, without `ceil_mode`."""
        is_same = "SAME" in self.auto_pad
        return [(a.size - 1 if is_same else a.slack) // a.stride + 1 for a in self.axes]


def window(node: NodeBuilder, sizes: Shape, *, always_meets_input: bool) -> Window:
    """Draws and sets every attribute of the window but `kernel_shape`.

    A pool needs `always_meets_input`: the maximum or mean of no element is undefined.
    """
    draw = node.draw
    mode = auto_pad(node)
    strides = per_axis(node, "strides", [draw.one_of((2, 3, 4))] * len(sizes), 0.6)
    limits = [min(3, size) if always_meets_input else 3 for size in sizes]
    # Pools gained dilations late, so few draws could otherwise pair them with SAME.
    share = 0.7 if always_meets_input and "SAME" in mode else 0.35
    dilations = per_axis(node, "dilations", limits, share)
    padded, symmetric = mode == "NOTSET" and draw.chance(0.65), draw.chance(0.4)
    kernels = (1, 2, 2, 3, 3, 3, 4, 5, 7) if len(sizes) < 3 else (1, 2, 2, 3)
    shared_kernel = draw.one_of(kernels) if draw.chance(0.4) else None
    axes = []
    for size, stride, dilation in zip(sizes, strides, dilations, strict=True):
        kernel = shared_kernel or draw.one_of(kernels)
        reach = dilation if draw.chance(0.2) else 1
        widest = 3 if not always_meets_input and draw.chance(0.2) else span(kernel, reach) - 1
        widest = min(widest, 3)
        before, after = draw.integers(2, 0, widest) if padded else (0, 0)
        after = before if symmetric else after
        while "SAME" not in mode and span(kernel, dilation) > before + size + after:
            kernel -= 1
            if always_meets_input:
                before, after = (min(pad, span(kernel, reach) - 1) for pad in (before, after))
        axes.append(Axis(size, kernel, stride, dilation, before, after))
    if mode == "NOTSET":
        pads = [axis.before for axis in axes] + [axis.after for axis in axes]
        node.set_or_default("pads", pads, [0] * len(pads))
    for axis in axes:
        _note_edges(node, mode, axis)
    return Window(mode, tuple(axes))


def _note_edges(node: NodeBuilder, mode: str, axis: Axis) -> None:
    width = span(axis.kernel, axis.dilation)
    node.note("a window wider than the input", width > axis.size)
    node.note("a stride wider than the window", axis.stride > width)
    if "SAME" in mode:
        node.note(f"{mode} with a stride that does not divide", axis.size % axis.stride > 0)
        node.note(f"{mode} with a dilated window", width > axis.kernel)
    else:
        node.note("a stride that does not divide", axis.slack % axis.stride > 0)
        node.note("uneven pads", axis.before != axis.after)
        node.note("a window wholly in the padding", max(axis.before, axis.after) >= width)
