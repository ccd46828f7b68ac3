"""One test on one place: choose programs, check them, and hand what fails to triage."""

import base64
import functools
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis.database import ExampleDatabase, choices_from_bytes

from autoscan.engine.claims import ClaimedSample, why_operator_is_unclaimed
from autoscan.engine.core import BATCH_BYTES, Engine
from autoscan.engine.foresight import Foresight
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import GAPS, Case, Check, Verdict
from autoscan.generate.cache import recalled_programs
from autoscan.generate.coverage import Candidate
from autoscan.generate.features import Feature, features_in_schema, features_of, labels
from autoscan.generate.novelty import Chosen, chosen_again, random_programs, seed_from
from autoscan.generate.plan import Plan
from autoscan.generate.scarce import MAX_REJECTED
from autoscan.generate.trials import LARGE, Recipe, Trial
from autoscan.ops.choices import Draw
from autoscan.ops.large import draw_large_program
from autoscan.ops.registry import Spec
from autoscan.places.sampling import Depth
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig
from autoscan.programs.data import LARGE_ELEMENTS
from autoscan.programs.instance import Instance, seed_globals, seeded_globals
from autoscan.programs.nodes import schema_for
from autoscan.triage.artifacts import file_failure
from autoscan.triage.dedup import Seen
from autoscan.triage.duplicates import Duplicates
from autoscan.triage.pipeline import Budget, Finding, triage
from autoscan.triage.shrink_draws import THOROUGH_DATA_SETS, Draws, stored_draws

DEFAULT_SHRINK_SECONDS = 20.0
# While too few programs have matched, a few more than were asked for may run.
_SPARE_PROGRAMS, _SPARE_WHEN_DISPUTED = 2, 8
_BATCH_PROGRAMS, _MAX_INVALID, _MAX_INVALID_AT_FIRST = 25, 5000, 1000
_INVALID_PER_PROGRAM, _MAX_DISTINCT_FAILURES = 30, 8


@dataclass(frozen=True)
class Settings:
    out: Path
    seed: int = 0
    keep_going: bool = False
    shrink_seconds: float = DEFAULT_SHRINK_SECONDS
    earlier_failures: ExampleDatabase | None = None
    keep_duplicates: bool = False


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
    spec: Spec | None = None  # that `sample` draws from, and that large programs come from
    plan: Plan | None = None  # it chooses the programs, in place of so many drawn ones


class Scan:
    def __init__(
        self, engine: Engine, settings: Settings, subject: Subject, result: Result
    ) -> None:
        self.engine, self.settings, self.subject, self.result = engine, settings, subject, result
        self.place = subject.recipe.place
        self._key = f"{result.test} {self.place}".encode()
        self._digests: set[str] = set()
        self._seen, self._duplicates = Seen(), Duplicates(engine)
        self._claims = engine.config.tables[self.place.table].claims
        self._sample = ClaimedSample(self._sample_freely, self._claims)
        self._questions: Counter[Feature] = Counter()
        self._last_checks: list[Check] = []

    @seeded_globals(0)  # each draw seeds them anew, and the caller gets them back as they were
    def run(self) -> None:
        spec = self.subject.spec
        if spec and (reason := why_operator_is_unclaimed(self._claims, spec, self.place)):
            return self._leave_out(reason)
        try:
            if self.subject.reproduce is None:
                self._try_earlier_failures()
            with closing(self._batches()) as batches:
                while not self._must_stop and (batch := next(batches, None)):
                    self._try(batch)
            for finding in self._duplicates.findings():
                self._file(finding)
        finally:
            self.engine.annotate(self.result)
        if self._sample.rejected and not self.result.checks:
            self._leave_out(self._sample.rejected.most_common(1)[0][0])
        elif self.subject.programs and not self.result.programs:
            raise UsageError(self._why_nothing_ran())
        return None

    def _why_nothing_ran(self) -> str:
        if invalid := self.result.checks[Verdict.INVALID]:
            return (
                f"Nothing was compared: is_program_valid rejected all {invalid:,} programs on "
                f"{self.place}. If none is meant to run there, leave that place out of "
                "enable_testing_on_place. Otherwise draw for it: self.place says which one runs."
            )
        return (
            f"Nothing was compared: assume() or a filter rejected {MAX_REJECTED:,} draws in a row. "
            "Compute the values that depend on others, in place of drawing them and assuming."
        )

    def _leave_out(self, reason: str) -> None:
        self.result.unavailable = self.result.extra["unclaimed"] = reason

    @property
    def _must_stop(self) -> bool:
        return bool(self._seen) and not self.settings.keep_going

    def _batches(self) -> Generator[list[Candidate], None, None]:
        subject, result = self.subject, self.result
        if subject.reproduce is not None:
            if (chosen := self._restore(decode_choices(subject.reproduce))) is None:
                raise UsageError("reproduce= does not fit this test's draws any more.")
            result.min_matches = 1
            yield [self._candidate(chosen, thorough=True)]
            return
        wanted = result.programs + len(subject.pinned) + subject.programs
        for index, program in enumerate(subject.pinned):
            instance = subject.recipe.instance(
                program, seed_from(self.settings.seed, index) % 2**32
            )
            yield [self._candidate(Chosen(instance, (), features_of(instance)))]
        if not subject.programs:
            return
        if subject.plan:
            yield from self._planned(subject.plan)
            return
        seed = seed_from(self.settings.seed, subject.name, str(self.place.precision))
        occasion = repr(
            (self.engine.users_code, result.test, result.programs, subject.recipe.description)
        ) + repr(self._claims)
        draws_left = (subject.programs + _SPARE_WHEN_DISPUTED) * _INVALID_PER_PROGRAM
        with closing(recalled_programs(self._sample, seed, occasion)) as stream:
            while draws_left and not self._has_run_enough(wanted):
                if not result.programs and result.checks[Verdict.INVALID] >= _MAX_INVALID_AT_FIRST:
                    return
                count = min(max(wanted - result.programs, 1), _BATCH_PROGRAMS, draws_left)
                draws_left -= count
                if batch := _take(stream, count):
                    yield list(map(self._candidate, batch))
                    continue
                # The test has no more distinct programs than these.
                drawn = result.programs + result.checks[Verdict.INVALID]
                result.min_matches = min(result.min_matches, drawn)
                return

    def _planned(self, plan: Plan) -> Iterator[list[Candidate]]:
        result, wanted = self.result, set[Feature]()
        foresight = Foresight(self.engine, self.place, plan.spec.op)
        programs = plan.programs(
            self._candidates,
            foresight.rules_for,
            wanted,
            at_least=result.min_matches - result.matched_programs,
        )
        with suppress(StopIteration):
            candidate = next(programs)
            result.features_wanted |= labels(wanted)
            while not self._is_pointless(plan):
                self._last_checks = []
                yield [candidate]
                # It has no checks if the program had run before.
                candidate = programs.send(foresight.outcome_of(candidate, self._last_checks))

    def _is_pointless(self, plan: Plan) -> bool:
        """Whether more programs would compare nothing either."""
        checks = self.result.checks
        refused = sum(checks[each] for each in (*GAPS, Verdict.KNOWN))
        is_refused = self.result.programs >= 2 and refused == checks.total()
        return bool(checks[Verdict.COMPILED]) or (is_refused and plan.depth is not Depth.FULL)

    def _candidates(self, flags: int) -> Iterator[Candidate]:
        """Each place has its own, so that tables which share an importer meet other programs."""
        if flags & LARGE and (self._claims.max_elements or LARGE_ELEMENTS) < LARGE_ELEMENTS:
            return
        seed = seed_from(self.settings.seed, self.subject.name, self.place.id, flags)
        for chosen in random_programs(self._sample, seed, flags):
            if self.subject.is_valid(chosen.instance.program):
                yield self._candidate(chosen)
            else:
                self.result.checks[Verdict.INVALID] += 1
                if self.result.checks[Verdict.INVALID] > _MAX_INVALID:
                    return

    def _candidate(self, chosen: Chosen, *, thorough: bool = False) -> Candidate:
        return Candidate(chosen, lambda: self._trial(chosen.instance, thorough=thorough))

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
                candidate = self._candidate(chosen, thorough=True)
                checks = self._checks(candidate.trial)
                # One that passes now is not counted, so that this run is like any other.
                if checks[-1].failed:
                    self._count(candidate, checks)
            if database and len(self.result.failures) == failures:
                database.delete(self._key, stored)
            if self._must_stop:
                return

    def _restore(self, stored: bytes) -> Chosen | None:
        seed, *choices = choices_from_bytes(stored) or (None,)
        if not isinstance(seed, int) or seed < 0:
            return None
        return chosen_again(self._sample, seed, tuple(choices))

    def _sample_freely(self, draw: Draw, seed: int) -> Instance:
        seed_globals(seed)
        sample, place = self.subject.sample, self.place
        if seed & LARGE and (spec := self.subject.spec):
            sample = functools.partial(draw_large_program, spec, place.precision, place.layout)
        return self.subject.recipe.instance(sample(draw), seed)

    def _trial(self, instance: Instance, *, thorough: bool = False) -> Trial:
        recipe = self.subject.recipe
        recipe = replace(recipe, data_sets=THOROUGH_DATA_SETS) if thorough else recipe
        trial = recipe.trial(instance)
        return replace(trial, case=self.subject.complete(trial.case, instance.program))

    def _checks(self, trial: Trial) -> list[Check]:
        return list(self.engine.checks(trial.case, self.place, trial.data_sets))

    def _try(self, batch: list[Candidate]) -> None:
        batch.reverse()  # each is let go of once it has run, with its data
        while group := self._next_group(batch):
            checked = self.engine.checks_of_each([each.trial for each in group], self.place)
            for candidate, checks in zip(group, checked, strict=True):
                self._count(candidate, checks)
                if self._must_stop:
                    return

    def _next_group(self, waiting: list[Candidate]) -> list[Candidate]:
        """Of valid and new programs, as many as memory allows."""
        group, size = [], 0
        while size < BATCH_BYTES // 8 and waiting:
            candidate = waiting.pop()
            if not self.subject.is_valid(candidate.chosen.instance.program):
                self.result.checks[Verdict.INVALID] += 1
            elif (digest := candidate.trial.digest) not in self._digests:
                self._digests.add(digest)
                group.append(candidate)
                size += candidate.trial.nbytes
        return group

    def _count(self, candidate: Candidate, checks: list[Check]) -> None:
        result, instance = self.result, candidate.chosen.instance
        if note := candidate.trial.note:
            result.notes[note] = None
        result.add_program(checks)
        self._last_checks, matching = checks, candidate.matching(checks)
        result.features_covered |= labels(
            feature
            for feature in (candidate.features if matching else ())
            if str(feature) not in result.features_covered
            and self._may_ask(candidate, feature)
            and candidate.matters(feature, matching)
        )
        result.timings += self.engine.timings(checks[0])
        result.features_wanted |= labels(candidate.features)
        if len(ops := instance.program.ops) == 1:
            result.features_wanted |= labels(features_in_schema(schema_for(ops[0], instance.opset)))
        if checks[-1].failed:
            self._report(candidate, checks)

    def _may_ask(self, candidate: Candidate, feature: Feature) -> bool:
        """A setting that has not mattered so far is asked about ever more seldom."""
        self._questions[feature] += 1
        return candidate.has_asked(feature) or self._questions[feature].bit_count() == 1

    def _report(self, candidate: Candidate, checks: list[Check]) -> None:
        chosen, check, settings = candidate.chosen, checks[-1], self.settings
        has_room = len(self._seen) < _MAX_DISTINCT_FAILURES
        if finding := self._triage(chosen, check) if has_room else None:
            self._file(finding)
        if settings.keep_duplicates:
            self._duplicates.add(check, finding, candidate.trial.data_sets[len(checks) :])
        elif finding and settings.earlier_failures:
            settings.earlier_failures.save(self._key, stored_draws(finding.chosen or chosen))

    def _triage(self, chosen: Chosen, check: Check) -> Finding | None:
        def trial(instance: Instance) -> Trial | None:
            is_valid = self.subject.is_valid(instance.program)
            return self._trial(instance, thorough=True) if is_valid else None

        seconds = self.settings.shrink_seconds
        is_a_graph = CUT_TO_SHRINK in chosen.instance.program.tags
        budget = Budget(draws=seconds, nodes=seconds * is_a_graph, values=seconds / 4)
        draws = Draws(chosen, self._sample, trial)
        return triage(self.engine, check, budget, self._seen, draws=draws)

    def _file(self, finding: Finding) -> None:
        settings, test, item = self.settings, self.result.test, self.subject.item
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
