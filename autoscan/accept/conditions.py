"""The narrowest `when` that experiments show: true of a failure, and of no program that passed.

It is learnt as FOIL learns a rule: terms are added one at a time, each the most informative.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoscan.accept.experiments import Observation
from autoscan.accept.measures import EXACT, Measure, measures_of, neighbours_of, predicate
from autoscan.findings.predicates import NodeView
from autoscan.values import Array

# A variant shows what this failure needs. Another program that fails alike may have its own cause.
_VARIANT_WEIGHT = 3.0
_SURE_SAMPLE = 2  # times the size of one that failed
_TELLING_SAMPLE = 64  # a smaller one fails only for a gross error
_OF_THE_DATA = re.compile("size|shape|largest|smallest|has_|constant")
_GUARDED, _RAISED = object(), object()
Row = tuple[Observation, NodeView]


@dataclass(frozen=True, eq=False)
class _Term:
    parts: tuple[str, ...]  # its guards, then itself
    holds: Array  # for each row
    weight: float


def narrowest_condition(
    failure: Observation,
    node: NodeView,
    variants: Sequence[Observation],
    others: Sequence[Observation],
    *,
    is_known_to_work: bool,
) -> str:
    """Empty if nothing of the operator was seen to work."""
    rows: list[Row] = [(failure, node)]
    for each in dict.fromkeys([*variants, *others]):
        if each is not failure and (each.passes or each.outcome == failure.outcome):
            nodes = each.nodes(node.op)
            rows += [(each, other) for other in nodes if each.passes or len(nodes) == 1]
    measures = measures_of(node)
    if failure.is_by_chance:  # a small sample passes whatever its distribution, and others by luck
        least = _SURE_SAMPLE * node.outputs[0].size
        rows = [row for row in rows if not row[0].passes or row[1].outputs[0].size >= least]
        measures = [measure for measure in measures if not _OF_THE_DATA.search(measure.text)]
    passes = np.array([each.passes for each, _ in rows])
    fails = ~passes * np.array([_VARIANT_WEIGHT if each in variants else 1.0 for each, _ in rows])
    terms = [term for measure in measures for term in _terms(measure, rows, ~passes)]
    chosen = []
    if len(failure.view.nodes) > 1 and passes.any():
        beside = [Measure(text) for text in neighbours_of(node)]
        terms += [term for measure in beside for term in _terms(measure, rows, ~passes)]
    if failure.is_slight:
        # Which data shows an inexact formula is chance. The issue's `max_error` keeps it narrow.
        terms = [term for term in terms if term.holds[~passes].all()]
    left = np.ones(len(rows), bool)
    while (passes & left).any():
        best = max(terms, key=lambda term: _gain(term, left, passes, fails), default=None)
        if best is None or not (passes & left & ~best.holds).any():
            break
        chosen.append(best)
        left &= best.holds
    for term in list(chosen):
        rest = [other for other in chosen if other is not term]
        if not (passes & ~left & np.all([np.ones_like(left), *(t.holds for t in rest)], 0)).any():
            chosen = rest
    parts = [part for term in chosen for part in term.parts]
    if not parts and (is_known_to_work or passes.any()):
        parts = _range_seen(rows, passes)
        if failure.is_by_chance:
            parts = [f"outputs[0].size >= {min(node.outputs[0].size, _TELLING_SAMPLE)}"]
    return " and ".join(dict.fromkeys(parts))


def _range_seen(rows: list[Row], passes: Array) -> list[str]:
    """Where nothing tells a failure from a pass, it is held to the sizes at which it was seen."""
    sizes = [node.outputs[0].size for (_, node), ok in zip(rows, passes, strict=True) if not ok]
    return [f"{min(sizes)} <= outputs[0].size <= {max(sizes)}"]


def _gain(term: _Term, left: Array, passes: Array, fails: Array) -> tuple[float, float]:
    def purity(rows: Array) -> float:
        return math.log(fails[rows].sum() / (fails[rows].sum() + passes[rows].sum()))

    kept = left & term.holds
    if not (passes & left & ~kept).any():
        return -math.inf, 0.0
    # A term that the failure needs keeps nearly all that fail alike.
    share = fails[kept].sum() / fails[left].sum()
    gain = purity(kept) - purity(left)
    return (gain * share**2 * term.weight if gain > 0 else gain), term.weight


def _terms(measure: Measure, rows: list[Row], fails: Array) -> Iterator[_Term]:
    """Those that hold of the first row."""
    values = [_value(measure, row) for row in rows]
    own, text = values[0], measure.text
    if own is _GUARDED or any(value is _RAISED for value in values):
        return
    guards = tuple(filter(None, measure.guard.split(" and ")))
    failing = [value for value, failed in zip(values, fails, strict=True) if failed]

    def term(expression: str, holds: Any, share: float = 1.0, *more: str) -> _Term:
        mask = np.array([value is not _GUARDED and bool(holds(value)) for value in values])
        return _Term((*guards, *more, expression), mask, measure.weight * share)

    if isinstance(own, bool):
        yield term(
            text if own else _opposite(text), lambda value: value == own, 1.0 if own else 0.9
        )
    elif isinstance(own, int | float) and not math.isnan(own):
        numbers = [value for value in values if isinstance(value, int | float)]
        more = [f"{text} is not None"] * (None in values)
        limits = {v for v in failing if isinstance(v, int | float) and math.isfinite(v)}
        for sign, symbol in ((1, ">="), (-1, "<=")):
            for limit in sorted({_rounded(v, sign) for v in limits if sign * v <= sign * own}):
                holds = lambda v: isinstance(v, int | float) and sign * v >= sign * limit  # noqa: B023, E731
                yield term(f"{text} {symbol} {limit!r}", holds, 0.95, *more)
        if isinstance(own, int) or own in (0, 1):
            yield term(
                f"{text} == {own}", lambda value: value == own, 0.96 if abs(own) < 2 else 0.7
            )
        for plain in (0, 1):
            if own != plain and plain in numbers and None not in values:
                yield term(f"{text} != {plain}", lambda value: value != plain, 0.9)  # noqa: B023
    elif not isinstance(own, float) and "nan" not in repr(own) and "inf" not in repr(own):
        yield term(f"{text} == {own!r}", lambda value: value == own)
        if isinstance(own, str) and measure.weight > EXACT:
            passing = [value for value, failed in zip(values, fails, strict=True) if not failed]
            seen = {value for value in failing if isinstance(value, str)}
            for names in (seen - set(map(str, passing)) | {own}, seen):
                yield term(f"{text} in {sorted(names)!r}", names.__contains__, 0.95)


def _opposite(test: str) -> str:
    if test.endswith("size == 0"):
        return test.replace(" == 0", " > 0")
    return test.replace(" in [", " not in [") if " in [" in test else f"not {test}"


def _rounded(value: float, sign: int) -> float:
    """A real limit has two digits, and still holds for the value."""
    if isinstance(value, int) or not value:
        return value
    step = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    if not step or not math.isfinite(value / step):
        return value
    rounded = float(f"{sign * math.floor(sign * value / step) * step:.2g}")
    return rounded if math.isfinite(rounded) and sign * rounded <= sign * value else value


def _value(measure: Measure, row: Row) -> Any:
    observation, node = row
    if (key := (id(node), measure.text)) not in observation.measured:
        place, op = observation.check.place, node.op
        try:
            is_guarded = measure.guard and not predicate(measure.guard, op).holds(node, place)
            value = _GUARDED if is_guarded else predicate(measure.text, op).value(node, place)
        except (AttributeError, LookupError, TypeError, ValueError):  # it does not fit this node
            value = _RAISED
        observation.measured[key] = value
    return observation.measured[key]
