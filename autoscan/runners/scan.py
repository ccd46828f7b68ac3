"""One test on one place: choose programs, check them, and hand what fails to triage."""

import base64
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis.database import ExampleDatabase, choices_from_bytes

from autoscan.engine.claims import ClaimedSample, why_operator_is_unclaimed
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.generate.drawing import ChoiceSequence
from autoscan.generate.scarce import MAX_REJECTED
from autoscan.generate.stream import (
    DrawnProgram,
    ordinary_first,
    program_from,
    random_programs,
    seed_from,
    swept_programs,
)
from autoscan.generate.trials import AIMED, LARGE, TILED, Trial, TrialFactory
from autoscan.ops.choices import Draw
from autoscan.ops.large import draw_large_program, draw_tiled_program
from autoscan.ops.registry import Spec
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig
from autoscan.programs.data import LARGE_ELEMENTS
from autoscan.programs.instance import Instance, seed_globals, seeded_globals
from autoscan.records.checks import Case, Check, Verdict
from autoscan.search.candidate import Candidate, features_of_operator
from autoscan.search.plan import Plan
from autoscan.search.selector import Coverage, Quota, Selector, count, search
from autoscan.triage.artifacts import file_failure
from autoscan.triage.dedup import Seen
from autoscan.triage.duplicates import Duplicates
from autoscan.triage.pipeline import Budget, Finding, triage
from autoscan.triage.shrink_draws import THOROUGH_DATA_SETS, Draws, stored_draws

DEFAULT_SHRINK_SECONDS = 20.0
# While too few programs have matched, a few more than were asked for may run. Far more do if the
# item would otherwise fail for lack of a verdict.
_SPARE_PROGRAMS, _SPARE_BEFORE_FAILING = 2, 24
_MAX_INVALID, _MAX_INVALID_AT_FIRST, _INVALID_PER_PROGRAM = 5000, 1000, 30
_MAX_DISTINCT_FAILURES = 8


@dataclass(frozen=True)
class Settings:
    out: Path
    seed: int = 0
    keep_going: bool = False
    shrink_seconds: float = DEFAULT_SHRINK_SECONDS
    earlier_failures: ExampleDatabase | None = None
    keep_duplicates: bool = False
    rounds: int = 1  # those after the first draw as with another seed


@dataclass(frozen=True)
class ScanDefinition:
    """A test, as the engine sees it."""

    name: str  # seeds its draws, so it must not depend on where the test is run from
    sample: Callable[[Draw], ProgramConfig]
    factory: TrialFactory
    programs: int
    is_valid: Callable[[ProgramConfig], bool] = lambda _: True
    # Gives the case its passes, tolerance, expected operators and excuses.
    complete: Callable[[Case, ProgramConfig], Case] = lambda case, _: case
    pinned: Sequence[ProgramConfig] = ()  # run before the drawn ones
    reproduce: str | None = None  # run this one alone
    item: str = ""  # the pytest item, if a failure cannot happen without the test's own code
    spec: Spec | None = None  # that `sample` draws from, and that large programs come from
    plan: Plan | None = None  # it chooses the programs, in place of so many drawn ones
    seeking: int = 0  # more programs, for features not covered and passes that seldom fired
    # If given, one program starts with each of these choices.
    prefixes: Sequence[ChoiceSequence] = ()


class Scan:
    def __init__(
        self, engine: Engine, settings: Settings, definition: ScanDefinition, result: Result
    ) -> None:
        self.engine, self.settings, self.definition, self.result = (
            engine,
            settings,
            definition,
            result,
        )
        self.place = definition.factory.place
        self._key = f"{result.test} {self.place}".encode()
        self._digests: set[str] = set()
        self._seen, self._duplicates = Seen(), Duplicates(engine)
        self._claims = engine.claims(self.place)
        self._sample = ClaimedSample(self._sample_freely, self._claims)
        self._coverage = Coverage(result.features_covered)

    @seeded_globals(0)  # each draw seeds them anew, and the caller gets them back as they were
    def run(self) -> None:
        spec = self.definition.spec
        if spec and (reason := why_operator_is_unclaimed(self._claims, spec, self.place)):
            return self._leave_out(reason)
        try:
            if self.definition.reproduce is None:
                self._try_earlier_failures()
            self._search()
            for finding in self._duplicates.findings():
                self._file(finding)
        finally:
            self.engine.annotate(self.result)
        if self._sample.rejected and not self.result.checks:
            return self._leave_out(self._sample.rejected.most_common(1)[0][0])
        if self.definition.programs and not self.result.programs:
            raise UsageError(self._why_nothing_ran())
        if spec:
            self.result.features_wanted |= features_of_operator(spec.name, self.place.precision)
        if self._breaks_its_claim:
            raise UsageError(
                f"[{self.place.table}] lists {', '.join(self.result.ops)} under `operators`, and "
                f"refused all {self.result.programs} programs. Take it out there, or list it "
                f"under `gaps`. The first refusal: {self.result.reasons[Verdict.UNSUPPORTED]}"
            )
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
        self.result.unavailable = self.result.details.unclaimed = reason

    @property
    def _breaks_its_claim(self) -> bool:
        """A backend with a list of gaps, or with a base, is held to that instead."""
        result, table = self.result, self.engine.config.tables[self.place.table]
        if (
            table.claims.operators is None
            or table.base
            or self.engine.matcher.lists_gaps(self.place)
        ):
            return False
        is_one_operator = self.definition.programs and (
            self.definition.spec or len(result.ops) == 1
        )
        return bool(is_one_operator) and set(+result.checks) - {Verdict.INVALID} == {
            Verdict.UNSUPPORTED
        }

    @property
    def _must_stop(self) -> bool:
        return bool(self._seen) and not self.settings.keep_going

    def _search(self) -> None:
        for selector in () if self._must_stop else self._selectors():
            for candidate, checks in search(self.engine, self.place, selector):
                self._count(candidate, checks)
                if self._must_stop:
                    return

    def _selectors(self) -> Iterator[Selector]:
        """Each is made once the one before it has run."""
        definition, seed = self.definition, self.settings.seed
        if definition.reproduce is not None:
            if (chosen := self._restore(decode_choices(definition.reproduce))) is None:
                raise UsageError("reproduce= does not fit this test's draws any more.")
            self.result.min_matches = 1
            yield self._all_of([Candidate(chosen, self._thorough_trial)])
            return
        for index, program in enumerate(definition.pinned):
            instance = definition.factory.instance(program, seed_from(seed, index) % 2**32)
            yield self._all_of([Candidate(DrawnProgram(instance, ()), self._trial)])
        for round_ in range(self.settings.rounds if definition.programs else 0):
            yield from self._drawn(seed_from(seed, round_) if round_ else seed)

    def _all_of(self, given: list[Candidate]) -> Selector:
        valid = filter(lambda candidate: self._is_valid(candidate.chosen), given)
        return Selector(valid, Quota(len(given)), self._coverage, self._is_new)

    def _drawn(self, seed: int) -> Iterator[Selector]:
        definition, result, plan = self.definition, self.result, self.definition.plan

        def selector(candidates: Iterator[Candidate], quota: Quota) -> Selector:
            steers = bool(plan or definition.seeking)
            cost = self._cost if plan else lambda _: 1
            return Selector(
                candidates, quota, self._coverage, self._may_run, steers=steers, cost=cost
            )

        def until_enough_match(quota: Quota, spare: int) -> Selector:
            missing = result.min_matches - result.matched_programs
            return selector(stream, replace(quota, matches=missing, spare=max(spare, missing)))

        # Under a plan each place has its own, so that tables which share an importer meet other
        # programs. Otherwise thread counts share their builds.
        seed = seed_from(
            seed, definition.name, self.place.id if plan else str(self.place.precision)
        )
        stream = self._candidates(seed, AIMED if plan else 0)
        quota = plan.quota if plan else Quota(definition.programs, seeking=definition.seeking)
        if quota.programs:
            yield selector(stream, quota)
        may_be_large = (self._claims.max_elements or LARGE_ELEMENTS) >= LARGE_ELEMENTS
        if plan and may_be_large and (result.matched_programs or not quota.programs):
            for few in plan.large_candidates(self._candidates(seed, LARGE)):
                yield selector(iter(few), Quota(1, matches=1, spare=1))
            if count := plan.tiled_programs:
                tiled = plan.tiled_candidates(self._candidates(seed_from(seed, 1), LARGE | TILED))
                yield selector(tiled, Quota(count, matches=count, spare=1))
        if not (result.failures or result.checks[Verdict.COMPILED]):
            yield until_enough_match(Quota(0), _SPARE_PROGRAMS)
            if result.checks[Verdict.DISPUTED] or self._breaks_its_claim:
                yield until_enough_match(Quota(0), _SPARE_BEFORE_FAILING)

    def _candidates(self, seed: int, flags: int) -> Iterator[Candidate]:
        result, prefixes = self.result, self.definition.prefixes
        is_large = bool(flags & LARGE)
        if prefixes:
            drawn = swept_programs(self._sample, seed, prefixes, self._is_valid)
        else:
            drawn = random_programs(self._sample, seed, flags, persistent=not is_large)
        for chosen in drawn if is_large or prefixes else ordinary_first(drawn):
            if prefixes or self._is_valid(chosen):
                yield Candidate(chosen, self._trial)
            elif result.checks[Verdict.INVALID] >= (
                _MAX_INVALID + _INVALID_PER_PROGRAM * result.programs
                if result.programs
                else _MAX_INVALID_AT_FIRST
            ):
                return
        if not is_large:  # the test has no more distinct programs than these
            result.min_matches = min(
                result.min_matches, len(self._digests) + result.checks[Verdict.INVALID]
            )

    def _is_valid(self, chosen: DrawnProgram) -> bool:
        if is_valid := self.definition.is_valid(chosen.instance.program):
            return is_valid
        self.result.checks[Verdict.INVALID] += 1
        return False

    def _is_new(self, candidate: Candidate) -> bool:
        is_new = candidate.trial.digest not in self._digests
        self._digests.add(candidate.trial.digest)
        return is_new

    def _may_run(self, candidate: Candidate) -> bool:
        """To meet a known hang again would cost the table's whole timeout."""
        engine, trial = self.engine, candidate.trial
        is_excused = engine.use_known or engine.base_of(self.place)
        return self._is_new(candidate) and not (
            is_excused and engine.matcher.may_hang(trial.case, self.place, trial.data_sets[0])
        )

    def _cost(self, candidate: Candidate) -> int:
        spec, table = self.definition.spec, self.engine.config.tables[self.place.table]
        return spec.cost_of(candidate.chosen.instance.program) if spec and table.is_compiler else 1

    def _try_earlier_failures(self) -> None:
        database = self.settings.earlier_failures
        for stored in sorted(database.fetch(self._key)) if database else ():
            chosen = self._restore(stored)
            failures = len(self.result.failures)
            if chosen and self.definition.is_valid(chosen.instance.program):
                trial = (candidate := Candidate(chosen, self._thorough_trial)).trial
                checks = self.engine.checks(trial.case, self.place, trial.data_sets)
                # One that passes now is not counted, so that this run is like any other.
                if checks[-1].failed:
                    self._count(candidate, checks)
            if database and len(self.result.failures) == failures:
                database.delete(self._key, stored)
            if self._must_stop:
                return

    def _restore(self, stored: bytes) -> DrawnProgram | None:
        seed, *choices = choices_from_bytes(stored) or (None,)
        if not isinstance(seed, int) or seed < 0:
            return None
        return program_from(self._sample, seed, tuple(choices))

    def _sample_freely(self, draw: Draw, seed: int) -> Instance:
        seed_globals(seed)
        sample, place = self.definition.sample, self.place
        if seed & LARGE and (spec := self.definition.spec):
            larger = draw_tiled_program if seed & TILED else draw_large_program
            sample = functools.partial(larger, spec, place.precision, place.layout)
        return self.definition.factory.instance(sample(draw), seed)

    def _trial(self, instance: Instance, factory: TrialFactory | None = None) -> Trial:
        trial = (factory or self.definition.factory).trial(instance)
        return replace(trial, case=self.definition.complete(trial.case, instance.program))

    def _thorough_trial(self, instance: Instance) -> Trial:
        return self._trial(instance, replace(self.definition.factory, data_sets=THOROUGH_DATA_SETS))

    def _count(self, candidate: Candidate, checks: list[Check]) -> None:
        count(self.result, candidate, checks)
        self.result.timings += self.engine.timings(checks[0])
        if checks[-1].failed:
            self._report(candidate, checks)

    def _report(self, candidate: Candidate, checks: list[Check]) -> None:
        chosen, check, settings = candidate.chosen, checks[-1], self.settings
        has_room = len(self._seen) < _MAX_DISTINCT_FAILURES
        is_kept_raw = settings.keep_duplicates and not settings.shrink_seconds  # for `accept`
        if finding := self._triage(chosen, check) if has_room and not is_kept_raw else None:
            self._file(finding)
        if settings.keep_duplicates:
            self._duplicates.add(check, finding, candidate.trial.data_sets[len(checks) :])
        elif finding and settings.earlier_failures:
            settings.earlier_failures.save(self._key, stored_draws(finding.chosen or chosen))

    def _triage(self, chosen: DrawnProgram, check: Check) -> Finding | None:
        def trial(instance: Instance) -> Trial | None:
            is_valid = self.definition.is_valid(instance.program)
            return self._thorough_trial(instance) if is_valid else None

        is_a_graph = CUT_TO_SHRINK in chosen.instance.program.tags
        budget = Budget.for_seconds(self.settings.shrink_seconds, nodes=is_a_graph)
        draws = Draws(chosen, self._sample, trial)
        return triage(self.engine, check, budget, self._seen, draws=draws)

    def _file(self, finding: Finding) -> None:
        settings, test, item = self.settings, self.result.test, self.definition.item
        failure = file_failure(
            self.engine, finding, settings.out, test=test, seed=settings.seed, item=item
        )
        if failure not in self.result.failures:
            self.result.failures.append(failure)


def decode_choices(blob: str) -> bytes:
    try:
        return base64.b64decode(blob, validate=True)
    except ValueError:
        raise UsageError("reproduce= takes a failure's folder, or its `reproduce` text.") from None
