"""Ways to compute a tensor from itself. An optimiser removes them, or must see through them."""

from collections.abc import Callable, Mapping

import numpy as np

from autoscan.ops.graph import DoesNotFit, Tensor
from autoscan.ops.patterns.builder import PatternBuilder
from autoscan.values import is_float

Detour = Callable[[PatternBuilder, Tensor], Tensor]
_END = 2**63 - 1


def _axis(p: PatternBuilder, x: Tensor) -> int:
    if not x.rank:
        raise DoesNotFit("a scalar has no axis")
    return p.draw.signed(p.draw.integer(0, x.rank - 1), x.rank)


def _casts(p: PatternBuilder, x: Tensor) -> Tensor:
    """Only through types that hold every value."""
    wider = [t for t in ("float32", "int64", "float64") if np.can_cast(x.dtype, t)]
    if x.data is not None and x.dtype == np.int64 and np.abs(x.data).max(initial=0) < 2**24:
        wider = ["int32", "float32"]
    y = x
    for _ in range(p.draw.integer(0, 2)):
        y = p.op("Cast", y, to=np.dtype(p.draw.one_of([x.dtype.name, *wider])))
    if p.graph.opset >= 15 and p.draw.chance(0.2):
        return p.op("CastLike", y, x)
    return p.op("Cast", y, to=x.dtype)


def _transposes(p: PatternBuilder, x: Tensor) -> Tensor:
    order = list(range(x.rank))
    for _ in range(p.draw.one_of((0, 0, 1, 1, 2))):
        perm = p.draw.permutation(range(x.rank))
        x, order = p.op("Transpose", x, perm=perm or None), [order[axis] for axis in perm]
    return p.op("Transpose", x, perm=np.argsort(order).tolist() or None)


def _reshapes(p: PatternBuilder, x: Tensor) -> Tensor:
    y = x
    for _ in range(p.draw.integer(0, 2)):
        shape = p.draw.one_of(([-1], [-1, 1], [1, *x.shape], x.shape[::-1], [-1, *x.shape[-1:]]))
        y = p.op("Reshape", y, shape=shape)
    sizes = list(x.shape)
    if sizes and p.draw.chance():
        axis = p.draw.integer(0, x.rank - 1)
        is_kept = y.shape[axis : axis + 1] == x.shape[axis : axis + 1]
        sizes[axis] = 0 if is_kept and p.draw.chance() else -1
    return p.op("Reshape", y, p.op("Shape", x) if p.draw.chance(0.2) else p.integers(sizes))


def _squeezed(p: PatternBuilder, x: Tensor) -> Tensor:
    axes = [p.draw.signed(p.draw.integer(0, x.rank), x.rank + 1)]
    return p.op("Squeeze", p.op("Unsqueeze", x, axes=axes), axes=axes)


def _joined(p: PatternBuilder, x: Tensor) -> Tensor:
    axis, parts = _axis(p, x), [x]
    if p.draw.chance():
        cut = p.draw.integer(0, x.shape[axis])
        ends = ((0, cut), (cut, _END))
        parts = [p.op("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in ends]
    return p.op("Concat", *parts, axis=axis)


def _sliced(p: PatternBuilder, x: Tensor) -> Tensor:
    axes = [_axis(p, x)]
    if p.draw.chance():
        end = p.draw.one_of((_END, x.shape[axes[0]]))
        return p.op("Slice", x, starts=[0], ends=[end], axes=axes)
    for _ in range(2):
        x = p.op("Slice", x, starts=[-1], ends=[-_END], axes=axes, steps=[-1])
    return x


def _gathered(p: PatternBuilder, x: Tensor) -> Tensor:
    axis = _axis(p, x)
    return p.op("Gather", x, p.integers(np.arange(x.shape[axis])), axis=axis)


def _neutral(op: str, number: int) -> Detour:
    return lambda p, x: p.op(op, x, p.constant(np.full([1] * p.draw.integer(0, x.rank), number)))


def _dropout(p: PatternBuilder, x: Tensor) -> Tensor:
    return p.op("Dropout" if is_float(x.dtype) else "Identity", x)


DETOURS: Mapping[str, Detour] = {
    "Identity": lambda p, x: p.op("Identity", x),
    "Cast": _casts,
    "Transpose": _transposes,
    "Reshape": _reshapes,
    "Squeeze": _squeezed,
    "Unsqueeze": _squeezed,
    "Concat": _joined,
    "Slice": _sliced,
    "Gather": _gathered,
    "Dropout": _dropout,
    "Expand": lambda p, x: p.op("Expand", x, shape=p.draw.one_of((x.shape, [1] * x.rank))),
    "Tile": lambda p, x: p.op("Tile", x, repeats=[1] * x.rank),
    "Pad": lambda p, x: p.op("Pad", x, pads=[0] * 2 * (x.rank or _axis(p, x))),
    "Where": lambda p, x: p.op("Where", p.constant(p.draw.chance(), bool), x, x),
    **{op: _neutral(op, 0) for op in ("Add", "Sub")},
    **{op: _neutral(op, 1) for op in ("Mul", "Div")},
}
