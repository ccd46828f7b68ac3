"""Running an issue's reproducer. An issue excuses nothing unless that still fails."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

from autoscan.backends.protocol import BuildOptions
from autoscan.known.error_limits import (
    DEFAULT_LIMITS,
    ErrorLimits,
    WrongValues,
    has_wrong_values,
)
from autoscan.known.rules import Issue
from autoscan.known.traces import view_of
from autoscan.places import Config, Place, TargetType
from autoscan.programs.loading import outputs_for
from autoscan.records.checks import Case, Check, Verdict
from autoscan.values import Feeds

Judge = Callable[[Case, Place, Feeds], Check]
_HANG_SECONDS = 10.0  # enough for a minimal reproducer
# A bug may show in one run of twenty, or in one process of twenty. These miss it once in 150.
_RUNS_OF_A_RARE_BUG = 100
_HOME_TARGETS = (TargetType.X86, TargetType.Host)


class Backends(Protocol):
    """What is needed of the pool of workers."""

    def info(self, place: Place) -> Any: ...
    def why_unavailable(self, place: Place) -> str | None: ...
    def waiting_at_most(self, seconds: float) -> AbstractContextManager[None]: ...
    def restart(self, place: Place) -> None: ...
    def note_damage(self, place: Place) -> None: ...


class Reproducers:
    def __init__(self, config: Config, pool: Backends, judge: Judge) -> None:
        self._config, self._pool, self._judge = config, pool, judge
        self._is_live: dict[tuple[str, str], bool] = {}
        self._learnt: dict[tuple[str, str], ErrorLimits] = {}
        self.remarks: list[str] = []

    def is_live(self, issue: Issue, place: Place) -> bool:
        key = issue.id, place.table
        if key in self._is_live:
            return self._is_live[key]
        check = self.insist(issue, place)
        if not check.agrees and not issue.covers_failure(check):
            # Another bug or a gap hides it here. Folding constants may still meet it.
            check = self._reproduce_at_home(issue, place) or check
        self._is_live[key] = is_live = issue.covers_failure(check)
        if is_live and not issue.limits and has_wrong_values(check):
            self._learnt[key] = ErrorLimits.like(WrongValues(check, view_of(check)))
        if is_live or issue.is_newer_than(self._pool.info(place).version):
            return is_live
        self.remarks.append(
            f"{issue.id} is fixed on {place.table}: its reproducer passes."
            if check.agrees
            else f"{issue.id} excuses nothing on {place.table}: its reproducer gives "
            f"{check.verdict}, not the failure that it describes."
        )
        return False

    def limits(self, issue: Issue, place: Place) -> ErrorLimits:
        return issue.limits or self._learnt.get((issue.id, place.table), DEFAULT_LIMITS)

    def home_of(
        self, issue: Issue, places: Iterable[Place], *, prefer_own: bool = True
    ) -> Place | None:
        """The first available place that the issue applies to."""
        for place in [issue.place, *places] if issue.place and prefer_own else places:
            if not self._pool.why_unavailable(place):
                info = self._pool.info(place)
                if issue.covers_backend(info.name, info.version, place):
                    return place
        return None

    def _reproduce_at_home(self, issue: Issue, away: Place) -> Check | None:
        """On its own place, or else the first target's with the same backend."""
        for home in [issue.place] if issue.place else map(Place, _HOME_TARGETS):
            is_usable = home.table != away.table and self.home_of(issue, [home], prefer_own=False)
            if is_usable and self._pool.info(home).name == self._pool.info(away).name:
                return self.reproduce(issue, home)
        return None

    def insist(self, issue: Issue, near: Place, *, afresh: bool = False) -> Check:
        """Its reproducer's first failure in many runs; with `afresh`, then in many processes."""
        check = self.reproduce(issue, near)
        for restarts in [False] * _RUNS_OF_A_RARE_BUG + [True] * _RUNS_OF_A_RARE_BUG * afresh:
            if not check.agrees:
                break
            if restarts:
                self._pool.restart(check.place)
            check = self._judge(check.case, check.place, check.inputs)
        return check

    def reproduce(self, issue: Issue, near: Place) -> Check:
        """Run its reproducer on the table of `near`, at the axes that the issue names."""
        table = self._config.tables[near.table]
        place = replace(
            issue.place or Place(near.target), target=table.target, variant=table.variant
        )
        if self._pool.why_unavailable(place):
            own = issue.place
            place = own if own and not self._pool.why_unavailable(own) else near
        model, inputs = issue.load_reproducer()
        case = Case(model, BuildOptions(passes=issue.passes))
        if issue.outputs:
            case = case.held_to(outputs_for(model, issue.outputs))
        is_a_hang = Verdict.TIMEOUT in issue.kinds
        with self._pool.waiting_at_most(_HANG_SECONDS if is_a_hang else math.inf):
            return self._judge(case, place, inputs)
