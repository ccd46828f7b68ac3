"""The sizes that a kernel is tried on, and the sweep through them."""

import functools
import zlib
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from autoscan.errors import UsageError
from autoscan.generate.drawing import ChoiceSequence
from autoscan.ops.choices import MAX_ELEMENTS, Choices, Draw
from autoscan.programs.data import Shape


def beside_multiples(step: int, limit: int) -> list[int]:
    """Each multiple of `step` up to `limit`, with its two neighbours."""
    return [size + offset for size in range(step, limit + 1, step) for offset in (-1, 0, 1)]


# The most telling first, as a short run takes only the first.
_TIERS = (
    [0, 1, 2, *(size for power in range(2, 10) for size in beside_multiples(2**power, 2**power))],
    # Every tail of a loop over four vectors of 16 elements.
    range(69),
    # A count that is kept in 16 bits overflows at the last.
    [*beside_multiples(16, 512), *beside_multiples(512, 4096), *beside_multiples(65536, 65536)],
    beside_multiples(4, 512),
)
_TIER_OF = {size: tier for tier, sizes in reversed(list(enumerate(_TIERS))) for size in sizes}
# Where the swept size goes. First it is all that a tensor holds, which is what a flat loop sees.
# Then it is the first, second or third size that is drawn, such as a product's K, M and N.
_ALONE, _POSITIONS = 0, 4
_OTHER_ELEMENTS = 3  # room for more than one row beside the longest


def sweep(count: int) -> list[ChoiceSequence]:
    """The first choices of `count` programs, and of more for a test that rejects some.

    Each round ascends, so that the first failure is small.
    """
    starts = [(size, position) for size in _TIER_OF for position in range(_POSITIONS)]
    starts.sort(key=lambda start: (_TIER_OF[start[0]], zlib.crc32(repr(start).encode())))
    first, whole = (
        sorted(part, key=lambda start: (start[1] != _ALONE, start))
        for part in (starts[:count], starts)
    )
    return first + whole * (1 + count // len(starts))


class SweptChoices(Choices):
    """Its first two choices are a size, and which of the program's sizes that becomes."""

    def __init__(self, draw: Draw) -> None:
        super().__init__(draw)
        self._swept = self.integer(0, max(_TIER_OF))
        position = self.integer(0, _POSITIONS - 1)
        self._is_alone, self._sizes_before = position == _ALONE, max(position - 1, 0)

    def size(self, low: int = 1, high: int = max(_TIERS[-1])) -> int:
        self._sizes_before -= 1
        is_swept = self._sizes_before == -1 and low <= self._swept <= high
        return self._swept if is_swept else super().size(low, high)

    def shape(self, rank: int, *, min_size: int = 0, max_elements: int = MAX_ELEMENTS) -> Shape:
        """Its axes count from the last, which is the one that is vectorised."""
        before, swept, self._sizes_before = self._sizes_before, self._swept, -1
        if self._is_alone and before == rank == 0 and swept > 1:
            reject()
        # The usual limit only saves time. A lower one may be all that the operator allows.
        fits = min_size <= swept and (swept <= max_elements or max_elements >= MAX_ELEMENTS)
        if 0 <= before < rank and fits and (swept or self.claims.empty_tensors):
            room = max(max_elements // max(swept, 1), _OTHER_ELEMENTS)
            sizes = [max(min_size, 1)] * (rank - 1)
            if not self._is_alone:
                sizes = list(super().shape(rank - 1, min_size=min_size, max_elements=room))
            sizes.insert(rank - 1 - before, swept)
        else:
            sizes = list(super().shape(rank, min_size=min_size, max_elements=max_elements))
        self._sizes_before = before - rank
        return tuple(sizes)


@functools.cache
def kernel_sizes(min_size: int = 1, max_size: int = 513) -> st.SearchStrategy[Any]:
    """A strategy of the sizes at which kernels go wrong: small ones, and those beside a tile's."""
    # Each tier is about as likely as the next.
    repeats = [max(len(_TIERS[-1]) // len(tier), 1) for tier in _TIERS]
    within = (size for size in sorted(_TIER_OF) if min_size <= size <= max_size)
    if not (sizes := [size for size in within for _ in range(repeats[_TIER_OF[size]])]):
        raise UsageError(f"kernel_sizes has no size from {min_size} to {max_size}.")
    return st.sampled_from(sizes)
