"""Which of the drawn programs to check, and the loop that checks them.

Most are taken as they come, since choosing costs more than a check is worth. The selector only
keeps away from what the backend refuses, and then seeks the features that are still not covered.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from autoscan.engine.core import Engine
from autoscan.engine.execution import BATCH_BYTES
from autoscan.engine.result import Result
from autoscan.generate.features import features_in_schema, labels
from autoscan.places import Place
from autoscan.programs.nodes import schema_for
from autoscan.records.checks import Check, Verdict
from autoscan.search.candidate import Candidate
from autoscan.search.relevance import Relevance
from autoscan.workers.builds import KEPT_BUILDS

_BATCH_PROGRAMS = 25  # more would save few wake-ups, and waste more after a failure
_MOST_TRIES = 24  # of a feature, before it is taken never to matter
_BLOCKED_AFTER = 4  # programs with a feature, if none of them matched
_STILL_TRIED = 0.1  # of the programs with such a feature: another may have been the cause
_FIRED_ENOUGH = 5
_ALWAYS_ASKED = 8  # then the reference is asked about a feature at each power of two
_RAREST = 120  # it stops seeking once so many draws have had no wanted feature
_DRAWS_PER_PROGRAM = 30  # so that a test whose draws give few distinct programs ends


@dataclass
class Coverage:
    """What the checks of one test on one place have shown, by the labels of features."""

    covered: set[str] = field(default_factory=set)  # it mattered in a match
    tries: Counter[str] = field(default_factory=Counter)
    matches: Counter[str] = field(default_factory=Counter)
    misses: Counter[str] = field(default_factory=Counter)
    fired: Counter[str] = field(default_factory=Counter)
    leads: dict[str, str] = field(default_factory=dict)  # a feature that came with each pass

    def is_blocked(self, feature: str) -> bool:
        return self.misses[feature] >= _BLOCKED_AFTER and not self.matches[feature]

    def is_wanted(self, feature: str) -> bool:
        if self.tries[feature] >= _MOST_TRIES or self.is_blocked(feature):
            return False
        return feature not in self.covered or feature in self.leads.values()

    def add(self, candidate: Candidate, matching: Sequence[Check]) -> None:
        features = candidate.features
        (self.matches if matching else self.misses).update(features.keys())
        if not matching:
            return
        relevance = Relevance(matching)
        for feature, probe in features.items():
            count = self.matches[feature]
            is_due = count <= _ALWAYS_ASKED or count.bit_count() == 1
            if feature not in self.covered and (not probe or (is_due and relevance.matters(probe))):
                self.covered.add(feature)
        for name in matching[0].evidence.fired if matching[0].evidence else ():
            self.fired[name] += 1
            self.leads[name] = min(features, key=self.tries.__getitem__)
            if self.fired[name] >= _FIRED_ENOUGH:
                del self.leads[name]


@dataclass(frozen=True)
class Quota:
    programs: int  # as they come
    matches: int = 0  # it goes on until so many have matched,
    spare: int = 0  # for at most so many more
    patience: int | None = None  # it gives up after so many, if none has matched
    seeking: int = 0  # then at most so many more, each for a feature that is not covered
    sought: frozenset[str] = frozenset()  # such features, besides those that it has met


class Selector:
    def __init__(
        self,
        candidates: Iterator[Candidate],
        quota: Quota,
        coverage: Coverage,
        admits: Callable[[Candidate], bool],
        *,
        steers: bool = False,
        cost: Callable[[Candidate], int] = lambda _: 1,
    ) -> None:
        """Unless it `steers`, its programs are the same whatever the backend does.

        A program that costs n compiles runs one time in n, unless it has a wanted feature.
        """
        draws = _DRAWS_PER_PROGRAM * (quota.programs + quota.spare)
        self._candidates = itertools.islice(candidates, draws)
        self._for_seeking = itertools.islice(candidates, _RAREST * math.isqrt(quota.seeking))
        self._quota, self.coverage, self._admits = quota, coverage, admits
        self._steers, self._cost, self._random = steers, cost, Random(0)
        self.programs = self.matched = self._sought = 0

    def next_batch(self, size: int) -> list[Candidate]:
        quota, coverage = self._quota, self.coverage
        if not self.matched and quota.patience is not None and self.programs >= quota.patience:
            return []
        spare = quota.programs + quota.spare - self.programs
        room = max(quota.programs - self.programs, min(quota.matches - self.matched, spare))
        if batch := self._take(filter(self._is_worth_a_check, self._candidates), min(size, room)):
            return batch
        if not any(map(coverage.is_wanted, (*quota.sought, *coverage.tries))):
            return []
        batch = self._take(self._wanted(), min(size, quota.seeking - self._sought))
        self._sought += len(batch)
        return batch

    def learn(self, candidate: Candidate, checks: Sequence[Check]) -> None:
        """Only from the data before any failure. So to excuse that failure changes no choice."""
        before = itertools.takewhile(
            lambda c: c.verdict in (Verdict.MATCH, Verdict.DISPUTED), checks
        )
        matching = [check for check in before if check.verdict is Verdict.MATCH]
        self.matched += bool(matching)
        self.coverage.add(candidate, matching)

    def _take(self, candidates: Iterator[Candidate], count: int) -> list[Candidate]:
        batch, size = [], 0
        for candidate in itertools.islice(filter(self._admits, candidates), max(count, 0)):
            batch.append(candidate)
            self.coverage.tries.update(candidate.features.keys())
            if (size := size + candidate.trial.nbytes) > BATCH_BYTES // 8:  # results come on top
                break
        self.programs += len(batch)
        return batch

    def _is_worth_a_check(self, candidate: Candidate) -> bool:
        if not self._steers:
            return True
        features, coverage = candidate.features, self.coverage
        if coverage.matches and any(map(coverage.is_blocked, features)):
            return self._random.random() < _STILL_TRIED
        return self._random.random() * self._cost(candidate) < 1

    def _wanted(self) -> Iterator[Candidate]:
        """One for each feature in a batch, since that one may cover it."""
        taken, passed_over = set[str](), 0
        for candidate in self._for_seeking:
            wanted = set(filter(self.coverage.is_wanted, candidate.features))
            if wanted - taken and not any(map(self.coverage.is_blocked, candidate.features)):
                taken |= wanted
                yield candidate
            elif (passed_over := passed_over + 1) > (_DRAWS_PER_PROGRAM if taken else _RAREST):
                return


def search(
    engine: Engine, place: Place, selector: Selector
) -> Iterator[tuple[Candidate, list[Check]]]:
    """Each program that the selector takes, with its checks."""
    together = engine.pool.info(place).batch_size
    size = min(together + 1, KEPT_BUILDS) if together > 1 else _BATCH_PROGRAMS
    while batch := selector.next_batch(size):
        checked = engine.checks_of_each([candidate.trial for candidate in batch], place)
        for candidate, checks in zip(batch, checked, strict=True):
            selector.learn(candidate, checks)
            yield candidate, checks


def count(result: Result, candidate: Candidate, checks: Sequence[Check]) -> None:
    """A program with its features. Those that are covered come from the `Coverage`."""
    instance = candidate.chosen.instance
    if not result.add_program(checks) and checks[-1].verdict not in _NO_FAULT:
        result.features_failed.update(candidate.features)
    result.features_wanted.update(candidate.features)
    if len(ops := instance.program.ops) == 1:
        result.features_wanted |= labels(features_in_schema(schema_for(ops[0], instance.opset)))
    if note := candidate.trial.note:
        result.notes[note] = None


_NO_FAULT = (Verdict.DISPUTED, Verdict.COMPILED)
