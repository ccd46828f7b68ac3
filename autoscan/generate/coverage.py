"""Choosing programs until each feature that the backend can run has mattered in a match."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx

from autoscan.findings.checks import Check, Verdict
from autoscan.generate.features import GIVEN, Feature, Features
from autoscan.generate.novelty import Chosen
from autoscan.generate.relevance import FREE_TEXT, MAX_NODES, Probe, Relevance, probes_of
from autoscan.generate.trials import Trial
from autoscan.ops.registry import Spec
from autoscan.programs.config import ProgramConfig
from autoscan.values import Array, Value, tensors_in

# What a target is worth: a feature, a feature in some version or with constant data, a pair.
_FEATURE, _IN_CONTEXT, _PAIR, _INCIDENTAL = 12.0, 2.0, 0.4, 1.0
_MAX_QUESTIONS = 24  # about one feature, before it is taken never to matter
# A rule that came true twice, and never failed to, is believed. So is a feature that was twice
# the only new one in a program that did not match.
_WORTH_A_TRY, _CONDEMNED = 0.12, 1.5
_LOOKS_PER_PROGRAM, _WORTH_A_LOOK = 2, 1.15
_RICH_ELEMENTS, _CHEAP_ELEMENTS = 6, 128


class Candidate:
    """A drawn program, and what has been found out about it without a backend."""

    def __init__(self, chosen: Chosen, make_trial: Callable[[], Trial]) -> None:
        self.chosen, self._make_trial = chosen, make_trial

    @cached_property
    def trial(self) -> Trial:
        return self._make_trial()

    @cached_property
    def probes(self) -> dict[Feature, Probe]:
        return probes_of(self.chosen.instance)

    @cached_property
    def features(self) -> Features:
        """In a larger graph, nothing tells whether a setting matters."""
        if len(self.chosen.instance.program.ops) > MAX_NODES:
            return self.chosen.features.difference(self.probes)
        found = self.chosen.features.union(self.probes)
        return frozenset(f for f in found if f.aspect not in FREE_TEXT or f.value == GIVEN)

    @cached_property
    def is_rich(self) -> bool:
        """Whether its data is such that a wrong rule would show."""
        tensors = self.chosen.instance.program.tensors.values()
        generated = [tensor for tensor in tensors if tensor.is_generated]
        sizes = [math.prod(n if isinstance(n, int) else 3 for n in t.shape) for t in generated]
        is_plain = any(t.values.fill in ("zeros", "ones") and t.shape for t in generated)
        return not generated or (max(sizes) >= _RICH_ELEMENTS and min(sizes) > 0 and not is_plain)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """The elements of its largest operand and, as far as the model says, its largest result."""
        instance = self.chosen.instance
        operands = [math.prod(tensor.shape) for tensor in instance.program.tensors.values()]
        results = [math.prod(shape) for shape in instance.result_shapes()]
        return max(operands, default=0), max(results, default=0)

    @cached_property
    def _relevance(self) -> Relevance:
        return Relevance(self.trial)

    def matters(self, feature: Feature, data_sets: Sequence[int] | None = None) -> bool:
        """With one of these data sets; by default, with any."""
        if (probe := self.probes.get(feature)) is None:
            return True
        every = range(len(self.trial.data_sets))
        return self._relevance.matters(probe, every if data_sets is None else data_sets)

    @property
    def gives_nothing(self) -> bool:
        """Whether its result is empty, as when a limit or a threshold lets nothing through."""
        results = [t for value in self._relevance.expectation(0).outputs for t in tensors_in(value)]
        return bool(results) and not any(tensor.size for tensor in results)

    def values(self) -> dict[str, Value]:
        """Every tensor, on the plain data."""
        case, inputs = self.trial.case, self.trial.data_sets[0]
        if len(case.model.graph.node) > 1:
            return case.reference.trace(inputs)
        expectation = self._relevance.expectation(0)  # which other questions need too
        weights = {w.name: onnx.numpy_helper.to_array(w) for w in case.model.graph.initializer}
        return weights | inputs | dict(zip(expectation.names, expectation.outputs, strict=False))

    def has_asked(self, feature: Feature) -> bool:
        """Whether `matters` would cost next to nothing."""
        return feature not in self.probes or self._relevance.has_tried(self.probes[feature])

    def matching(self, checks: Sequence[Check]) -> list[int]:
        """The data sets on which the program matched."""
        found = [i for i, check in enumerate(checks) if check.verdict is Verdict.MATCH]
        for index in found:
            if expectation := checks[index].expectation:
                self._relevance.knows(index, expectation)
        return [] if found and checks[-1].failed else found


class Obstacle(NamedTuple):
    """A known issue or a gap."""

    identity: int
    excuses_results: bool  # a regression in a program that it describes might pass for it


# Those that describe a program. None if it must not run.
RulesFor = Callable[[Candidate], Sequence[Obstacle] | None]


class Outcome(NamedTuple):
    matching: Sequence[int] = ()  # the data sets on which a program matched
    rules: Sequence[Obstacle] = ()  # those that came true


class Obstacles:
    """Learns which programs the backend would refuse, or get wrong in a known way.

    A rule is a known issue or a gap that describes the program. Its condition may hold for
    programs that pass too, so what counts is how often it came true.
    """

    def __init__(self) -> None:
        self._met: Counter[Obstacle] = Counter()
        self._passed: Counter[Obstacle] = Counter()
        self._suspicion: dict[Feature, float] = {}
        self._cleared: set[Feature] = set()

    def chance(self, rules: Sequence[Obstacle]) -> float:
        """That a program which these rules describe matches."""
        odds = ((self._passed[r] + 0.25) / (self._passed[r] + self._met[r] + 0.5) for r in rules)
        return min(odds, default=1.0)

    def suspicion_of(self, features: Sequence[Feature]) -> Array:
        return np.array([self._suspicion.get(feature, 0.0) for feature in features])

    def add(self, features: Features, rules: Sequence[Obstacle], outcome: Outcome) -> None:
        if outcome.matching:
            self._passed.update(rules)
            self._cleared |= features
            self._suspicion = {f: s for f, s in self._suspicion.items() if f not in features}
        elif met := [rule for rule in rules if rule in outcome.rules]:
            self._met.update(met)
        else:
            suspects = features - self._cleared
            for feature in suspects:
                self._suspicion[feature] = self._suspicion.get(feature, 0) + 1 / len(suspects)


class Cover:
    """A greedy set cover over the candidates, which learns from each run.

    Asking the reference is dear, so a candidate is first valued by what it might cover.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        rules_for: RulesFor,
        spec: Spec,
        obstacles: Obstacles,
        *,
        asks: bool,
        only: Features | None = None,
    ) -> None:
        """Unless it `asks` the reference, it takes every feature to matter."""
        self._candidates, self._rules_for, self._asks = list(candidates), rules_for, asks
        self._features = sorted({f for c in candidates for f in c.features}, key=str)
        number = {feature: index for index, feature in enumerate(self._features)}
        # For each candidate and feature: 1 if it matters, 0 if not or absent, NaN if not asked.
        self._matters = np.zeros((len(candidates), len(number)))
        self._has = np.zeros(self._matters.shape, bool)
        may_be_rich = {f for c in candidates if c.is_rich for f in c.features}
        for index, candidate in enumerate(candidates):
            for feature in candidate.features:
                counts = candidate.is_rich or feature not in may_be_rich
                self._has[index, number[feature]] = True
                self._matters[index, number[feature]] = (
                    np.nan if asks and counts and feature in candidate.probes else counts
                )
        self._is_rich = np.array([candidate.is_rich for candidate in candidates])
        self._is_left = np.ones(len(candidates), bool)
        self._asked, self._confirmed = np.zeros((2, len(number)))
        programs = (candidate.chosen.instance.program for candidate in candidates)
        self._costs = np.array([spec.cost_of(each) * cost_of_size(each) for each in programs])
        # The others are welcome, but not worth a program of their own.
        self._is_essential = np.array(
            [f in only if only else not _is_incidental(f, spec) for f in self._features], bool
        )
        self._worth = np.where(self._is_essential, _FEATURE, _INCIDENTAL)
        self._is_unseen = self._is_essential & (not only)  # in any match, mattering or not
        self._is_unguarded = np.zeros(len(number), bool)  # covered only where an issue excuses
        self._pair_worth = _pair_worth(self._features, self._is_essential)
        self._rules: dict[int, Sequence[Obstacle]] = {}
        self._obstacles = obstacles
        self._suspicion = self._obstacles.suspicion_of(self._features)
        self._is_known = np.zeros(len(candidates), bool)

    @property
    def essential_features(self) -> int:
        return int(self._is_essential.sum())

    @property
    def idle_settings(self) -> Features:
        """Those that may matter, but did in no match that is free of known issues."""
        is_idle = (self._asked > 0) & (self._worth > 0) & ~self._is_hopeless
        return frozenset(f for f in itertools.compress(self._features, is_idle) if f.value == GIVEN)

    def best(self, *, only_for_features: bool = False) -> Candidate | None:
        """The one that should cover most. With `only_for_features`, a new pair is not enough."""
        if not (rows := np.flatnonzero(self._is_left)).size:
            return None
        hopes = self._gains(rows, only_for_features)
        best, best_gain, looks = None, 0.0, 0
        for position in np.argsort(-hopes, kind="stable"):
            index = int(rows[position])
            if hopes[position] <= best_gain * _WORTH_A_LOOK:
                break
            if not self._is_known[index]:
                # What the backend refuses stays uncovered, and so looks the most promising.
                if best is not None and looks >= _LOOKS_PER_PROGRAM:
                    continue
                self._look_at(index)
                looks += 1
            if (gain := self._gains([index], only_for_features)[0]) > best_gain:
                best, best_gain = index, gain
        if best is None:
            return None
        self._is_left[best] = False
        return self._candidates[best]

    def _gains(self, rows: Any, only_for_features: bool) -> Array:
        """What each is expected to cover; 0 if it is not worth a try."""
        rates = (self._confirmed + 1) / (self._asked + 1.25) * ~self._is_hopeless
        matters, has = self._matters[rows], self._has[rows]
        likely = np.where(np.isnan(matters), rates, matters)
        is_excused = np.array([self._is_excused(row) for row in rows])
        worth = self._worth * ~(is_excused[:, None] & self._is_unguarded)
        singles = likely * worth + has * self._is_unseen * _IN_CONTEXT
        pairs = ((likely @ self._pair_worth) * likely).sum(1) / 2
        gains = singles.sum(1) + (pairs + 1) * self._is_rich[rows] + _INCIDENTAL / 10
        by_rules = np.array([self._obstacles.chance(self._rules.get(row, ())) for row in rows])
        suspicion = self._suspicion
        is_hopeful = (by_rules >= _WORTH_A_TRY) & ~has[:, suspicion > _CONDEMNED].any(1)
        is_hopeful &= self._is_left[rows]
        if only_for_features:
            is_hopeful &= singles[:, self._is_essential].any(1)
        return np.asarray(
            gains * by_rules * np.exp(-(has @ suspicion)) * is_hopeful / self._costs[rows]
        )

    def _is_excused(self, index: int) -> bool:
        return self._asks and any(rule.excuses_results for rule in self._rules.get(index, ()))

    @property
    def _is_hopeless(self) -> Array:
        return np.asarray((self._asked >= _MAX_QUESTIONS) & (self._confirmed == 0))

    def _look_at(self, index: int) -> None:
        candidate = self._candidates[index]
        self._is_known[index] = True
        if (rules := self._rules_for(candidate)) is None:
            self._is_left[index] = False
            return
        self._rules[index] = rules
        is_refused = self._obstacles.chance(self._rules[index]) < _WORTH_A_TRY
        is_hopeless = self._is_hopeless
        if self._asks and not is_refused and self._is_rich[index] and candidate.gives_nothing:
            self._is_rich[index] = False
            self._matters[index, ~np.isnan(self._matters[index])] = 0
        for column in np.flatnonzero(np.isnan(self._matters[index])):
            is_wanted = self._worth[column] or self._pair_worth[column, self._has[index]].any()
            self._matters[index, column] = 0
            if is_wanted and not is_hopeless[column] and not is_refused:
                # For a pair, the plain data is enough.
                data_sets = None if self._worth[column] else [0]
                self._matters[index, column] = candidate.matters(self._features[column], data_sets)
                self._asked[column] += 1
                self._confirmed[column] += self._matters[index, column]

    def add(self, candidate: Candidate, outcome: Outcome) -> None:
        index, matching = self._candidates.index(candidate), outcome.matching
        self._obstacles.add(candidate.features, self._rules[index], outcome)
        self._suspicion = self._obstacles.suspicion_of(self._features)
        if not matching:
            return
        columns = np.flatnonzero(self._matters[index])
        covered = [
            c for c in columns if not self._asks or candidate.matters(self._features[c], matching)
        ]
        if self._is_excused(index):
            self._is_unguarded[covered] = True
        else:
            self._worth[covered] = 0
        self._is_unseen &= ~self._has[index]
        if candidate.is_rich:
            self._pair_worth[np.ix_(covered, covered)] = 0


def _is_incidental(feature: Feature, spec: Spec) -> bool:
    """An elementwise kernel has no path for a rank, nor for the size of a coefficient."""
    return feature.is_incidental or (spec.is_elementwise and (feature.is_rank or feature.is_range))


def cost_of_size(program: ProgramConfig) -> float:
    """Compilers unroll loops, so a few dozen elements cost far less than a few thousand."""
    sizes = (math.prod(n for n in t.shape if isinstance(n, int)) for t in program.tensors.values())
    largest = max(sizes, default=1)
    return 1 + max(math.log2(max(largest, 1) / _CHEAP_ELEMENTS), 0) / 8


def _pair_worth(features: Sequence[Feature], is_essential: Array) -> Array:
    """Importers have a path for each version and for constants, and kernels one for each mode."""
    is_context = np.array([feature.is_context for feature in features], bool)
    worth = np.where(is_context[:, None] | is_context, _IN_CONTEXT, _PAIR)
    aspects = np.array([f"{feature.operator} {feature.aspect}" for feature in features])
    is_paired = is_essential[:, None] & is_essential & (aspects[:, None] != aspects)
    return worth * is_paired


def until_saturated(candidates: Iterator[Candidate], least: int, most: int) -> list[Candidate]:
    """So many that the last third brought no new feature."""
    drawn: list[Candidate] = []
    seen: set[Feature] = set()
    last_news = 0
    for candidate in itertools.islice(candidates, most):
        drawn.append(candidate)
        if not candidate.features <= seen:
            seen |= candidate.features
            last_news = len(drawn)
        if len(drawn) >= max(least, 1.5 * last_news, 3 * len(seen) * (last_news > least)):
            break
    return drawn
