"""One test on one place: choose programs, check them, and hand what fails to triage."""

import base64
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis.database import ExampleDatabase, choices_from_bytes

from autoscan.engine.core import BATCH_BYTES, Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.generate.cache import recalled_programs
from autoscan.generate.features import features_in_schema, features_of, labels
from autoscan.generate.novelty import Chosen, chosen_again, seed_from
from autoscan.generate.trials import Recipe, Trial
from autoscan.ops.choices import Draw
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig
from autoscan.programs.instance import Instance, seed_globals, seeded_globals
from autoscan.programs.nodes import required_schema
from autoscan.triage.artifacts import file_failure
from autoscan.triage.dedup import Seen
from autoscan.triage.pipeline import Budget, triage
from autoscan.triage.shrink_draws import THOROUGH_DATA_SETS, Draws, stored_draws

DEFAULT_SHRINK_SECONDS = 20.0
# While too few programs have matched, a few more than were asked for may run.
_SPARE_PROGRAMS, _SPARE_WHEN_DISPUTED = 2, 8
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
    item: str = ""  # the pytest item, if a failure cannot happen without the test's own code


class Scan:
    def __init__(
        self, engine: Engine, settings: Settings, subject: Subject, result: Result
    ) -> None:
        self.engine, self.settings, self.subject, self.result = engine, settings, subject, result
        self.place = subject.recipe.place
        self._key = f"{result.test} {self.place}".encode()
        self._digests: set[str] = set()
        self._seen = Seen()

    @seeded_globals(0)  # each draw seeds them anew, and the caller gets them back as they were
    def run(self) -> None:
        try:
            if self.subject.reproduce is None:
                self._try_earlier_failures()
            with closing(self._batches()) as batches:
                while not self._must_stop and (batch := next(batches, None)):
                    self._try(batch)
        finally:
            self.result.remarks |= self.engine.take_remarks()

    @property
    def _must_stop(self) -> bool:
        return bool(self._seen) and not self.settings.keep_going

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
        recipe = self.subject.recipe
        if thorough:
            trial = replace(recipe, data_sets=THOROUGH_DATA_SETS).trial(instance)
        else:
            trial = self.engine.recent.trial(recipe, instance)
        return replace(trial, case=self.subject.complete(trial.case, instance.program))

    def _checks(self, trial: Trial) -> list[Check]:
        return list(self.engine.checks(trial.case, self.place, trial.data_sets))

    def _try(self, batch: list[Chosen]) -> None:
        waiting = iter(batch)
        while group := self._next_trials(waiting):
            trials = [trial for _, trial in group]
            checked = self.engine.checks_of_each(trials, self.place)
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
        if checks[-1].failed and len(self._seen) < _MAX_DISTINCT_FAILURES:
            self._file(chosen, checks[-1])

    def _file(self, chosen: Chosen, check: Check) -> None:
        def trial(instance: Instance) -> Trial | None:
            is_valid = self.subject.is_valid(instance.program)
            return self._trial(instance, thorough=True) if is_valid else None

        settings, seconds = self.settings, self.settings.shrink_seconds
        is_a_graph = CUT_TO_SHRINK in chosen.instance.program.tags
        budget = Budget(draws=seconds, nodes=seconds * is_a_graph, values=seconds / 4)
        draws = Draws(chosen, self._sample, trial)
        if (finding := triage(self.engine, check, budget, self._seen, draws=draws)) is None:
            return
        if settings.earlier_failures:
            settings.earlier_failures.save(self._key, stored_draws(finding.chosen or chosen))
        test, item = self.result.test, self.subject.item
        failure = file_failure(
            self.engine, finding, settings.out, test=test, seed=settings.seed, item=item
        )
        if failure not in self.result.failures:
            self.result.failures.append(failure)


def _take(stream: Iterator[Chosen], count: int) -> list[Chosen]:
    """Fewer, if they come with much data of their own."""
    batch: list[Chosen] = []
    size = 0
    while len(batch) < count and size < BATCH_BYTES and (chosen := next(stream, None)):
        batch.append(chosen)
        tensors = chosen.instance.program.tensors.values()
        size += sum(tensor.data.nbytes for tensor in tensors if tensor.data is not None)
    return batch


def decode_choices(blob: str) -> bytes:
    try:
        return base64.b64decode(blob, validate=True)
    except ValueError:
        raise UsageError("reproduce= takes a failure's folder, or its `reproduce` text.") from None
