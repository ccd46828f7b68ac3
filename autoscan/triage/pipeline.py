"""The one road from a failing check to a finding: deduplicate, confirm, minimise, classify."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import overload

from autoscan.engine.core import Engine
from autoscan.findings.checks import Check, Verdict
from autoscan.findings.labels import Severity
from autoscan.generate.features import Features
from autoscan.generate.novelty import Chosen
from autoscan.programs.models import operators_in
from autoscan.triage.canonicalize import canonical_form
from autoscan.triage.confirm import confirmed, is_steady
from autoscan.triage.dedup import Seen
from autoscan.triage.reduce_nodes import fewest_nodes
from autoscan.triage.severity import severity_of
from autoscan.triage.shrink_draws import Draws, shrink_draws
from autoscan.triage.shrink_values import shrink_values
from autoscan.triage.signature import Signature

# Until a program is taken to hang, where its table's whole timeout would be too long to wait.
PATIENCE_SECONDS = 5.0


@dataclass(frozen=True)
class Budget:
    """The seconds that each step may take. With 0 it is left out."""

    draws: float = 0.0
    nodes: float = 0.0
    values: float = 0.0
    canonical: float = 3.0
    deadline: float = math.inf  # for them all, by `time.monotonic`

    def end_of(self, seconds: float) -> float:
        return min(time.monotonic() + seconds, self.deadline)


@dataclass(frozen=True)
class Finding:
    """`triage.artifacts.file_failure` gives it a folder."""

    check: Check
    signature: Signature
    severity: Severity
    flaky: bool = False
    shrunk: bool = False
    chosen: Chosen | None = None  # the draws that give its program
    is_duplicate: bool = False  # it looks like another, so nothing more was tried on it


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
    too_slow = check.verdict is Verdict.TIMEOUT and timeout > longest

    def tags() -> tuple[str, ...]:
        return chosen.instance.program.tags if chosen else ()

    @functools.cache
    def cut(whole: Check) -> Check:
        return whole if too_slow else fewest_nodes(engine, whole, budget.end_of(budget.nodes), say)

    @functools.cache
    def canonical(small: Check) -> Check:
        with engine.pool.waiting_at_most(PATIENCE_SECONDS):
            if small.verdict is Verdict.TIMEOUT:
                return fewest_nodes(engine, small, budget.end_of(budget.nodes), say)
            return canonical_form(engine, small, budget.end_of(budget.canonical))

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
    again = check if too_slow else confirmed(engine, check, budget.deadline)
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
                end = budget.end_of(budget.draws)
                with engine.pool.waiting_at_most(patience):
                    smaller, drawn = shrink_draws(engine, whole, draws, seen, end, needed)
                if _is_within(cut(drawn), check):
                    chosen, check = smaller, cut(drawn)
            if budget.values and not is_a_race:
                check = shrink_values(engine, check, budget.end_of(budget.values))
            if whole.varies and check is not whole:  # it may owe its failure to the other tries
                alone = confirmed(engine, replace(check, history=()), budget.deadline)
                chosen, check, shrunk = (chosen, alone, True) if alone else (first, whole, False)
        plain = check if is_fixed or is_a_race else canonical(check)
    signature = Signature.of(plain, backend, tags())
    seen.signatures.append(signature)
    shrunk &= time.monotonic() < budget.deadline
    return Finding(check, signature, severity_of(plain, signature), flaky, shrunk, chosen)


def _is_within(part: Check, other: Check) -> bool:
    """A graph with fewer draws may be cut down to another of its faults."""
    ops, others = (set(operators_in(each.case.model)) for each in (part, other))
    return part.verdict is other.verdict and ops <= others
