"""The base build: the one that a change started from. What it fails too is not the change's."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from autoscan.backends.tools.releases import release_folder
from autoscan.engine.outcomes import Samples, is_same_failure
from autoscan.places import Place, Table
from autoscan.places.config import INSTALLED
from autoscan.programs.models import operators_in
from autoscan.records.checks import FAILURES, GAPS, UNCLAIMED, Case, Check, Verdict
from autoscan.workers.imports import moved_packages
from autoscan.workers.pool import BackendInfo
from autoscan.workers.process import RequestFailed

if TYPE_CHECKING:
    from autoscan.engine.core import Engine

# Tries in new processes, on each build: until all agree, and where they do not.
_STEADY_TRIES, _MOST_TRIES = 3, 12
# Of those, on the new build alone. An old race does that to one build in under 2% of cases.
_FAILURES_OF_A_NEW_RACE = 6


class Base:
    def __init__(self, tested: "Engine") -> None:
        self._tested = tested
        self._is_same: dict[str, bool] = {}
        self._steadily_new: set[tuple[object, ...]] = set()

    @cached_property
    def engine(self) -> "Engine":
        """Lazily, as a release may have to be fetched."""
        config = self._tested.config
        tables = {name: _as_base(table) for name, table in config.tables.items()}
        engine = type(self._tested)(replace(config, tables=tables, known_issue_files=()))
        engine.second_reference = self._tested.second_reference
        return engine

    def close(self) -> None:
        if "engine" in vars(self):
            self.engine.pool.close()

    def info(self, place: Place) -> BackendInfo:
        return self.engine.pool.info(place)

    def why_unavailable(self, place: Place) -> str | None:
        reason = self.engine.pool.why_unavailable(place)
        return reason and f"The base, {self._table(place).base}, does not load: {reason}"

    def is_the_build_under_test(self, place: Place) -> bool:
        if place.table not in self._is_same:
            ours, table = self._tested.pool.info(place), self.engine.config.tables[place.table]
            # A plug-in's own module may be an adapter, with the build in another package.
            may_differ = not ours.distributions and moved_packages(self._table(place), table)
            self._is_same[place.table] = ours.path == self.info(place).path and not may_differ
        return self._is_same[place.table]

    def sampled(self, check: Check) -> Check:
        """A match, with what the base gives there: that is how a run learns of fixes."""
        if check.verdict is not Verdict.MATCH or self.is_the_build_under_test(check.place):
            return check
        with self._tested.repeating(False):
            return replace(check, base=self._on_base(check, check.case))

    def explain(self, check: Check, *, is_batched: bool = False) -> Check:
        """`preexisting`, `undecided`, or as it was and with the base's result beside it."""
        if check.verdict not in FAILURES | GAPS or check.message.startswith(UNCLAIMED):
            return check
        if check.verdict is Verdict.TIMEOUT or check.verdict in GAPS:  # no try would differ
            return self._named(self.beside(check, self._on_base(check, check.case, is_batched)))
        check = self.beside(check, self._on_base(check, check.case, is_batched))
        # A failure in a batch is explained again when it is built alone.
        if check.failed and self._tested.repeats and not is_batched:
            check = self._after_more_tries(check)
        return self._named(check)

    def explain_in_a_batch(self, check: Check) -> Check:
        """A failure that went away when its program was built alone. That may have been chance."""
        if check.verdict in GAPS or not self._tested.repeats:
            return check
        return self._named(self._after_more_tries(check, may_batch=True))

    def beside(self, check: Check, base: Check) -> Check:
        """By one result of each build."""
        check = replace(check, base=base)
        if check.verdict not in GAPS:
            return _preexisting(check) if is_same_failure(check, base) else check
        if base.verdict not in (*FAILURES, Verdict.UNSUPPORTED, check.verdict):
            return replace(check, lost_coverage=True)
        is_listed = not self._tested.matcher.with_gaps_applied(check).lost_coverage
        return check if is_listed else _preexisting(check)

    def _after_more_tries(self, check: Check, *, may_batch: bool = False) -> Check:
        """A race or stray memory gives other results on one build too, so it needs the spread."""
        assert check.base
        ops = frozenset(operators_in(check.case.model))
        kind = check.place.table, ops, check.verdict, check.symptom
        if kind in self._steadily_new and check.base.verdict is Verdict.MATCH:
            return check  # the run is red for its like already
        cases = [check.case]
        if check.history and not check.case.earlier:
            cases.append(replace(check.case, earlier=check.history))
        for case in cases:
            samples = Samples(check, [], [check.base])
            for count in range(1, _MOST_TRIES + 1):
                for engine in (self._tested, self.engine):
                    engine.pool.restart(check.place)
                    with suppress(RequestFailed):  # no worker starts, which the try will report
                        engine.pool.request(check.place, "stir_heap", count)
                samples.base.append(base := self._on_base(check, case, may_batch))
                if is_same_failure(check, base):
                    return _preexisting(replace(check, base=base))
                samples.ours.append(_judged(self._tested, check, case, may_batch))
                if count >= _STEADY_TRIES and (samples.are_steady or samples.is_within_the_spread):
                    break
            if samples.show_a_new_failure(_FAILURES_OF_A_NEW_RACE):
                self._steadily_new.update([kind] * samples.are_steady)
                return check
            if failed := next((each for each in samples.base if each.failed), None):
                check = replace(check, base=failed)
                return _preexisting(check) if samples.is_within_the_spread else _undecided(check)
        return _undecided(check)

    def _on_base(self, check: Check, case: Case, may_batch: bool = False) -> Check:
        engine, tested = self.engine, self._tested
        with engine.repeating(tested.repeats), engine.pool.waiting_at_most(tested.pool.patience):
            return _judged(engine, check, case, may_batch)

    def _named(self, check: Check) -> Check:
        """Known issues only put names to what the base explains."""
        if check.verdict not in (Verdict.PREEXISTING, Verdict.UNDECIDED):
            return check
        assert check.base
        is_named = self._tested.use_known and check.base.failed
        return replace(check, known=self._tested.matcher.names(check.base) if is_named else ())

    def _table(self, place: Place) -> Table:
        return self._tested.config.tables[place.table]


def _judged(engine: "Engine", check: Check, case: Case, may_batch: bool) -> Check:
    execution = engine.execute(case, check.place, check.inputs, may_batch=may_batch)
    return engine.judge(case, check.place, check.inputs, execution)


def _as_base(table: Table) -> Table:
    if table.base == INSTALLED:
        return replace(table, base="", pythonpath=(), imports_installed=True)
    if not table.base:
        return table
    folder = table.base
    if "==" in folder:
        folder = str(release_folder(folder, lambda line: print(line, file=sys.stderr)))
    return replace(table, base="", pythonpath=(folder, *table.pythonpath))


def _preexisting(check: Check) -> Check:
    return replace(check, verdict=Verdict.PREEXISTING, lost_coverage=False)


def _undecided(check: Check) -> Check:
    return replace(check, verdict=Verdict.UNDECIDED)
