"""Where every random choice comes from, through Hypothesis's interface for other backends.

Hypothesis's own provider changes between releases, favours small numbers, and mixes in constants
from whichever modules are imported. These give the same choices for a seed everywhere.
"""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from hypothesis.internal.conjecture.providers import PrimitiveProvider

# Up to here a range is a list of options, each as likely as the next.
_OPTIONS = 128
# Beyond it, uniform numbers would nearly all have the same magnitude.
_WIDE = 1024
# Of a longer range or of floats, the share of draws that is an end or another special value.
_EDGE_CHANCE = 0.12
_UNBOUNDED = 2**64  # how far an integer without a bound goes
_MORE_CHANCE = 0.8  # that a text goes on, which makes it four characters longer on average


class Provider(PrimitiveProvider):
    def __init__(self, random: Random) -> None:
        super().__init__(None)
        self.random = random

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self.random.random() < p

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **hints: Any
    ) -> int:
        low = min(max_value or 0, 0) - _UNBOUNDED if min_value is None else min_value
        high = max(low, 0) + _UNBOUNDED if max_value is None else max_value
        random, count = self.random, high - low + 1
        if count <= _OPTIONS:
            return low + int(random.random() * count)
        simplest = min(max(low, 0), high)
        if random.random() < _EDGE_CHANCE:
            return random.choice((low, low + 1, simplest, high - 1, high))
        if count <= _WIDE or (None not in (min_value, max_value) and random.random() < 0.5):
            return random.randint(low, high)
        reach = 2 ** (1 + int(random.random() ** 2 * count.bit_length()))
        return random.randint(max(low, simplest - reach), min(high, simplest + reach))

    def draw_float(
        self,
        *,
        min_value: float = -math.inf,
        max_value: float = math.inf,
        allow_nan: bool = True,
        smallest_nonzero_magnitude: float,
    ) -> float:
        random, low, high, tiny = self.random, min_value, max_value, smallest_nonzero_magnitude

        def fits(value: float) -> bool:
            if math.isnan(value):
                return allow_nan
            low_key, key, high_key = ((x, math.copysign(1, x)) for x in (low, value, high))
            return low_key <= key <= high_key and not 0 < abs(value) < tiny

        if random.random() >= _EDGE_CHANCE:
            if math.isfinite(high - low) and random.random() < 0.75:
                value = random.uniform(low, high)
            else:  # mostly near 1, and at times near the ends of float32
                distance = 10 ** (38 * random.uniform(-1, 1) ** 5) * random.choice((1, -1))
                simplest = min(max(low, 0.0), high)
                value = simplest + distance if fits(simplest + distance) else simplest - distance
            if fits(value):
                return float(value)
        signed = (sign * x for x in (0.0, 0.5, 1.0, tiny, math.inf) for sign in (1, -1))
        return float(random.choice([x for x in (low, high, math.nan, *signed) if fits(x)]))

    def draw_string(self, intervals: Any, *, min_size: int = 0, max_size: float = math.inf) -> str:
        return "".join(map(chr, self._some_of(intervals, min_size, max_size)))

    def draw_bytes(self, min_size: int = 0, max_size: float = math.inf) -> bytes:
        return bytes(self._some_of(range(256), min_size, max_size))

    def _some_of(self, codes: Sequence[int], min_size: int, max_size: float) -> list[int]:
        size = min_size
        while size < max_size and len(codes) and self.random.random() < _MORE_CHANCE:
            size += 1
        return [codes[self.draw_integer(0, len(codes) - 1)] for _ in range(size)]


class RareTurnsProvider(Provider):
    """Rare turns become common, so that they meet: an empty tensor that is a constant, say."""

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self.random.random() < (max(p, 0.35) if p else p)


class SmallProvider(Provider):
    """Sizes that are drawn apart, and then assumed to be equal, mostly meet at small numbers."""

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **hints: Any
    ) -> int:
        # A shorter range is more likely a list of options than a size.
        if min_value is not None and max_value is not None and 8 < max_value - min_value <= 2**53:
            offset = int((max_value - min_value + 2) ** self.random.random()) - 1
            return min(min_value + offset, max_value)
        return super().draw_integer(min_value, max_value)
