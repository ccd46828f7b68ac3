"""The draws that specs are made of. Each shrinks towards its first or smallest option."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.control import current_build_context

from autoscan.places.claims import NO_CLAIMS, Claims
from autoscan.programs.data import Shape

T = TypeVar("T")
Draw = Callable[[st.SearchStrategy[Any]], Any]

MAX_ELEMENTS = 4096
# Ascending, so that shrinking makes a tensor smaller. Repeats are weights. The larger ones lie
# around vector and work-group widths.
_SMALL = (1, 2, 3, 4, 5)
_SIZES = sorted([*_SMALL * 12, 6, 6, 7, 7, 8, 8, 8, 9, 9, 15, 16, 16, 17, 31, 32, 33, 63, 64, 65])
_LONG = (127, 128, 129, 255, 256, 257, 300, 513)
_ALL_SIZES = (*_SIZES, *_LONG)
LEAST_TILED = 32  # kernels have a plain path for smaller matrices and fewer channels
_TILES = tuple(2**power for power in range(2, 10))
_LONG_LISTS = (9, 16, 17, 33)  # beyond the small buffers and unrolled cases of kernels
_CLAIMS = ContextVar("claims", default=NO_CLAIMS)


@contextmanager
def drawing_within(claims: Claims) -> Iterator[None]:
    """The generators aim within them, also from a user's strategy. Some draws still miss."""
    token = _CLAIMS.set(claims)
    try:
        yield
    finally:
        _CLAIMS.reset(token)


class Choices:
    # Set for a program that is large in all its axes, or that has long lists: see ops/large.py.
    is_tiled = has_long_lists = False

    def __init__(self, draw: Draw) -> None:
        self.strategy = draw
        self.claims = _CLAIMS.get()
        # Going past the strategy objects makes a draw several times cheaper.
        self._data = current_build_context().data

    def integer(self, low: int, high: int) -> int:
        return low if low == high else self._data.draw_integer(int(low), int(high))

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def chance(self, probability: float = 0.5) -> bool:
        return self._data.draw_boolean(probability)

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def permutation(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def subset(self, items: Sequence[T], min_count: int = 0) -> list[T]:
        """In any order."""
        rest = list(items)
        count = self.integer(min_count, len(rest))
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in range(count)]

    def signed(self, index: int, extent: int) -> int:
        """An axis or index, at times counted from the end."""
        return index - extent if self.chance(0.4) else index

    def size(self, low: int = 1, high: int = _LONG[-1]) -> int:
        """Mostly small; at times around a vector or work-group width, or several hundred."""
        high = min(high, self.claims.max_elements or high)
        options = _ALL_SIZES[bisect.bisect_left(_ALL_SIZES, low) : bisect.bisect(_ALL_SIZES, high)]
        return self.one_of(options) if options else low

    def tile(self, low: int, high: int) -> int:
        """A size on or beside a multiple of a tile's, which is a power of two from 4 to 512."""
        steps = [step for step in _TILES if step <= high and (high // step) * step >= low]
        if not steps:
            return self.integer(low, high)
        step = self.one_of(steps)
        multiple = step * self.integer(max(-(-low // step), 1), high // step)
        return max(multiple + self.one_of((0, 0, 1, -1)), low)

    def count(self, options: Sequence[int]) -> int:
        """Of operands, results or list entries."""
        return self.one_of(_LONG_LISTS if self.has_long_lists else options)

    def shape(self, rank: int, *, min_size: int = 0, max_elements: int = MAX_ELEMENTS) -> Shape:
        sizes: list[int] = []
        max_elements = min(max_elements, self.claims.max_elements or max_elements)
        for _ in range(rank):
            room = max_elements // max(1, math.prod(sizes))
            sizes.append(self.size(max(min_size, 1), room))
        if rank > 1 and self.chance():  # or the last axis would seldom have room to be long
            sizes.reverse()
        if rank and min_size == 0 and self.claims.empty_tensors and self.chance(0.06):
            sizes[self.integer(0, rank - 1)] = 0
        return tuple(sizes)

    def broadcastable(self, shape: Sequence[int], *, both_ways: bool = True) -> Shape:
        """A shape that broadcasts with `shape`; without `both_ways`, one that broadcasts to it."""
        if not self.chance(0.6):
            return tuple(shape)
        kept = shape[self.integer(0, len(shape)) :] if self.chance() else shape
        sizes = [1 if self.chance(0.35) else size for size in kept]
        if both_ways:
            pairs = zip(sizes, kept, strict=True)
            sizes = [self.integer(1, 4) if old == 1 else new for new, old in pairs]
            if len(kept) == len(shape) < 5 and self.chance(0.2):
                sizes.insert(0, self.integer(1, 3))
        return tuple(sizes)
