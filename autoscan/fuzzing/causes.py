"""Telling a new failure from one that was found before."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from autoscan.findings.checks import Check, Verdict
from autoscan.fuzzing.traits import (
    EMPTY,
    RARE_TYPE,
    Traits,
    operators_among,
    origins_among,
    without_details,
    wording_of,
)
from autoscan.ops import all_specs

# How a check failed: its verdict, and its symptom or the wording of its message.
Manner = tuple[str, str]
_SILENT = (Verdict.MISMATCH, Verdict.CRASH, Verdict.TIMEOUT)  # no message tells their causes apart
_KEPT_OBSERVATIONS = 1500
_SIMILAR_RATE = 0.5
_INTEGER_TYPE = re.compile(r": u?int(8|16|32)$")  # 64 bits have troubles of their own


def manner_of(check: Check) -> Manner:
    if check.verdict not in _SILENT:
        return str(check.verdict), wording_of(check.message, check.case.model.graph)
    # A wrong rewrite of several nodes is wrong whether or not the data leads to a NaN.
    is_incidental = check.symptom == "special" and len(check.case.model.graph.node) > 1
    return str(check.verdict), "value" if is_incidental else check.symptom or ""


@dataclass(frozen=True)
class Suspect:
    """A failure of few nodes, as far as it matters to its cause."""

    backend: str
    manner: Manner
    traits: Traits
    is_early: bool = field(default=False, compare=False)  # the backend's first steps show it

    @property
    def ops(self) -> Traits:
        return operators_among(self.traits)

    @property
    def has_message(self) -> bool:
        return self.manner[0] not in _SILENT

    def explains(self, other: "Suspect") -> bool:
        """`other` fails in the same manner, and has all that this one needed to fail."""
        if (self.backend, self.manner) != (other.backend, other.manner):
            return False
        if self.manner[0] == Verdict.TIMEOUT:  # each try takes too long to learn more
            return self.ops <= other.ops
        # Relatives, and an oddity that both have, are signs of code that operators share.
        are_relatives = _families(self.ops) <= _families(other.ops)
        if self.has_message:
            return are_relatives
        if self.ops <= other.ops:
            return _without_widths(self.traits) <= other.traits
        return are_relatives and bool(_oddities(self.traits) & _oddities(other.traits))

    def is_echoed_by(self, other: "Suspect") -> bool:
        """The same calls led to one message for both, which have an oddity in common."""
        return (
            self.has_message
            and (self.backend, self.manner) == (other.backend, other.manner)
            and origins_among(self.traits) <= origins_among(other.traits)
            and bool(_oddities(self.traits) & _oddities(other.traits))
        )


def explanation(filed: Sequence[Suspect], new: Suspect) -> Suspect | None:
    """The earlier failure that has the same cause, if there is one."""
    alike = [old for old in filed if old.manner == new.manner]
    if same := next((old for old in alike if old.explains(new)), None):
        return same
    # A helper raises for the mistakes of many callers, so one echo says little.
    echoed = [old for old in alike if old.is_echoed_by(new)]
    return echoed[0] if len({frozenset(_families(old.ops)) for old in echoed}) > 1 else None


def _without_widths(traits: Traits) -> Traits:
    return frozenset(trait for trait in traits if not _INTEGER_TYPE.search(trait))


def _families(ops: Iterable[str]) -> set[object]:
    return {all_specs()[op].build if op in all_specs() else op for op in ops}


def _oddities(traits: Traits) -> set[str]:
    return {trait.partition(": ")[2] for trait in traits} & {EMPTY, RARE_TYPE}


@dataclass(frozen=True)
class Observation:
    """One check of an operator or a pattern. It has no manner if it matched."""

    traits: Traits
    manner: Manner | None


class Evidence:
    """Which traits went with failures, and which with matches."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], deque[Observation]] = defaultdict(
            lambda: deque(maxlen=_KEPT_OBSERVATIONS)
        )

    def add(self, backend: str, observations: Iterable[Observation]) -> None:
        for observation in observations:
            for op in operators_among(observation.traits):
                self._seen[backend, op].append(observation)

    def have_one_cause(self, old: Suspect, new: Suspect) -> bool:
        """Shrinking leaves traits behind that don't matter. These did not, if programs without
        them fail about as often, given the traits that both failures have."""
        if old.explains(new):
            return True
        if (old.backend, old.manner, old.ops) != (new.backend, new.manner, new.ops):
            return False
        if without_details(old.traits) == without_details(new.traits):
            return True
        shared = old.traits & new.traits
        seen = [o for o in self._seen[old.backend, min(old.ops)] if shared <= o.traits]

        def rate(observations: Iterable[Observation]) -> float:
            manners = [o.manner for o in observations if o.manner in (None, old.manner)]
            return (manners.count(old.manner) + 0.5) / (len(manners) + 0.5)

        with_all = rate(o for o in seen if old.traits <= o.traits)
        return rate(o for o in seen if not old.traits <= o.traits) >= _SIMILAR_RATE * with_all
