"""Arithmetic on a tensor's sizes, which a trace with dynamic axes leaves in the graph."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autoscan.ops import DoesNotFit, Tensor
from autoscan.ops.exported.builder import INT64, BlockBuilder, block

_OPSETS = (17, 13, 15, 18, 21)
_MAX_SIZE = 40
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: int(a / b),
    "Mod": lambda a, b: a % b,
    "Min": min,
    "Max": max,
}
_ROUNDINGS: tuple[Callable[[float], int], ...] = (math.floor, math.ceil, math.trunc)


class _Size(NamedTuple):
    tensor: Tensor  # a scalar, or a vector of one element
    value: int  # at the sizes that were drawn


def _data(p: BlockBuilder, low: int = 1) -> Tensor:
    return p.input(p.draw.integers(p.draw.integer(low, 4), 1, 6), name="x")


def _read(p: BlockBuilder, x: Tensor) -> _Size:
    axis = p.draw.signed(p.draw.integer(0, x.rank - 1), x.rank)
    kinds = ("Gather", "Gather", "Gather of a list", "Slice", "ReduceProd", "Size")
    kind = p.kind("a size from", *kinds, *(["Shape"] if p.graph.opset >= 15 else []))
    if kind == "Size":
        return _Size(p.op(kind, x), math.prod(x.shape))
    if kind == "Shape":
        return _Size(p.op(kind, x, start=axis, end=axis + 1 or None), x.shape[axis])
    shape = p.op("Shape", x)
    if kind == "ReduceProd":
        rest = p.cut(shape, 0, axis, 2**63 - 1)
        return _Size(p.op(kind, rest, keepdims=p.draw.integer(0, 1)), math.prod(x.shape[axis:]))
    if kind == "Slice":
        return _Size(p.cut(shape, 0, axis, axis + 1 or 2**63 - 1), x.shape[axis])
    index = p.integers(axis if kind == "Gather" else [axis])
    return _Size(p.op("Gather", shape, index), x.shape[axis])


def _computed(p: BlockBuilder, x: Tensor, steps: int) -> _Size:
    size = _read(p, x)
    for _ in range(steps):
        kind = p.kind("sizes meet in", *_ARITHMETIC, "Div", "Sub", "Neg", "a float", "Where")
        if kind == "Neg":
            size = _Size(p.op(kind, size.tensor), -size.value)
            continue
        if kind == "a float":
            factor = p.draw.one_of((0.5, 1.5, 0.25))
            scaled = p.op("Mul", p.op("Cast", size.tensor, to=np.float32), factor)
            rounding = p.draw.one_of(_ROUNDINGS)
            if rounding is not math.trunc:
                scaled = p.op(rounding.__name__.title(), scaled)
            size = _Size(p.op("Cast", scaled, to=INT64), rounding(size.value * factor))
            continue
        number = p.draw.one_of((2, 1, 3, 4, 7, -1, -2))
        literal = [number] if p.draw.chance(0.3) else number
        other = _read(p, x) if p.draw.chance(0.3) else _Size(p.integers(literal), number)
        a, b = (other, size) if p.draw.chance(0.3) and size.value else (size, other)
        if kind == "Where":
            condition = p.op("Less", a.tensor, b.tensor)
            size = _Size(p.op(kind, condition, a.tensor, b.tensor), min(a.value, b.value))
        else:
            size = _Size(p.op(kind, a.tensor, b.tensor), _ARITHMETIC[kind](a.value, b.value))
    return size


def _vector(p: BlockBuilder, size: _Size) -> Tensor:
    return size.tensor if size.tensor.rank else p.op("Unsqueeze", size.tensor, axes=[0])


def _scalar(p: BlockBuilder, size: _Size) -> Tensor:
    return p.op("Squeeze", size.tensor, axes=[0]) if size.tensor.rank else size.tensor


@block(opsets=_OPSETS)
def size_as_a_number(p: BlockBuilder) -> Tensor:
    x = _data(p)
    size = _computed(p, x, p.draw.integer(0, 3))
    kind = p.kind("a size is", "a factor", "an output", "added to integers", "compared")
    if kind == "a factor":
        return p.op("Mul", x, p.op("Cast", size.tensor, to=x.dtype))
    if kind == "compared":
        test = p.op(p.draw.one_of(("Equal", "Greater")), size.tensor, p.integers(size.value))
        return p.op("Where", test, x, p.op("Neg", x))
    return (
        size.tensor if kind == "an output" else p.op("Add", p.input((3,), dtype=INT64), size.tensor)
    )


@block(opsets=_OPSETS)
def size_as_a_limit(p: BlockBuilder) -> Tensor:
    """Of a Slice or a Range, or as an index."""
    x = _data(p)
    axis, size = p.draw.integer(0, x.rank - 1), _computed(p, x, p.draw.integer(0, 2))
    kind = p.kind("a size is", "an end", "a start", "a Range's limit", "an index", "a diagonal")
    step = p.draw.one_of((1, 1, 2, -1, -2))
    if kind == "a Range's limit":
        other = p.draw.integer(-2, 4)
        ends = [_Size(p.integers(other), other), size][:: 1 if step > 0 else -1]
        count = len(range(ends[0].value, ends[1].value, step))
        _require(0 < count <= _MAX_SIZE)
        return p.op("Range", *(_scalar(p, end) for end in ends), step)
    if kind == "an index":
        _require(-x.shape[axis] <= size.value < x.shape[axis])
        return p.op("Gather", x, size.tensor, axis=axis)
    if kind == "a diagonal":
        _require(x.rank > 1)
        return p.op("Trilu", x, _scalar(p, size), upper=p.draw.integer(0, 1))
    limit = p.draw.one_of((0, 1, -2) if (kind == "an end") == (step > 0) else (2**31 - 2, -1, 3))
    ends = [_Size(p.integers([limit]), limit), size][:: 1 if kind == "an end" else -1]
    _require(bool(range(x.shape[axis])[ends[0].value : ends[1].value : step]))
    return p.op("Slice", x, *(_vector(p, end) for end in ends), axes=[axis], steps=[step])


@block(opsets=_OPSETS)
def size_in_a_shape(p: BlockBuilder) -> Tensor:
    x = _data(p)
    axis, size = p.draw.integer(0, x.rank - 1), _computed(p, x, p.draw.integer(0, 2))
    _require(0 < size.value <= _MAX_SIZE)

    def among(numbers: list[int], position: int) -> Tensor:
        before, after = numbers[:position], numbers[position + 1 :]
        parts = [before and p.integers(before), _vector(p, size), after and p.integers(after)]
        return p.op("Concat", *(part for part in parts if isinstance(part, Tensor)), axis=0)

    kind = p.kind("a size is in", "Reshape", "Expand", "ConstantOfShape", "Tile", "Pad", "Resize")
    if kind == "Reshape":
        _require(math.prod(x.shape) % size.value == 0)
        return p.op(kind, x, among([-1, -1], p.draw.integer(0, 1)))
    if kind == "Expand":
        return p.op(kind, x, among([1] * (x.rank + 1), 0))
    if kind == "ConstantOfShape":
        return p.op(kind, among([2, 1], 1), value=np.full(1, 3, x.dtype))
    if kind == "Tile":
        return p.op(kind, x, among([1] * x.rank, axis))
    if kind == "Pad":
        pads = among([0] * 2 * x.rank, axis + x.rank * p.draw.integer(0, 1))
        return p.op(kind, x, pads)
    _require(x.rank > 2)
    sizes = p.op("Concat", p.cut(p.op("Shape", x), 0, 0, -1), _vector(p, size), axis=0)
    mode = p.draw.one_of(("nearest", "linear"))
    return p.op(kind, x, None, None, sizes, mode=mode)


@block(opsets=_OPSETS)
def view_by_sizes(p: BlockBuilder) -> Tensor:
    """A Reshape to sizes of two tensors, which an optimiser would like to make constant."""
    x = _data(p, 2)
    other = p.input(p.draw.permutation(x.shape), name="other")
    sizes: list[int | tuple[Tensor, int]] = []
    for axis in p.draw.permutation(range(x.rank)) if p.draw.chance() else range(x.rank):
        alike = (other, other.shape.index(x.shape[axis]))
        number = 0 if axis == len(sizes) and p.draw.chance() else x.shape[axis]  # 0 keeps a size
        ways: list[int | tuple[Tensor, int]] = [(x, axis), (x, axis - x.rank), alike, number]
        sizes.append(p.draw.one_of(ways))
    if p.draw.chance():
        start = p.draw.integer(0, x.rank - 1)
        sizes[start : start + (1 if 0 in sizes else p.draw.integer(1, 2))] = [-1]
    p.reads_sizes = True
    y = p.view(p.op("Neg", x) if p.draw.chance() else x, *sizes)
    return p.view(y, (y, 0), -1) if p.draw.chance(0.3) else y


@block(opsets=_OPSETS)
def selected_sizes(p: BlockBuilder) -> Tensor:
    """Several sizes at once: a part of a shape, in any order."""
    x = _data(p, 2)
    shape = p.op("Shape", x)
    kind = p.kind("sizes come from", "Slice", "Gather", "Shape")
    start, end = p.draw.integers(2, -x.rank - 1, x.rank + 1)
    if kind == "Gather":
        indices = p.draw.integers(p.draw.integer(1, 3), -x.rank, x.rank - 1)
        part, sizes = p.op(kind, shape, p.integers(indices)), [x.shape[i] for i in indices]
    else:
        step = p.draw.one_of((1, 2, -1, -2)) if kind == "Slice" else 1
        _require(step > 0 or start >= -x.rank)  # ONNX and Python clamp such a start differently
        _require(bool(sizes := list(x.shape[start:end:step])))
        is_cut = kind == "Slice"
        part = p.cut(shape, 0, start, end, step) if is_cut else p.op(kind, x, start=start, end=end)
    if p.draw.chance():
        operation, number = p.draw.one_of(("Add", "Mul")), p.draw.integer(1, 2)
        numbers = [number + index for index in range(p.draw.one_of((1, len(sizes))))]
        part = p.op(operation, part, p.integers(numbers))
        sizes = list((np.add if operation == "Add" else np.multiply)(sizes, numbers))
    kind = p.kind("sizes are", "an output", "a shape", "compared")
    if kind == "compared":
        return p.op("Equal", part, p.integers([size + p.draw.integer(0, 1) for size in sizes]))
    return part if kind == "an output" else p.op("Expand", p.input((), name="value"), part)


@block(opsets=_OPSETS)
def broadcast_at_run_time(p: BlockBuilder) -> Tensor:
    """A batch of one meets a larger one. If its size is symbolic, no compiler can see that."""
    batch, rest = p.draw.integer(2, 4), p.draw.integers(p.draw.integer(0, 1), 2, 4)
    x, other = p.input((1, *rest), name="x"), p.input((batch, *rest), name="other")
    kind = p.kind("they meet in", "Expand", "Einsum", "Add", "Max", "Expand", "Einsum")
    if kind == "Expand":
        return p.op(kind, x, p.op("Shape", other))
    equation = ("...i,...i->..." if rest else "...,...->...") if kind == "Einsum" else None
    return p.op(kind, *p.draw.permutation([x, other]), equation=equation)


def _require(holds: bool) -> None:
    if not holds:
        raise DoesNotFit("the size is out of range")
