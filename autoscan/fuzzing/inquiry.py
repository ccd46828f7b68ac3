"""What both kinds of job do with a failure: tell whether it is new, and hand it back."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from autoscan.engine.core import Engine
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.fuzzing.ablating import plainest_form
from autoscan.fuzzing.causes import Suspect, explanation, manner_of
from autoscan.fuzzing.jobs import Finding, Job, Outcome, Setup, Specimen
from autoscan.fuzzing.steering import Steering
from autoscan.fuzzing.traits import Traits, traits_of_check, traits_of_tags, traits_of_traceback
from autoscan.generate.features import Features
from autoscan.generate.novelty import Chosen
from autoscan.generate.trials import Recipe, Trial
from autoscan.programs.config import ProgramConfig
from autoscan.programs.instance import Instance
from autoscan.programs.models import operators_in
from autoscan.report.text import first_line
from autoscan.runners.scan import Scan, Settings, Subject
from autoscan.triage.artifacts import file_failure
from autoscan.triage.culprit import blame
from autoscan.triage.reduce_nodes import reduce_nodes
from autoscan.values import Feeds

_CUTTING_SECONDS, _ABLATING_SECONDS = 20.0, 4.0
# A program gets its table's whole timeout only if no hang that is filed explains its delay.
PATIENCE_SECONDS = 5.0


@dataclass(frozen=True)
class _UnquantisedRecipe(Recipe):
    """A graph for an int8 place may pass through floats on purpose."""

    def instance(self, program: ProgramConfig, seed: int) -> Instance:
        return Instance(program, self.place.precision, seed)


class Inquiry(Scan):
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
        super().__init__(engine, Settings(setup.out, setup.seed), subject, outcome.result)

    def _trial(self, instance: Instance, *, thorough: bool = False) -> Trial:
        self._tags = instance.program.tags
        return super()._trial(instance, thorough=thorough)

    def _checks(self, trial: Trial) -> list[Check]:
        return self._past_repeats(trial, super()._checks(trial))

    def _past_repeats(self, trial: Trial, checks: list[Check]) -> list[Check]:
        """A filed failure that only some data shows, such as NaN, must not hide other data's."""
        if len(checks) > 1 and checks[-1].symptom and not self._is_new(checks[-1]):
            for inputs in trial.data_sets[len(checks) :]:
                check = self.engine.check(trial.case, self.place, inputs)
                if check.symptom == checks[-1].symptom and self._is_new(check):
                    return [*checks[:-1], check]
        return checks

    def _is_new(self, check: Check, features: Features = frozenset()) -> bool:
        is_whole = len(check.case.model.graph.node) > 1
        suspect = self._suspect(check, with_intermediates=is_whole)
        # The failure of one node keeps its own symptom also within a larger program.
        own = (suspect.manner[0], check.symptom or suspect.manner[1])
        filed = self._job.filed
        earlier = explanation(filed, suspect) or explanation(filed, replace(suspect, manner=own))
        if earlier:
            self._outcome.repeats.append(earlier)
        return earlier is None

    def _plainest(self, check: Check) -> Check:
        def alike(variant: Check, _: Check) -> bool:
            return variant.failed and manner_of(variant) == manner_of(check)

        with self.engine.pool.waiting_at_most(PATIENCE_SECONDS):
            if check.verdict is Verdict.TIMEOUT:
                return reduce_nodes(self.engine, check, time.monotonic() + _CUTTING_SECONDS)
            may_fail = self._is_screened_out if self._is_screened_out(check.case) else None
            deadline = time.monotonic() + _ABLATING_SECONDS
            return plainest_form(self.engine, check, alike, deadline, may_fail)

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

    def _is_screened_out(self, case: Case) -> bool:
        with self.engine.pool.waiting_at_most(PATIENCE_SECONDS):
            return any(self.engine.pool.screen(self.place, [case.model.SerializeToString()]))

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
                test=self.result.test,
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
        is_early = can_shrink and self._is_screened_out(plainest.case)
        suspect = replace(self._suspect(plainest), is_early=is_early)
        self._outcome.finding = Finding(suspect, specimen, folder.name, files, summary, can_shrink)
