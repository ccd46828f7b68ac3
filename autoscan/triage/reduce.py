"""The one reducer: passes propose simpler programs, and it keeps those that fail alike.

Its budgets count attempts, so a seed gives the same result on a machine of any speed.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import onnx

from autoscan.engine.core import Engine
from autoscan.errors import InternalError
from autoscan.programs.custom import FaultyReference
from autoscan.programs.models import InvalidProgram, digest_of_data
from autoscan.records.checks import Case, Check, Verdict
from autoscan.triage.signature import fails_alike
from autoscan.values import Feeds

T = TypeVar("T")
Same = Callable[[Check, Check], bool]  # of a candidate, and of the failure that is reduced

# For the options that are given in seconds. A compiler makes fewer attempts, a runtime more.
STEPS_PER_SECOND = 20
# Until a program is taken to hang, where its table's whole timeout would be too long to wait.
PATIENCE_SECONDS = 5.0
# The safety stop leaves room for a machine that is ten times slower, and for workers to start.
_SAFETY_FACTOR, _SAFETY_SECONDS = 10, 120.0
STOPPED = "The clock stopped the shrinking early, so a faster machine may give another result."


def steps_in(seconds: float) -> float:
    return math.ceil(seconds * STEPS_PER_SECOND) if math.isfinite(seconds) else seconds


@dataclass
class SafetyStop:
    """All that the clock has to say. Whoever owns one tells the user if it has struck."""

    deadline: float = math.inf  # by `time.monotonic`
    has_struck: bool = False

    @classmethod
    def after(cls, steps: float, deadline: float = math.inf) -> "SafetyStop":
        seconds = _SAFETY_SECONDS + _SAFETY_FACTOR * steps / STEPS_PER_SECOND
        return cls(min(deadline, time.monotonic() + seconds))


@dataclass
class Steps:
    """The attempts that are left."""

    left: float
    stop: SafetyStop = field(default_factory=SafetyStop)

    def are_over(self) -> bool:
        if self.left > 0 and time.monotonic() > self.stop.deadline:
            self.stop.has_struck, self.left = True, 0
        return self.left <= 0


class _OutOfSteps(Exception):
    pass


class Reducer:
    """What a pass works on. `best` is the simplest check so far that fails as `original` does."""

    def __init__(self, engine: Engine, check: Check, same: Same, steps: Steps) -> None:
        self.engine, self.original, self.best, self.steps = engine, check, check, steps
        self._same = same
        self._tried = {_identity(check.case, [check.inputs])}

    def attempt(self, case: Case, *data_sets: Feeds, screened: bool = False) -> bool:
        """Whether it fails alike on one of these, and is now `best`.

        With `screened`, it is not built unless it fails as early as the original.
        """
        if self.steps.are_over():
            raise _OutOfSteps
        engine, place = self.engine, self.original.place
        if (identity := _identity(case, data_sets)) in self._tried:
            return False
        self._tried.add(identity)
        self.steps.left -= 1
        if screened and self._fails_early and not engine.fails_screening(case, place):
            return False
        if len(data_sets) == 1:
            check = engine.check(case, place, data_sets[0])
        else:
            *_, check = engine.checks(case, place, data_sets)
        if check.verdict is Verdict.TIMEOUT:
            timeout = engine.config.tables[place.table].timeout
            self.steps.left -= steps_in(min(timeout, PATIENCE_SECONDS))
        if is_same := self._same(check, self.original):
            self.best = check
        return is_same

    def attempt_edit(
        self, edited: Callable[[], tuple[Case, Feeds]], *, screened: bool = False
    ) -> bool:
        """For a program of our making, which may be invalid. The reference may then raise."""
        try:
            case, inputs = edited()
            return self.attempt(case, inputs, screened=screened)
        except (InvalidProgram, InternalError, FaultyReference):
            return False

    @cached_property
    def _fails_early(self) -> bool:
        return self.engine.fails_screening(self.original.case, self.original.place)


def reduce(
    engine: Engine,
    check: Check,
    passes: Iterable[Callable[[Reducer], None]],
    steps: Steps,
    same: Same = fails_alike,
) -> Check:
    """The simplest check that the passes reach within `steps`, for which `same` holds."""
    if steps.are_over():
        return check
    reducer = Reducer(engine, check, same, steps)
    with contextlib.suppress(_OutOfSteps):
        for each in passes:
            each(reducer)
    return reducer.best


def fewest(items: Sequence[T], is_enough: Callable[[list[T]], bool]) -> list[T]:
    """Delta debugging: ever shorter runs are left out, the later ones first. One item stays."""
    kept, span = list(items), len(items)
    while len(kept) > 1:
        span, before = (min(span, len(kept)) + 1) // 2, len(kept)
        for stop in range(before, 0, -span):
            if (rest := kept[: max(stop - span, 0)] + kept[stop:]) and is_enough(rest):
                kept = rest
        if span == 1 and len(kept) == before:
            break
    return kept


def case_like(case: Case, model: onnx.ModelProto) -> Case:
    """Another model, built and judged in the same way."""
    return Case(model, case.options, None if case.stored else case.tolerance, excuse=case.excuse)


def _identity(case: Case, data_sets: Sequence[Feeds]) -> tuple[object, ...]:
    return case.digest, *map(id, case.earlier), *map(digest_of_data, data_sets)
