"""The simplest `when` that tells a failure from what works, and that will hold on other programs.

Terms are added one at a time. A few programs pass by luck, as a wrong axis of length 1 does, and
to exclude the last of those would take terms that have nothing to do with the cause.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoscan.accept.experiments import Observation
from autoscan.accept.measures import EXACT, Measure, measures_of, neighbours_of, predicate
from autoscan.programs.views import NodeView
from autoscan.records.checks import Verdict
from autoscan.values import Array

_MOST_TERMS = 4
# A term must exclude this share of all that passes, unless what it leaves would pass this often.
_NOTABLE = 0.2
# A term that so many failures meet by chance as seldom as this is no accident, among some 300.
_BY_CHANCE = 0.003
_SURE_SAMPLE = 2  # times the size of a random result that failed
_OF_THE_DATA = re.compile("size|shape|largest|smallest|has_|constant")
_OF_A_QUANTITY = re.compile(r"\.(size|shape|rank|largest|smallest)\b")
_GUARDED, _RAISED = object(), object()
Row = tuple[Observation, NodeView]


@dataclass(frozen=True, eq=False)
class _Term:
    guards: tuple[str, ...]
    text: str  # of a comparison with a limit: the measure alone
    holds: Array  # for each row
    weight: float
    is_quantity: bool  # such as a size, of which some limit fits any few failures
    sign: int = 0  # 1 for a lower limit, -1 for an upper one
    values: Array | None = None  # of the measure, times the sign
    is_whole: bool = False  # they are integers

    @property
    def parts(self) -> tuple[str, ...]:
        return *self.guards, self.text


@dataclass(frozen=True)
class _Evidence:
    """One entry for each row. The first is the failure itself."""

    passes: Array
    is_variant: Array  # it differs from the failure in one feature

    def weights(self, rows: Array) -> Array:
        """The variants together count as much as all others: they show what is the cause."""
        groups = (rows & self.is_variant, rows & ~self.is_variant)
        return np.asarray(sum(group / max(group.sum(), 3) for group in groups))

    def merit(self, term: _Term, left: Array) -> float:
        passing, failing = self.weights(self.passes) * left, left & ~self.passes
        excluded = passing[~term.holds].sum() / passing.sum()
        # A variant that fails alike has the same cause. Another program may have its own.
        lost_variants = (failing & self.is_variant & ~term.holds).sum()
        kept = term.holds[failing & ~self.is_variant].mean()
        trust = 1.0 if self._cures(term, left) or self._is_no_accident(term, left) else 0.3
        # An operator may have a bug for each attribute, but seldom one for each size.
        kept **= 3 if term.is_quantity or not self._cures(term, left) else 0.5
        return float(excluded * 0.5**lost_variants * kept * term.weight * trust)

    def is_sure(self, term: _Term, left: Array) -> bool:
        """It is not likely to leave out the next failure of the same cause."""
        is_whole = term.holds[left & ~self.passes].all()
        if term.is_quantity:
            return bool(is_whole) and self._is_no_accident(term, left)
        return self._cures(term, left) or self._is_no_accident(term, left)

    def _cures(self, term: _Term, left: Array) -> bool:
        return bool((left & self.passes & self.is_variant & ~term.holds).any())

    def _is_no_accident(self, term: _Term, left: Array) -> bool:
        """By Fisher's exact test, it holds of more failures than of programs picked blindly."""
        drawn = left & ~self.is_variant
        holds, fails = term.holds[drawn], ~self.passes[drawn]
        picked, failed, passed = int(holds.sum()), int(fails.sum()), int((~fails).sum())
        as_many = range(int((holds & fails).sum()), picked + 1)
        ways = sum(math.comb(failed, n) * math.comb(passed, picked - n) for n in as_many)
        return ways / math.comb(len(holds), picked) < _BY_CHANCE

    def mostly_passes(self, left: Array) -> bool:
        return bool(self.passes[left & ~self.is_variant].mean() > 0.5)

    def is_enough(self, left: Array, term: _Term) -> bool:
        """Without this further term, `left` holds few passing programs, and of no one kind."""
        passing, drawn = self.weights(self.passes), left & ~self.is_variant
        is_notable = passing[left & ~term.holds].sum() >= _NOTABLE * passing.sum()
        costs_nothing = term.holds[left & ~self.passes].all()
        return self.passes[drawn].mean() <= _NOTABLE and not (is_notable and costs_nothing)


def simplest_condition(
    failure: Observation,
    node: NodeView,
    variants: Sequence[Observation],
    others: Sequence[Observation],
) -> str:
    """Empty if nothing tells it from what works."""
    rows: list[Row] = [(failure, node)]
    for each in dict.fromkeys([*variants, *others]):
        if each is not failure and (each.passes or each.outcome == failure.outcome):
            nodes = each.nodes(node.op)
            rows += [(each, other) for other in nodes if each.passes or len(nodes) == 1]
    measures = measures_of(node)
    measures += map(Measure, neighbours_of(node))
    if failure.is_by_chance:  # a small sample passes whatever its distribution, and others by luck
        least = _SURE_SAMPLE * node.outputs[0].size
        rows = [row for row in rows if not row[0].passes or row[1].outputs[0].size >= least]
        measures = [measure for measure in measures if not _OF_THE_DATA.search(measure.text)]
    passes = np.array([each.passes for each, _ in rows])
    evidence = _Evidence(passes, np.array([each in variants for each, _ in rows]))
    terms = [term for measure in measures for term in _terms(measure, rows, ~passes)]
    if failure.is_slight or failure.check.symptom == "special":
        # Which data shows these is chance. The limits and symptom keep it narrow.
        terms = [term for term in terms if term.holds[~passes].all()]
    # An error is held to its message too, and a lost NaN to its place, which beats a guess.
    is_held = failure.check.verdict is Verdict.ERROR or failure.check.symptom == "special"
    chosen = _chosen(terms, evidence, may_guess=not is_held)
    for index, term in enumerate(chosen):
        rest = _rows_of([other for other in chosen if other is not term], passes)
        chosen[index] = _widened(term, rest & passes)
    return " and ".join(dict.fromkeys(part for term in chosen for part in term.parts))


def _chosen(terms: list[_Term], evidence: _Evidence, *, may_guess: bool) -> list[_Term]:
    chosen: list[_Term] = []
    passes = evidence.passes
    while len(chosen) < _MOST_TERMS and ((left := _rows_of(chosen, passes)) & passes).any():
        useful = [term for term in terms if (left & passes & ~term.holds).any()]
        if not (may_guess and (not chosen or evidence.mostly_passes(left))):
            useful = [term for term in useful if evidence.is_sure(term, left)]
        best = max(useful, key=lambda term: evidence.merit(term, left), default=None)
        if best is None or evidence.is_enough(left, best):
            break
        chosen.append(best)
    for term in list(chosen):  # a later one may have done its work
        rest = [other for other in chosen if other is not term]
        if evidence.is_enough(_rows_of(rest, passes), term):
            chosen = rest
    return chosen


def _rows_of(terms: Sequence[_Term], like: Array) -> Array:
    return np.asarray(np.all([np.ones_like(like), *(term.holds for term in terms)], axis=0))


def _widened(term: _Term, passing: Array) -> _Term:
    """A limit moves out to the nearest program that passes: the next failure may lie between."""
    if term.values is None:
        return term
    if term.guards and not (passing & ~term.holds & ~np.isnan(term.values)).any():
        # Nothing passes beyond the limit: what counts is that the value is there.
        return replace(term, text=term.guards[-1], holds=~np.isnan(term.values))
    values, least = term.values, float(term.values[term.holds].min())
    nearest = float(values[passing & (values < least)].max(initial=-math.inf))
    limit = least
    if math.isfinite(nearest):
        limit = nearest + 1 if term.is_whole else _roundest_above(nearest, least)
    number = int(term.sign * limit) if term.is_whole else term.sign * limit + 0.0
    text = f"{term.text} {'>=' if term.sign > 0 else '<='} {number!r}"
    return replace(term, text=text, holds=values >= limit)


def _roundest_above(low: float, high: float) -> float:
    """Of few digits, above `low` and at most `high`."""
    power = math.floor(math.log10(abs(low) or abs(high) / 10))
    for step in (10.0**each for each in range(power, max(power - 6, -300), -1)):
        if low < (number := float(f"{(math.floor(low / step) + 1) * step:.7g}")) <= high:
            return number
    return high


def _terms(measure: Measure, rows: list[Row], fails: Array) -> Iterator[_Term]:
    """Those that hold of the first row."""
    values = [_value(measure, row) for row in rows]
    own, text = values[0], measure.text
    if own is _GUARDED or any(value is _RAISED for value in values):
        return
    guards = tuple(filter(None, measure.guard.split(" and ")))
    is_quantity = bool(_OF_A_QUANTITY.search(text)) and not isinstance(own, bool)

    def term(expression: str, holds: Any, share: float = 1.0) -> _Term:
        mask = np.array([value is not _GUARDED and bool(holds(value)) for value in values])
        return _Term(guards, expression, mask, measure.weight * share, is_quantity)

    if isinstance(own, bool):
        yield term(text if own else _opposite(text), lambda v: v == own, 1.0 if own else 0.9)
    elif isinstance(own, int | float) and not math.isnan(own):
        numbers = np.array([v if isinstance(v, int | float) else np.nan for v in values], float)
        safe = (*guards, *[f"{text} is not None"] * (None in values))
        is_whole = isinstance(own, int) and np.nanmax(np.abs(numbers)) < 2**53
        for sign in (1, -1):
            signed = sign * numbers
            limits = np.unique(signed[fails & (signed <= signed[0]) & np.isfinite(signed)])
            for holds in (signed >= limit for limit in limits):
                yield _Term(
                    safe, text, holds, 0.95 * measure.weight, is_quantity, sign, signed, is_whole
                )
        if isinstance(own, int) or own in (0, 1):
            yield term(f"{text} == {own}", lambda v: v == own, 0.96 if abs(own) < 2 else 0.7)
        for plain in (0, 1):
            if own != plain and plain in numbers and None not in values:
                yield term(f"{text} != {plain}", lambda value: value != plain, 0.97)  # noqa: B023
    elif not isinstance(own, float) and "nan" not in repr(own) and "inf" not in repr(own):
        yield term(f"{text} == {own!r}", lambda value: value == own)
        if isinstance(own, str) and measure.weight > EXACT:
            failing, passing = (
                {v for v, each in zip(values, side, strict=True) if each and isinstance(v, str)}
                for side in (fails, ~fails)
            )
            for names in (failing - passing | {own}, failing):
                yield term(f"{text} in {sorted(names)!r}", names.__contains__, 0.95)


def _opposite(test: str) -> str:
    if test.endswith("size == 0"):
        return test.replace(" == 0", " > 0")
    return test.replace(" in [", " not in [") if " in [" in test else f"not {test}"


def _value(measure: Measure, row: Row) -> Any:
    observation, node = row
    if (key := (id(node), measure.text)) not in observation.measured:
        place = observation.check.place
        try:
            is_guarded = measure.guard and not predicate(measure.guard).holds(node, place)
            value = _GUARDED if is_guarded else predicate(measure.text).value(node, place)
        except (AttributeError, LookupError, TypeError, ValueError):  # it does not fit this node
            value = _RAISED
        observation.measured[key] = value
    return observation.measured[key]
