"""Pools, and MaxUnpool."""

import math

import numpy as np

from autoscan.ops import CHANNEL_LAYOUTS, NodeBuilder, Tensor, spec, windows
from autoscan.programs.data import Values

_ORDERS = (2, 1, 3, 4)


@spec("MaxPool", layouts=CHANNEL_LAYOUTS)
def max_pool(node: NodeBuilder) -> None:
    _pool(node, ignores_windows_in_padding=node.version >= 22)
    node.maybe("storage_order", (0, 1), 0)
    node.outputs(*(("Y", "Indices") if node.draw.chance(0.15) else ("Y",)))


@spec("AveragePool", layouts=CHANNEL_LAYOUTS)
def average_pool(node: NodeBuilder) -> None:
    _pool(node, ignores_windows_in_padding=node.version >= 22)
    node.maybe("count_include_pad", (0, 1, 1), 0)


@spec("LpPool", layouts=CHANNEL_LAYOUTS)
def lp_pool(node: NodeBuilder) -> None:
    _pool(node, ignores_windows_in_padding=False)
    node.maybe("p", _ORDERS, 2)


def _pool(node: NodeBuilder, *, ignores_windows_in_padding: bool) -> None:
    pool_window(node, windows.images(node, "X"), ignores_windows_in_padding)


def pool_window(node: NodeBuilder, x: Tensor, ignores_windows_in_padding: bool = False) -> None:
    window = windows.window(node, x.shape[2:], always_meets_input=True)
    node.set("kernel_shape", window.kernel)
    if not node.has("ceil_mode"):
        return
    axes = () if "SAME" in window.auto_pad else window.axes
    starts_in_padding = any(
        math.ceil(axis.slack / axis.stride) * axis.stride >= axis.before + axis.size
        for axis in axes
    )
    is_defined = ignores_windows_in_padding or not starts_in_padding
    rounds_up = is_defined and node.draw.chance(0.5 if window.auto_pad == "NOTSET" else 0.2)
    node.set_or_default("ceil_mode", int(rounds_up), 0)
    if rounds_up:
        node.note("ceil_mode adds a window", any(axis.slack % axis.stride for axis in axes))
        node.note("ceil_mode would start a window in the padding", starts_in_padding)


@spec("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", layouts=CHANNEL_LAYOUTS)
def global_pool(node: NodeBuilder) -> None:
    windows.images(node, "X")
    node.maybe("p", _ORDERS, 2)


@spec("MaxUnpool")
def max_unpool(node: NodeBuilder) -> None:
    draw = node.draw
    x = windows.images(node, "X")
    sizes = x.shape[2:]
    most = 3 if len(sizes) < 3 else 2
    kernel = node.set("kernel_shape", draw.integers(len(sizes), 1, most))
    strides = windows.per_axis(node, "strides", [most] * len(sizes), 0.7)
    full = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel, strict=True)]
    before = after = zeros = [0] * len(sizes)
    if draw.chance(0.4):  # each element of X keeps a place of its own
        spare = [min(k - 1, f - n) for k, f, n in zip(kernel, full, sizes, strict=True)]
        before = [draw.integer(0, room) for room in spare]
        after = [draw.integer(0, room - used) for room, used in zip(spare, before, strict=True)]
    node.set_or_default("pads", before + after, zeros * 2)
    result = [f - b - a for f, b, a in zip(full, before, after, strict=True)]
    has_shape = draw.chance(0.2)
    if has_shape:  # any size that pools to X's
        result = [size + draw.integer(0, s - 1) for size, s in zip(result, strides, strict=True)]
    node.input("I", x.shape, values=_places_in_planes(math.prod(result)))
    if has_shape:
        node.literal("output_shape", [*x.shape[:2], *result])


def _places_in_planes(plane: int) -> Values:
    """Distinct flat indices, each within its element's own image and channel."""

    def sample(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        planes = np.arange(math.prod(shape[:2]) * plane).reshape(-1, plane)
        return rng.permuted(planes, axis=1)[:, : math.prod(shape[2:])]

    return Values(sampler=sample)
