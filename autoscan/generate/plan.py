"""The standard profile's programs for one operator on one place."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass

from autoscan.generate.coverage import (
    Candidate,
    Cover,
    Obstacles,
    Outcome,
    RulesFor,
    until_saturated,
)
from autoscan.generate.features import Feature, features_in_schema
from autoscan.generate.trials import AIMED, LARGE
from autoscan.ops.registry import Spec
from autoscan.places.sampling import Depth
from autoscan.programs.data import LARGE_ELEMENTS
from autoscan.programs.models import InvalidProgram

_FEWEST_DRAWS, _MOST_DRAWS, _MORE_DRAWS = 30, 600, 100
MAX_PROGRAMS, _MOST_IF_CAPPED = 100, 5
_LARGE_DRAWS, _LARGE_CANDIDATES, _MAX_LARGE_ELEMENTS = 60, 3, 3 * LARGE_ELEMENTS
_ONLY_SMALL = (Depth.BRIEF, Depth.CAPPED)

# It is sent back how each program did.
Programs = Generator[Candidate, Outcome, None]


@dataclass(frozen=True)
class Plan:
    spec: Spec
    depth: Depth
    draws_large: bool = True  # not if the test draws its programs itself

    @property
    def small_programs(self) -> int:
        """At full depth only an estimate: there the features of the draws decide."""
        settings = len(set().union(*map(features_in_schema, self.spec.schemas.values())))
        counts = {
            Depth.FULL: min(2 + settings**2 // 24, MAX_PROGRAMS),
            Depth.CAPPED: min(2 + settings // 8, _MOST_IF_CAPPED),
            Depth.SHARED: 1 + self.spec.is_core,
            Depth.BRIEF: 1,
            Depth.THREADS: 0 if self.large_programs else 1,
        }
        return counts[self.depth]

    @property
    def large_programs(self) -> int:
        if self.depth in _ONLY_SMALL or not self.draws_large or self.spec.stays_small:
            return 0
        # An elementwise kernel is one loop. The others may split, tile or reduce.
        counts = {Depth.FULL: 2 - self.spec.is_elementwise, Depth.SHARED: int(self.spec.is_core)}
        return counts.get(self.depth, 1)

    @property
    def expected_programs(self) -> int:
        return self.small_programs + self.large_programs

    def programs(
        self,
        candidates: Callable[[int], Iterator[Candidate]],
        rules_for: RulesFor,
        wanted: set[Feature],
        at_least: int = 1,
    ) -> Programs:
        """`candidates` takes the flags of the data seeds. `wanted` gets the features sought."""
        obstacles, stream, matched = Obstacles(), candidates(AIMED), 0

        def cover(pool: Iterable[Candidate], *, asks: bool = False) -> Cover:
            return Cover(list(pool), rules_for, self.spec, obstacles, asks=asks)

        if self.depth is Depth.FULL:
            pool = until_saturated(stream, _FEWEST_DRAWS, _MOST_DRAWS)
            wanted.update(*(candidate.features for candidate in pool))
            count = (full := cover(pool, asks=True)).essential_features
            quota = max(min(count**2 // (count + 130), MAX_PROGRAMS), 3, at_least)
            cap = max(min(2 * quota + 4, MAX_PROGRAMS), at_least)
            matched = yield from _covered(full, quota, cap)
            if idle := full.idle_settings:
                rare = (
                    c
                    for c in itertools.islice(stream, _MORE_DRAWS + len(pool))
                    if c.chosen.features & idle
                )
                seeking = Cover(list(rare), rules_for, self.spec, obstacles, asks=True, only=idle)
                matched += yield from _covered(seeking, 0, len(idle))
        elif self.small_programs:
            quota = max(self.small_programs, at_least)
            few = itertools.islice(self._cheap(stream), 3 + 3 * quota)
            matched = yield from _covered(cover(few), quota, quota)
        if self.large_programs and (matched or not self.small_programs):
            drawn = itertools.islice(self._cheap(candidates(LARGE)), _LARGE_DRAWS)
            for part in _by_reduction(_large(drawn, self.large_programs), self.large_programs):
                matched += yield from _covered(cover(part), 1, 1)
        if missing := max(at_least - matched, 0):
            more = itertools.islice(self._cheap(stream), 8 + 3 * missing)
            yield from _covered(cover(more), missing, missing)

    def _cheap(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        return (c for c in candidates if self.spec.cost_of(c.chosen.instance.program) == 1)


def _covered(cover: Cover, quota: int, cap: int) -> Generator[Candidate, Outcome, int]:
    """What is known or unsupported uses up no quota, but has a small one of its own."""
    matched = blocked = 0
    while matched < cap and blocked < (2 if quota <= 2 else 6 + quota // 4):
        if (candidate := cover.best(only_for_features=matched >= quota)) is None:
            break
        outcome = yield candidate
        cover.add(candidate, outcome)
        matched, blocked = matched + bool(outcome.matching), blocked + (not outcome.matching)
    return matched


def _large(drawn: Iterator[Candidate], count: int) -> list[Candidate]:
    def fits(candidate: Candidate) -> bool:
        try:
            largest = max(candidate.sizes)
        except InvalidProgram:  # a setting that suits a small tensor only, such as an int8 depth
            return False
        return LARGE_ELEMENTS <= largest <= _MAX_LARGE_ELEMENTS and candidate.is_rich

    return list(itertools.islice(filter(fits, drawn), _LARGE_CANDIDATES * count))


def _by_reduction(pool: list[Candidate], count: int) -> list[list[Candidate]]:
    """Those whose result is smallest come first: they have the long reductions."""
    ordered = sorted(pool, key=lambda candidate: candidate.sizes[1] / max(candidate.sizes[0], 1))
    step = math.ceil(len(ordered) / count)
    return [ordered[start : start + step] for start in range(0, len(ordered), step or 1)]
