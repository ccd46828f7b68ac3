"""Pairwise coverage: most bugs that are left need two rare features in one program."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from autoscan.generate.coverage import cost_of_size
from autoscan.generate.novelty import Chosen

_MAX_PAIRED_FEATURES, _WORTH_IN_PAIRS = 48, 5


class PairCoverage:
    def __init__(self, seen: Mapping[str, int] | None, recent: Iterable[frozenset[str]]) -> None:
        """`seen` counts the features of earlier programs, and `recent` has those of the last."""
        self.features: Counter[str] = Counter(seen)
        self._pairs = Counter(itertools.chain.from_iterable(map(_pairs, recent)))

    def gain(self, chosen: Chosen) -> float:
        """A sum, so that one compile tries many pairs. Screening removes what is too odd."""
        singles = _WORTH_IN_PAIRS * _rarity(self.features, chosen.labels)
        pairs = _rarity(self._pairs, _pairs(chosen.labels))
        return (singles + pairs) / cost_of_size(chosen.instance.program)

    def add(self, chosen: Chosen) -> None:
        self.features.update(chosen.labels)
        self._pairs.update(_pairs(chosen.labels))


def _rarity(counts: Mapping[Any, int], keys: Iterable[object]) -> float:
    return math.fsum(1 / (1 + counts.get(key, 0)) ** 2 for key in keys)


@functools.lru_cache(256)
def _pairs(features: frozenset[str]) -> tuple[int, ...]:
    return tuple(map(hash, itertools.combinations(sorted(features)[:_MAX_PAIRED_FEATURES], 2)))
