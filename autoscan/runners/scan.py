"""One test on one place: choose programs, check them, shrink and file what fails."""

import base64
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hypothesis.database import ExampleDatabase, choices_from_bytes, choices_to_bytes

from autoscan.engine.core import BATCH_BYTES, Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.generate import drawing
from autoscan.generate.cache import recalled_programs
from autoscan.generate.features import Feature, Features, features_in_schema, features_of, labels
from autoscan.generate.novelty import Chosen, chosen_again, seed_from
from autoscan.generate.trials import Recipe, Trial
from autoscan.ops.choices import Draw
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig
from autoscan.programs.instance import Instance, seed_globals, seeded_globals
from autoscan.programs.models import operators_in
from autoscan.programs.nodes import required_schema
from autoscan.triage.artifacts import file_failure
from autoscan.triage.reduce_nodes import reduce_nodes
from autoscan.triage.shrink_values import fails_alike, repeats, shrink_values

DEFAULT_SHRINK_SECONDS = 20.0
# While too few programs have matched, a few more than were asked for may run.
_SPARE_PROGRAMS, _SPARE_WHEN_DISPUTED = 2, 8
_THOROUGH_DATA_SETS = 15
_BATCH_PROGRAMS = 25
_INVALID_PER_PROGRAM, _MAX_DISTINCT_FAILURES = 30, 8


@dataclass(frozen=True)
class Settings:
    out: Path
    seed: int = 0
    keep_going: bool = False
    shrink_seconds: float = DEFAULT_SHRINK_SECONDS
    earlier_failures: ExampleDatabase | None = None


@dataclass(frozen=True)
class Subject:
    """A test, as the engine sees it."""

    name: str  # seeds its draws, so it must not depend on where the test is run from
    sample: Callable[[Draw], ProgramConfig]
    recipe: Recipe
    programs: int
    is_valid: Callable[[ProgramConfig], bool] = lambda _: True
    # Gives the case its passes, tolerance, expected operators and excuses.
    complete: Callable[[Case, ProgramConfig], Case] = lambda case, _: case
    pinned: Sequence[ProgramConfig] = ()  # run before the drawn ones
    reproduce: str | None = None  # run this one alone
    # Further fields of a failure's Circumstances.
    explain: Callable[[Check], dict[str, Any]] = lambda _: {}
    will_recur: bool = True  # so its trials and expected results are worth keeping


class Scan:
    def __init__(
        self, engine: Engine, settings: Settings, subject: Subject, result: Result
    ) -> None:
        self.engine, self.settings, self.subject, self.result = engine, settings, subject, result
        self.place = subject.recipe.place
        self._key = f"{result.test} {self.place}".encode()
        self._digests: set[str] = set()
        self._causes: list[tuple[tuple[str, str], Features]] = []

    @seeded_globals(0)  # each draw seeds them anew, and the caller gets them back as they were
    def run(self) -> None:
        try:
            if self.subject.reproduce is None:
                self._try_earlier_failures()
            with closing(self._batches()) as batches:
                while not self._must_stop and (batch := next(batches, None)):
                    self._try(batch)
        finally:
            self.result.remarks |= dict.fromkeys(self.engine.matcher.remarks)
            self.engine.matcher.remarks.clear()

    @property
    def _must_stop(self) -> bool:
        return bool(self._causes) and not self.settings.keep_going

    def _batches(self) -> Generator[list[Chosen], None, None]:
        subject, result = self.subject, self.result
        if subject.reproduce is not None:
            if (chosen := self._restore(decode_choices(subject.reproduce))) is None:
                raise UsageError("reproduce= does not fit this test's draws any more.")
            result.min_matches = 1
            yield [chosen]
            return
        wanted = result.programs + len(subject.pinned) + subject.programs
        for index, program in enumerate(subject.pinned):
            instance = subject.recipe.instance(
                program, seed_from(self.settings.seed, index) % 2**32
            )
            yield [Chosen(instance, (), features_of(instance))]
        if not subject.programs:
            return
        seed = seed_from(self.settings.seed, subject.name, str(self.place.precision))
        occasion = repr(
            (self.engine.users_code, result.test, result.programs, subject.recipe.description)
        )
        draws_left = (subject.programs + _SPARE_WHEN_DISPUTED) * _INVALID_PER_PROGRAM
        with closing(recalled_programs(self._sample, seed, occasion)) as stream:
            while draws_left and not self._has_run_enough(wanted):
                count = min(max(wanted - result.programs, 1), _BATCH_PROGRAMS, draws_left)
                draws_left -= count
                if batch := _take(stream, count):
                    yield batch
                    continue
                # The test has no more distinct programs than these.
                drawn = result.programs + result.checks[Verdict.INVALID]
                result.min_matches = min(result.min_matches, drawn)
                return

    def _has_run_enough(self, wanted: int) -> bool:
        result = self.result
        is_settled = result.failures or result.checks[Verdict.COMPILED]
        if is_settled or result.matched_programs >= result.min_matches:
            return result.programs >= wanted
        spare = _SPARE_WHEN_DISPUTED if result.checks[Verdict.DISPUTED] else _SPARE_PROGRAMS
        return result.programs >= wanted + max(spare, result.min_matches)

    def _try_earlier_failures(self) -> None:
        database = self.settings.earlier_failures
        for stored in sorted(database.fetch(self._key)) if database else ():
            chosen = self._restore(stored)
            failures = len(self.result.failures)
            if chosen and self.subject.is_valid(chosen.instance.program):
                checks = self._checks(trial := self._trial(chosen.instance, thorough=True))
                # One that passes now is not counted, so that this run is like any other.
                if checks[-1].failed:
                    self._count(chosen, trial, checks)
            if database and len(self.result.failures) == failures:
                database.delete(self._key, stored)
            if self._must_stop:
                return

    def _restore(self, stored: bytes) -> Chosen | None:
        seed, *choices = choices_from_bytes(stored) or (None,)
        if not isinstance(seed, int) or seed < 0:
            return None
        return chosen_again(self._sample, seed, tuple(choices))

    def _sample(self, draw: Draw, seed: int) -> Instance:
        seed_globals(seed)
        return self.subject.recipe.instance(self.subject.sample(draw), seed)

    def _trial(self, instance: Instance, *, thorough: bool = False) -> Trial:
        """A smaller shape has other data, so shrinking tries more of it before giving up on one."""
        recipe = self.subject.recipe
        if thorough:
            trial = replace(recipe, data_sets=_THOROUGH_DATA_SETS).trial(instance)
        elif self.subject.will_recur:
            trial = self.engine.recent.trial(recipe, instance)
        else:
            trial = recipe.trial(instance)
        return replace(trial, case=self.subject.complete(trial.case, instance.program))

    def _checks(self, trial: Trial) -> list[Check]:
        return list(self.engine.checks(trial.case, self.place, trial.data_sets))

    def _try(self, batch: list[Chosen]) -> None:
        waiting = iter(batch)
        while group := self._next_trials(waiting):
            trials = [trial for _, trial in group]
            checked = self.engine.checks_of_each(trials, self.place, store=self.subject.will_recur)
            for (chosen, trial), checks in zip(group, checked, strict=True):
                self._count(chosen, trial, checks)
                if self._must_stop:
                    return

    def _next_trials(self, waiting: Iterator[Chosen]) -> list[tuple[Chosen, Trial]]:
        """Of valid and new programs, as many as memory allows."""
        group, size = [], 0
        while size < BATCH_BYTES // 8 and (chosen := next(waiting, None)):
            if not self.subject.is_valid(chosen.instance.program):
                self.result.checks[Verdict.INVALID] += 1
                continue
            trial = self._trial(chosen.instance, thorough=self.subject.reproduce is not None)
            if (digest := trial.digest) not in self._digests:
                self._digests.add(digest)
                group.append((chosen, trial))
                size += trial.nbytes
        return group

    def _count(self, chosen: Chosen, trial: Trial, checks: list[Check]) -> None:
        result, instance = self.result, chosen.instance
        if trial.note:
            result.notes[trial.note] = None
        if result.add_program(checks):
            result.features_covered |= chosen.labels
        result.timings += self.engine.timings(checks[0])
        result.features_wanted |= chosen.labels
        if len(ops := instance.program.ops) == 1:
            result.features_wanted |= labels(
                features_in_schema(required_schema(ops[0].type, instance.opset))
            )
        failure = checks[-1]
        if failure.failed and self._is_new(failure, chosen.features):
            self._file(chosen, failure)

    def _is_new(self, check: Check, features: Features) -> bool:
        features = features | _operators(check)
        return len(self._causes) < _MAX_DISTINCT_FAILURES and not any(
            signature == check.signature and needed <= features
            for signature, needed in self._causes
        )

    def _file(self, chosen: Chosen, check: Check) -> None:
        deadline = time.monotonic() + self.settings.shrink_seconds
        timeout = self.engine.config.tables[self.place.table].timeout
        too_slow = check.verdict is Verdict.TIMEOUT and timeout > self.settings.shrink_seconds
        flaky = not too_slow and not repeats(self.engine, check)
        shrunk = False
        if not (flaky or too_slow) and self.settings.shrink_seconds:
            chosen, check = self._smallest(chosen, check, deadline)
            shrunk = True
        # A message tells causes apart by itself. Wrong values all look alike.
        suspects = [each for each in chosen.features if not each.is_plain] if check.symptom else []
        needed = _operators(check).union(suspects)
        self._causes.append((check.signature, needed))
        stored = choices_to_bytes((chosen.instance.seed, *chosen.choices))
        if self.settings.earlier_failures:
            self.settings.earlier_failures.save(self._key, stored)
        failure = file_failure(
            self.engine,
            check,
            self.settings.out,
            test=self.result.test,
            seed=self.settings.seed,
            reproduce=base64.b64encode(stored).decode(),
            flaky=flaky,
            shrunk=shrunk,
            **self.subject.explain(check),
        )
        if failure not in self.result.failures:
            self.result.failures.append(failure)

    def _smallest(self, chosen: Chosen, check: Check, deadline: float) -> tuple[Chosen, Check]:
        """Its draws shrink until `deadline`; its nodes and its values get some time after that."""
        seconds = self.settings.shrink_seconds
        chosen, check = self._shrunk(chosen, check, deadline)
        if CUT_TO_SHRINK in chosen.instance.program.tags:
            deadline += seconds
            check = reduce_nodes(self.engine, check, deadline)
        return chosen, shrink_values(self.engine, check, deadline + seconds / 4)

    def _shrunk(self, chosen: Chosen, check: Check, deadline: float) -> tuple[Chosen, Check]:
        if not chosen.choices:
            return chosen, check
        operators = {op.type for op in chosen.instance.program.ops}
        outcomes: dict[str, Check | None] = {self._trial(chosen.instance).digest: check}

        def outcome(instance: Instance) -> Check | None:
            # It must not drift to another cause: other operators, or one that is filed already.
            stays = {op.type for op in instance.program.ops} <= operators
            if not stays or not self.subject.is_valid(instance.program):
                return None
            trial = self._trial(instance, thorough=True)
            if (digest := trial.digest) not in outcomes:
                outcomes[digest] = None
                if self._may_fail_alike(trial):
                    last = self._checks(trial)[-1]
                    if fails_alike(last, check) and self._is_new(last, features_of(instance)):
                        outcomes[digest] = last
            return outcomes[digest]

        def still_fails(instance: Instance) -> bool:
            try:
                return outcome(instance) is not None
            except UsageError:  # a fault of the test must not cost us the failure in hand
                return False

        seed = chosen.instance.seed
        best = drawing.shrink(
            lambda draw: self._sample(draw, seed), chosen.choices, still_fails, deadline
        )
        if best and (smaller := outcome(best.value)):
            return Chosen.of(best), smaller
        return chosen, check

    def _may_fail_alike(self, trial: Trial) -> bool:
        """False spares shrinking the check of this smaller program."""
        return True


def _take(stream: Iterator[Chosen], count: int) -> list[Chosen]:
    """Fewer, if they come with much data of their own."""
    batch: list[Chosen] = []
    size = 0
    while len(batch) < count and size < BATCH_BYTES and (chosen := next(stream, None)):
        batch.append(chosen)
        tensors = chosen.instance.program.tensors.values()
        size += sum(tensor.data.nbytes for tensor in tensors if tensor.data is not None)
    return batch


def _operators(check: Check) -> Features:
    return frozenset(Feature(op, "") for op in operators_in(check.case.model))


def decode_choices(blob: str) -> bytes:
    try:
        return base64.b64decode(blob, validate=True)
    except ValueError:
        raise UsageError("reproduce= takes a failure's folder, or its `reproduce` text.") from None
