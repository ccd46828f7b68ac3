"""Doing one job, with the engine's scan."""

import itertools
import math
import tempfile
import time
import traceback
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from autoscan.engine.blaming import blame
from autoscan.engine.choosing import Chosen, chosen_again, chosen_programs, seed_from
from autoscan.engine.core import Engine
from autoscan.engine.filing import file_failure
from autoscan.engine.reducing import reduce_nodes
from autoscan.engine.scan import Scan, Settings, Subject
from autoscan.engine.shrinking import shrink_values
from autoscan.engine.tally import Tally
from autoscan.engine.trials import Recipe, Trial
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.fuzzing.ablating import plainest_form
from autoscan.fuzzing.causes import Observation, Suspect, explanation, manner_of
from autoscan.fuzzing.jobs import Finding, Job, Outcome, Setup, Specimen
from autoscan.fuzzing.selecting import Selection
from autoscan.fuzzing.steering import Steering
from autoscan.fuzzing.traits import Traits, traits_of_check, traits_of_tags, traits_of_traceback
from autoscan.programs.config import ProgramConfig
from autoscan.programs.instance import Instance, seeded_globals
from autoscan.programs.models import operators_in
from autoscan.report.text import first_line
from autoscan.values import Feeds

_CUTTING_SECONDS, _ABLATING_SECONDS = 20.0, 4.0
# A program gets its table's whole timeout only if no hang that is filed explains its delay.
_PATIENCE_SECONDS = 5.0
_CHEAP_BATCH = 12


def do_job(engine: Engine, setup: Setup, job: Job) -> Outcome:
    source = job.source
    outcome = Outcome(Tally(source.topic.test, source.place))
    deadline = time.monotonic() + job.seconds
    outcome.tally.unavailable = engine.pool.why_unavailable(source.place)
    if outcome.tally.unavailable:
        return outcome
    started = time.monotonic()  # a backend's start is no topic's cost
    try:
        hunt = _Hunt(engine, setup, job, outcome, deadline)
        if job.specimen:
            hunt.shrink(job.specimen)
        else:
            with engine.pool.waiting_at_most(_PATIENCE_SECONDS):
                hunt.run()
    except Exception as error:  # one odd program must not end hours of work
        where = traceback.extract_tb(error.__traceback__)[-1]
        outcome.fault = f"{type(error).__name__} in {where.name}: {first_line(str(error))}"
    outcome.seconds = time.monotonic() - started
    return outcome


@dataclass(frozen=True)
class _UnquantisedRecipe(Recipe):
    """A graph for an int8 place may pass through floats on purpose."""

    def instance(self, program: ProgramConfig, seed: int) -> Instance:
        return Instance(program, self.place.precision, seed)


class _Hunt(Scan):
    """A scan that hands its failures back, and knows those of the whole campaign."""

    def __init__(
        self, engine: Engine, setup: Setup, job: Job, outcome: Outcome, deadline: float
    ) -> None:
        place, topic = job.source.place, job.source.topic
        self._setup, self._job, self._outcome, self._deadline = setup, job, outcome, deadline
        self._steering = Steering(engine, place, job.source.troubles)
        self._tags: tuple[str, ...] = ()  # those of the program in hand
        self._is_graph = topic.kind == "graphs"
        self._backend = outcome.backend = engine.pool.info(place).name
        subject = Subject(
            name=topic.test,
            sample=lambda draw: topic.draw(draw, place, setup.scope, self._steering.avoids),
            recipe=_UnquantisedRecipe(
                place,
                engine.config.tables[place.table].special_values,
                data_sets=12 if job.is_costly else 6,
            ),
            programs=job.programs,
            will_recur=False,
        )
        super().__init__(engine, Settings(setup.out, setup.seed), subject, outcome.tally)

    # Exploring.

    @property
    def _must_stop(self) -> bool:
        return bool(self._outcome.finding) or time.monotonic() > self._deadline

    def _batches(self) -> Generator[list[Chosen], None, None]:
        job = self._job
        seed = seed_from(self.settings.seed, self.subject.name, self.place.id, job.batch)
        if self._is_graph:  # it steers step by step as it grows
            stream = chosen_programs(self._sample, seed, job.seen, among=1)
        else:
            stream = self._selected(seed)
        programs = itertools.islice(stream, job.programs)
        # A finding ends the job, and what its batch has compiled beyond it is lost.
        while batch := list(itertools.islice(programs, 1 if job.is_costly else _CHEAP_BATCH)):
            yield batch
        self._outcome.is_exhausted = not self.tally.programs

    def _selected(self, seed: int) -> Iterator[Chosen]:
        selection = Selection(self.engine, self._job, self.subject.recipe, self._sample, seed)
        # One counts in any case, so that the results tell what the backend rejects.
        rejected = selection.rejected[:1] + list(filter(self._fails_anew, selection.rejected[1:]))
        yield from rejected
        yield from selection.most_novel(self._job.programs - len(rejected), self._steering)

    def _fails_anew(self, chosen: Chosen) -> bool:
        self._tags = chosen.instance.program.tags
        trial = replace(self.subject.recipe, data_sets=1).trial(chosen.instance)
        check = self.engine.check(trial.case, self.place, trial.data_sets[0])
        return check.failed and self._is_new(check)

    def _trial(self, instance: Instance, *, thorough: bool = False) -> Trial:
        self._tags = instance.program.tags
        return super()._trial(instance, thorough=thorough)

    def _count(self, chosen: Chosen, trial: Trial, checks: list[Check]) -> None:
        self._tags = chosen.instance.program.tags
        if checks[-1].verdict is Verdict.TIMEOUT and self._is_new(checks[-1]):
            with self.engine.pool.waiting_at_most(math.inf):
                checks = self._checks(trial)
        self._outcome.features.append(chosen.features)
        for check in () if self._is_graph else checks:
            if check.failed or check.verdict is Verdict.MATCH:
                manner = manner_of(check) if check.failed else None
                self._outcome.observations.append(Observation(self._traits(check), manner))
        super()._count(chosen, trial, checks)

    def _is_new(self, check: Check, features: frozenset[str] = frozenset()) -> bool:
        is_whole = len(check.case.model.graph.node) > 1
        suspect = self._suspect(check, with_intermediates=is_whole)
        # The failure of one node keeps its own symptom also within a larger program.
        own = (suspect.manner[0], check.symptom or suspect.manner[1])
        filed = self._job.filed
        earlier = explanation(filed, suspect) or explanation(filed, replace(suspect, manner=own))
        if earlier:
            self._outcome.repeats.append(earlier)
        return earlier is None

    def _file(self, chosen: Chosen, check: Check) -> None:
        check = self._fewest_nodes(check)
        if self._is_new(check) and self._is_new(plainest := self._plainest(check)):
            self._report(check, plainest, chosen, shrunk=False)

    def _plainest(self, check: Check) -> Check:
        def alike(variant: Check, _: Check) -> bool:
            return variant.failed and manner_of(variant) == manner_of(check)

        with self.engine.pool.waiting_at_most(_PATIENCE_SECONDS):
            if check.verdict is Verdict.TIMEOUT:
                return reduce_nodes(self.engine, check, time.monotonic() + _CUTTING_SECONDS)
            return plainest_form(self.engine, check, alike, time.monotonic() + _ABLATING_SECONDS)

    def _fewest_nodes(self, check: Check) -> Check:
        if self._is_too_slow(check):
            return check
        deadline = min(time.monotonic() + _CUTTING_SECONDS, self._deadline)
        check = reduce_nodes(self.engine, check, deadline)
        # A wrong shape in one node shows as an error in the next.
        return reduce_nodes(self.engine, check, deadline, alike=lambda part, _: part.failed)

    def _is_too_slow(self, check: Check) -> bool:
        timeout = self.engine.config.tables[self.place.table].timeout
        return check.verdict is Verdict.TIMEOUT and timeout > self._job.shrink_seconds

    # Shrinking.

    @seeded_globals(0)
    def shrink(self, specimen: Specimen) -> None:
        if specimen.choices:  # it is new, and an earlier program may have corrupted the process
            self.engine.pool.restart(self.place)
        case = Case(onnx.ModelProto.FromString(specimen.model))
        check = self.engine.check(case, self.place, specimen.inputs)
        self._outcome.has_passed = not check.failed
        seconds = min(self._job.shrink_seconds, self._job.seconds / 2)
        if check.failed and seconds and not self._is_too_slow(check):
            check = self._with_fewer_draws(specimen, check, time.monotonic() + seconds)
            check = shrink_values(self.engine, check, time.monotonic() + seconds / 2)
            self._report(check, self._plainest(check), None, shrunk=True)

    def _with_fewer_draws(self, specimen: Specimen, cut: Check, deadline: float) -> Check:
        seed, choices = specimen.data_seed, specimen.choices
        chosen = chosen_again(self._sample, seed, choices) if choices else None
        if chosen is None:
            return cut
        whole = self._checks(self._trial(chosen.instance))[-1]
        if not whole.failed:
            return cut
        best, smaller = self._shrunk(chosen, whole, deadline)
        smaller = self._fewest_nodes(smaller)
        is_same = manner_of(smaller) == manner_of(cut) and set(
            operators_in(smaller.case.model)
        ) <= set(operators_in(cut.case.model))
        self._tags = (best if is_same else chosen).instance.program.tags
        return smaller if is_same else cut

    # Reporting.

    def _suspect(self, check: Check, *, with_intermediates: bool = False) -> Suspect:
        trace = check.case.reference.trace(check.inputs) if with_intermediates else None
        origin = traits_of_traceback(check.detail if check.verdict is Verdict.ERROR else "")
        return Suspect(self._backend, manner_of(check), self._traits(check, trace) | origin)

    def _traits(self, check: Check, trace: Feeds | None = None) -> Traits:
        noted = traits_of_tags(self._tags, operators_in(check.case.model))
        return traits_of_check(check, trace) | noted

    def _report(
        self, check: Check, plainest: Check, chosen: Chosen | None, *, shrunk: bool
    ) -> None:
        model = check.case.model
        with tempfile.TemporaryDirectory() as scratch:
            folder = file_failure(
                self.engine,
                check,
                Path(scratch),
                final_out=self._setup.out,
                test=self.tally.test,
                seed=self._setup.seed,
                shrunk=shrunk,
                note=blame(self.engine, check) if shrunk and len(model.graph.node) > 1 else "",
            ).folder
            files = {
                path.relative_to(folder).as_posix(): path.read_bytes()
                for path in folder.rglob("*")
                if path.is_file()
            }
        specimen = Specimen(model.SerializeToString(), check.inputs)
        if chosen:
            specimen = replace(specimen, data_seed=chosen.instance.seed, choices=chosen.choices)
        ops = "+".join(operators_in(model))
        summary = f"{check.verdict} in {ops} on {self.place}: {first_line(check.message, 100)}"
        can_shrink = not self._is_too_slow(check)
        self._outcome.finding = Finding(
            self._suspect(plainest), specimen, folder.name, files, summary, can_shrink
        )
