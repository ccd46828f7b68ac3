"""The one road from a failing check to a finding: deduplicate, confirm, minimise, classify."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import overload

from autoscan.engine.core import Engine
from autoscan.generate.features import Features
from autoscan.generate.stream import DrawnProgram
from autoscan.programs.models import operators_in
from autoscan.records.checks import Check, Verdict
from autoscan.records.labels import Severity
from autoscan.triage.canonicalize import canonicalize
from autoscan.triage.confirm import confirmed, is_steady
from autoscan.triage.dedup import Seen
from autoscan.triage.reduce import PATIENCE_SECONDS, STOPPED, SafetyStop, Steps, reduce, steps_in
from autoscan.triage.reduce_nodes import fewest_nodes
from autoscan.triage.severity import severity_of
from autoscan.triage.shrink_draws import Draws, shrink_draws
from autoscan.triage.shrink_values import simplify_values
from autoscan.triage.signature import Signature

__all__ = ["PATIENCE_SECONDS", "Budget", "Finding", "triage"]


@dataclass(frozen=True)
class Budget:
    """How many attempts each stage may make. With 0 it is left out."""

    draws: float = 0
    nodes: float = 0
    values: float = 0
    canonical: float = 60  # a node has fewer features than this to take away
    deadline: float = math.inf  # by `time.monotonic`, for a caller that has a clock of its own

    @classmethod
    def for_seconds(
        cls, seconds: float, *, nodes: bool = True, deadline: float = math.inf
    ) -> "Budget":
        """What `--scan-shrink-seconds` stands for."""
        steps = steps_in(seconds)
        return cls(steps, steps if nodes else 0, steps / 2, deadline=deadline)


@dataclass(frozen=True)
class Finding:
    """`triage.artifacts.file_failure` gives it a folder."""

    check: Check
    signature: Signature
    severity: Severity
    flaky: bool = False
    shrunk: bool = False
    chosen: DrawnProgram | None = None  # the draws that give its program
    is_duplicate: bool = False  # it looks like another, so nothing more was tried on it
    note: str = ""  # a line for the screen


@overload
def triage(
    engine: Engine, check: Check, budget: Budget, *, say: Callable[[str], None] = ...
) -> Finding: ...
@overload
def triage(
    engine: Engine, check: Check, budget: Budget, seen: Seen, *, draws: Draws | None = None
) -> Finding | None: ...
def triage(
    engine: Engine,
    check: Check,
    budget: Budget,
    seen: Seen | None = None,
    *,
    draws: Draws | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Finding | None:
    """None if a failure in `seen` has the same cause. Otherwise this one joins them."""
    seen = Seen() if seen is None else seen
    backend, chosen = engine.pool.info(check.place).name, draws.chosen if draws else None
    timeout = engine.config.tables[check.place.table].timeout
    longest = max(budget.draws, budget.nodes, budget.values)
    too_slow = check.verdict is Verdict.TIMEOUT and steps_in(timeout) > longest
    stop = SafetyStop.after(longest + budget.canonical, budget.deadline)

    def tags() -> tuple[str, ...]:
        return chosen.instance.program.tags if chosen else ()

    @functools.cache
    def cut(whole: Check) -> Check:
        return whole if too_slow else fewest_nodes(engine, whole, Steps(budget.nodes, stop), say)

    @functools.cache
    def canonical(small: Check) -> Check:
        with engine.pool.waiting_at_most(PATIENCE_SECONDS):
            if small.verdict is Verdict.TIMEOUT:
                return fewest_nodes(engine, small, Steps(budget.nodes, stop), say)
            return reduce(engine, small, [canonicalize], Steps(budget.canonical, stop))

    def needs_beside_others(small: Check) -> Features | None:
        """All wrong values look alike, so where an operator has several bugs, shrinking slips."""
        ops = set(operators_in(small.case.model))
        if small.verdict is Verdict.MISMATCH and seen.has_mismatch_in(ops, backend):
            return Signature.of(canonical(small), backend).features
        return None

    # Most repeats show at once, and the others before the costly steps.
    forms = (lambda: check, lambda: cut(check), lambda: canonical(cut(check)))
    with engine.repeating(bool(check.varies)):
        if seen and any(seen.explains(form(), backend, tags()) for form in forms):
            return None
    say(f"{check.place}: {check.verdict}; running it again")
    started = time.monotonic()
    again = check if too_slow else confirmed(engine, check, stop)
    # A smaller program may be far slower, where the failure cut the work short.
    patience = 2 * PATIENCE_SECONDS + 10 * (time.monotonic() - started)
    flaky, check = again is None, again or check
    # Earlier runs fit this very program alone, and the smallest race would seldom show.
    is_fixed = flaky or bool(check.case.earlier)
    is_a_race = bool(check.varies) and not is_fixed and not is_steady(engine, check)
    shrunk = bool(longest) and not (is_fixed or too_slow)
    with engine.repeating(bool(check.varies)):
        if shrunk:
            whole, first, check = check, chosen, cut(check)
            if draws and budget.draws and not is_a_race:
                needed = needs_beside_others(check)
                steps = Steps(budget.draws, stop)
                with engine.pool.waiting_at_most(patience):
                    smaller, drawn = shrink_draws(engine, whole, draws, seen, steps, needed)
                if _is_within(cut(drawn), check):
                    chosen, check = smaller, cut(drawn)
            if budget.values and not is_a_race:
                check = reduce(engine, check, [simplify_values], Steps(budget.values, stop))
            if whole.varies and check is not whole:  # it may owe its failure to the other tries
                alone = confirmed(engine, replace(check, history=()), stop)
                chosen, check, shrunk = (chosen, alone, True) if alone else (first, whole, False)
        plain = check if is_fixed or is_a_race else canonical(check)
    signature = Signature.of(plain, backend, tags())
    seen.signatures.append(signature)
    severity, note = severity_of(plain, signature), STOPPED if stop.has_struck else ""
    return Finding(check, signature, severity, flaky, shrunk and not note, chosen, note=note)


def _is_within(part: Check, other: Check) -> bool:
    """A graph with fewer draws may be cut down to another of its faults."""
    ops, others = (set(operators_in(each.case.model)) for each in (part, other))
    return part.verdict is other.verdict and ops <= others
