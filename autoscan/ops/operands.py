"""Operands and attributes that the shape, indexing and sequence specs share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autoscan.ops.graph import Tensor
from autoscan.ops.node import NodeBuilder
from autoscan.programs.data import Shape
from autoscan.values import is_float

# Most operators have counted axes and indices from the end only since this version.
NEGATIVE_SINCE = 11
INDEX_DTYPES = (np.int64, np.int64, np.int32)


def replaced(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def signed_axes(node: NodeBuilder, axes: Sequence[int], rank: int) -> list[int]:
    if node.version < NEGATIVE_SINCE:
        return list(axes)
    return [node.draw.signed(axis, rank) for axis in axes]


def set_axis(node: NodeBuilder, rank: int, default: int | None, *, low: int = 0) -> int:
    """Draw the attribute `axis`, and return it counted from the front."""
    axis = node.draw.integer(low, rank - 1)
    if default is None or axis != default % rank or node.draw.chance():
        node.set("axis", signed_axes(node, [axis], rank)[0])
    return axis


def set_shape(node: NodeBuilder, formal: str, sizes: Sequence[int]) -> None:
    """A shape operand. At times it is the Shape of another tensor, as exporters write it."""
    if node.draw.chance(0.12):
        like = node.graph.input(sizes, name="like", dtype=np.float32)
        node.connect(formal, node.graph.op("Shape", like))
        node.note(f"{formal} from Shape")
    else:
        node.literal(formal, list(sizes))


def partition(node: NodeBuilder, total: int, count: int) -> list[int]:
    """`count` sizes that add up to `total`, seldom with a zero among them."""
    least = int(total >= count and not node.draw.chance(0.1))
    spare = total - least * count
    cuts = [0, *sorted(node.draw.integers(count - 1, 0, spare)), spare]
    return [least + int(size) for size in np.diff(cuts)]


def joinable(node: NodeBuilder, first: Tensor, axis: int) -> Shape:
    """A shape that can be concatenated with `first`."""
    if node.draw.chance(0.3):
        return first.shape
    room = 4096 // max(1, int(np.prod(replaced(first.shape, axis, 1))))
    return replaced(first.shape, axis, 0 if node.draw.chance(0.05) else node.draw.size(1, room))


def scalar(node: NodeBuilder, dtype: np.dtype[Any]) -> Any:
    """A value to fill with: ordinary, or one that a detour through another type would spoil."""
    if dtype.kind == "b":
        return node.draw.chance()
    if is_float(dtype):
        unusual = (-np.inf, np.inf, np.nan, -0.0, 1e-30, float(np.finfo(np.float16).min))
        return node.draw.one_of(unusual if node.draw.chance(0.2) else (1.0, 0.0, -1.5, 0.1, 7.0))
    limits = np.iinfo(dtype)
    if node.draw.chance(0.2):
        return node.draw.one_of((limits.max, limits.min, limits.max - 2))
    return node.draw.one_of((1, 0, 7, -3 if limits.min else 100))


def diagonal(node: NodeBuilder, x: Tensor) -> int:
    """The `k` of one of x's diagonals, or of one outside it."""
    rows, columns = x.shape[-2:]
    if node.draw.chance(0.06):
        node.note("k beyond 32 bits")
        return node.draw.one_of((2**32, -(2**32), 2**31))
    k = node.draw.integer(-rows - 1, columns + 1)
    node.note("k beyond the matrix", not -rows < k < columns)
    return k
