"""Operators that move, cut, join or pad elements by a fixed pattern."""

import math

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.operands import (
    INDEX_DTYPES,
    diagonal,
    joinable,
    partition,
    scalar,
    set_axis,
    signed_axes,
)
from autoscan.programs.data import Values

# Until here, Pad's own example reflects more elements than the axis has.
_LAST_REPEATED_REFLECTION = 18


@spec("Transpose")
def transpose(node: NodeBuilder) -> None:
    x = node.input("data", rank=(0, 6))
    if node.draw.chance(0.8 if x.rank else 0.3):
        node.set("perm", node.draw.permutation(range(x.rank)))


@spec("Concat")
def concat(node: NodeBuilder) -> None:
    x = node.input("inputs", rank=(1, 5), max_elements=2048)
    axis = set_axis(node, x.rank, None)
    for _ in range(node.draw.count((0, 1, 1, 1, 2, 2, 3, 8))):
        if node.draw.chance(0.1):
            node.connect("inputs", x)
            node.note("one tensor twice")
        else:
            other = node.input("inputs", joinable(node, x, axis))
            node.note("an empty part", other.shape[axis] == 0)


@spec("Split")
def split(node: NodeBuilder) -> None:
    least, rank = (40, (1, 2)) if node.draw.has_long_lists else (2, (1, 5))
    x = node.input("input", rank=rank, adjust=lambda shape: [n and max(n, least) for n in shape])
    size = x.shape[set_axis(node, x.rank, 0)]
    if node.draw.has_long_lists or node.draw.chance(0.55):
        most = 4 if node.draw.chance(0.1) else min(max(size, 1), 4)
        count = 1 if node.draw.chance(0.08) else node.draw.integer(min(2, most), most)
        count = node.draw.count([count])
        node.set("split", partition(node, size, count))
    else:
        if node.has("num_outputs"):  # only the last part may be smaller
            counts = [n for n in range(2, 7) if math.ceil(size / n) * (n - 1) < size]
        else:
            counts = [n for n in range(2, 8) if size % n == 0]
        count = node.draw.one_of(counts) if counts and not node.draw.chance(0.08) else 1
        if node.has("num_outputs"):
            node.set("num_outputs", count)
        node.note("uneven parts", size % count > 0)
    node.outputs(*["outputs"] * count)


@spec("Slice")
def slice_(node: NodeBuilder) -> None:
    x = node.input("data", rank=(1, 5))
    dtype = node.type_of("starts", INDEX_DTYPES) if node.version >= 10 else np.dtype(np.int64)
    names_axes = node.draw.chance(0.75)
    axes = node.draw.subset(range(x.rank), 1) if names_axes else list(range(x.rank))
    if not names_axes and node.draw.chance(0.15):
        axes = axes[: node.draw.integer(1, x.rank)]
    has_steps = node.has("steps") and node.draw.chance(0.7)
    most = int(np.iinfo(dtype).max)
    ranges = [_slice_range(node, x.shape[axis], most, has_steps) for axis in axes]
    starts, ends, steps = map(list, zip(*ranges, strict=True))
    node.set("starts", starts)
    node.set("ends", ends)
    if names_axes:
        node.set("axes", signed_axes(node, axes, x.rank))
    if has_steps:
        node.set("steps", steps)


def _slice_range(node: NodeBuilder, size: int, most: int, has_steps: bool) -> tuple[int, int, int]:
    draw = node.draw
    step = draw.one_of((1, 1, 2, 3, -1, -1, -2, -3)) if has_steps else 1
    if has_steps and draw.chance(0.06):
        step = draw.one_of((size + 1, -size - 1, most, -most))
        node.note("a step beyond the axis")
    first = draw.integer(0, max(size - 1, 0))
    last = draw.integer(first, max(size - 1, 0))
    start, end = (first, last + 1) if step > 0 else (last, first - 1)
    start = draw.signed(start, size)
    if 0 <= end < size:
        end = draw.signed(end, size)
    elif end < 0:
        end = -size - 1
    if draw.chance(0.2):
        end = most if step > 0 else -most - 1
        node.note("an end at the type's limit")
    if step < 0 and end < -size and draw.chance(0.15):
        start = -size - draw.integer(1, 3)
    elif draw.chance(0.15):
        anywhere = (0, -1, size, size + 2, -size, -size - 1, -size - 3, most, -most - 1)
        start = draw.one_of(anywhere)
        end = draw.one_of(anywhere) if draw.chance() else end
    node.note("a start beyond the axis", start >= size)
    node.note("backwards from before the axis", step < 0 and max(start, end) < -size)
    node.note("backwards to the largest end", step < 0 and end == most)
    node.note("nothing is left", not range(size)[start:end:step])
    return start, end, step


@spec("Pad")
def pad(node: NodeBuilder) -> None:
    x = node.input("data", max_elements=1024)
    modes = ("constant", "reflect", "edge", "wrap")[: 4 if node.version >= 19 else 3]
    mode = node.maybe("mode", modes, "constant")
    axes = list(range(x.rank))
    if node.has("axes") and x.rank and node.draw.chance(0.4):
        axes = node.draw.subset(axes, 1)
        given = signed_axes(node, axes, x.rank)
        if node.draw.chance(0.15):  # ONNX's shape inference rejects int32 axes that are constant
            node.connect("axes", node.graph.literal(given, dtype=np.int32, constant=False))
        else:
            node.literal("axes", given, dtype=np.int64)
    crops = node.draw.chance(0.2)
    pairs = [_pads(node, x.shape[axis], mode, crops) for axis in axes]
    node.set("pads", [pair[side] for side in (0, 1) for pair in pairs])
    if node.draw.chance(0.6 if mode == "constant" else 0.15):
        node.set("value" if node.has("value") else "constant_value", scalar(node, x.dtype))


def _pads(node: NodeBuilder, size: int, mode: str, crops: bool) -> tuple[int, int]:
    draw = node.draw
    if not draw.chance(0.75) or (size == 0 and mode != "constant"):
        return 0, 0
    removable = size if mode == "constant" else size - 1
    cut = draw.integer(1, min(removable, 3)) if crops and removable else 0
    if cut and (mode == "wrap" or draw.chance(0.3)):  # the spec doesn't say which torus wraps
        other = -draw.integer(0, min(removable - cut, 3))
        return (-cut, other) if draw.chance() else (other, -cut)
    most = 3
    if mode == "reflect":
        repeats = node.version <= _LAST_REPEATED_REFLECTION and size > 1 and not cut
        most = 3 if repeats and draw.chance(0.4) else min(3, size - cut - 1)
    before, after = -cut or draw.integer(0, most), draw.integer(0, most)
    node.note(f"{mode} by the whole axis or more", max(before, after) >= size)
    return (after, before) if draw.chance() else (before, after)


@spec("Tile")
def tile(node: NodeBuilder) -> None:
    x = node.input("input", max_elements=256)
    repeats: list[int] = []
    for _ in x.shape:
        room = 32 // max(1, math.prod(repeats))
        repeats.append(0 if node.draw.chance(0.03) else node.draw.size(1, room))
    node.literal("repeats", repeats)


@spec("CenterCropPad")
def center_crop_pad(node: NodeBuilder) -> None:
    x = node.input("input_data", rank=(1, 5), max_elements=1024)
    axes = list(range(x.rank))
    if node.draw.chance(0.6):
        axes = node.draw.subset(axes, 1)
        node.set("axes", signed_axes(node, axes, x.rank))
    least = int(not node.draw.chance(0.05))
    sizes = [node.draw.integer(least, x.shape[axis] + 3) for axis in axes]
    node.type_of("shape", INDEX_DTYPES)
    node.literal("shape", sizes)


@spec("Trilu")
def trilu(node: NodeBuilder) -> None:
    x = node.input("input", rank=(2, 5))
    node.maybe("upper", (1, 0), 1)
    if node.draw.chance(0.75):
        node.literal("k", diagonal(node, x))


@spec("ReverseSequence")
def reverse_sequence(node: NodeBuilder) -> None:
    x = node.input("input", rank=(2, 5))
    time = node.set_or_default("time_axis", node.draw.integer(0, 1), 0)
    batch = node.set_or_default("batch_axis", 1 - time, 1)
    node.input("sequence_lens", [x.shape[batch]], values=Values(low=0, high=x.shape[time]))
