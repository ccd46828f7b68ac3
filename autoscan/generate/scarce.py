"""Drawing from a strategy that `assume` or a filter makes reject nearly everything."""

from collections import deque
from collections.abc import Callable
from random import Random
from typing import Any, TypeVar

from autoscan.generate.drawing import Drawn, Unwanted, draw_near, draw_random, draw_small
from autoscan.ops.choices import Draw

T = TypeVar("T")
MAX_REJECTED = 10_000  # in a row
_MAX_UNWANTED = 50  # at first: the generators aim within claims, so then no draw can be
_SCARCE_AFTER = 100
_AFRESH_EVERY, _AFRESH_TRIES, _KEPT = 3, 2000, 200


class ScarceDraws:
    """Plain random draws, until many in a row are rejected.

    From then on most vary an accepted draw, which is far likelier to give another. Some still
    start afresh, so that a branch of the strategy that none has taken yet is reached.
    """

    def __init__(self, random: Random) -> None:
        self._random = random
        self._accepted: deque[tuple[Any, ...]] = deque(maxlen=_KEPT)
        self._count = 0
        self._rejected = 0
        self.is_scarce = False

    @property
    def is_hopeless(self) -> bool:
        is_all_unwanted = self._count >= _MAX_UNWANTED and not self._accepted
        return self._rejected >= MAX_REJECTED or is_all_unwanted

    def draw(self, sample: Callable[[Draw], T]) -> Drawn[T] | None:
        """One try. Once draws are scarce, as many as it takes."""
        is_unwanted = False

        def noting(draw: Draw) -> T:
            nonlocal is_unwanted
            try:
                return sample(draw)
            except Unwanted:
                is_unwanted = True
                raise

        while not self.is_hopeless:
            if (drawn := self._try(noting)) or is_unwanted:
                self._accepted.extend([drawn.nodes] if drawn else [])
                self._count += 1
                self._rejected = 0
                return drawn
            self._rejected += 1
            self.is_scarce |= self._rejected >= _SCARCE_AFTER
            if not self.is_scarce:
                break
        return None

    def _try(self, sample: Callable[[Draw], T]) -> Drawn[T] | None:
        random = self._random
        is_afresh = self._count % _AFRESH_EVERY == 0 and self._rejected < _AFRESH_TRIES
        if self.is_scarce and self._accepted and not is_afresh:
            return draw_near(sample, random, random.choice(self._accepted))
        if self.is_scarce and random.random() < 0.5:
            return draw_small(sample, random)
        return draw_random(sample, random)
