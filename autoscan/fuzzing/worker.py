"""Doing one job: run new programs until one fails in a new way, or run an earlier failure again."""

import itertools
import math
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from hypothesis import reject

from autoscan.engine.claims import ClaimedSample
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.findings.labels import Severity
from autoscan.findings.predicates import GraphView
from autoscan.fuzzing.jobs import Folder, Job, Outcome, Setup
from autoscan.fuzzing.recipe import CampaignRecipe
from autoscan.fuzzing.selecting import Selection
from autoscan.fuzzing.steering import Steering
from autoscan.fuzzing.topics import GRAPHS
from autoscan.generate.features import features_in_schema, labels
from autoscan.generate.novelty import Chosen, chosen_programs, seed_from
from autoscan.generate.trials import AIMED, Trial
from autoscan.ops.choices import Draw, drawing_within
from autoscan.oracle.functions import inlined
from autoscan.programs.config import TensorConfig
from autoscan.programs.instance import Instance, seed_globals, seeded_globals
from autoscan.programs.models import with_inferred_outputs
from autoscan.programs.nodes import required_schema
from autoscan.programs.surgery import with_fixed_shapes
from autoscan.text import first_line
from autoscan.triage.artifacts import file_failure
from autoscan.triage.dedup import Seen
from autoscan.triage.pipeline import PATIENCE_SECONDS, Budget, triage
from autoscan.triage.shrink_draws import THOROUGH_DATA_SETS, Draws
from autoscan.triage.signature import Signature, fails_alike
from autoscan.values import is_float

_CHEAP_BATCH, _CUTTING_SECONDS = 12, 20.0


def do_job(engine: Engine, setup: Setup, job: Job) -> Outcome:
    outcome = Outcome(Result(job.topic.test, job.place))
    deadline = time.monotonic() + job.seconds
    if engine.why_cannot_run(outcome.result):
        return outcome
    started = time.monotonic()  # a backend's start is no topic's cost
    try:
        if job.recheck:
            case = Case(onnx.ModelProto.FromString(job.recheck.model))
            outcome.has_passed = not engine.check(case, job.place, job.recheck.inputs).failed
        else:
            # A program gets its table's whole timeout only if no filed hang explains its delay.
            with engine.pool.waiting_at_most(PATIENCE_SECONDS), seeded_globals(0):
                _Search(engine, setup, job, outcome, deadline).run()
    except (
        Exception
    ) as error:  # one odd program must not end hours of work; it fails them at the end
        where = traceback.extract_tb(error.__traceback__)[-1]
        outcome.fault = f"{type(error).__name__} in {where.name}: {first_line(str(error))}"
    engine.annotate(outcome.result)
    outcome.seconds = time.monotonic() - started - outcome.triage_seconds - outcome.waiting_seconds
    return outcome


class _Search:
    def __init__(
        self, engine: Engine, setup: Setup, job: Job, outcome: Outcome, deadline: float
    ) -> None:
        self._engine, self._setup, self._job, self._outcome = engine, setup, job, outcome
        self._place, self._deadline = job.place, deadline
        self._backend = engine.pool.info(job.place).name
        self._steering = Steering(engine, job.place, job.troubles)
        self._seen = Seen(job.filed)
        claims = engine.config.tables[job.place.table].claims
        self._sample = ClaimedSample(self._sample_freely, claims)
        outcome.met_again = self._seen.met_again
        special_values = engine.config.tables[job.place.table].special_values and not job.is_plain
        data_sets = 6 if job.is_costly or not job.is_plain else 3
        self._recipe = CampaignRecipe(job.place, special_values, data_sets=data_sets)

    def run(self) -> None:
        job, digests = self._job, set[str]()
        programs = itertools.islice(self._programs(), job.programs)
        # A finding ends the job, and what its batch has compiled beyond it is lost.
        while batch := list(itertools.islice(programs, 1 if job.is_costly else _CHEAP_BATCH)):
            made = ((chosen, self._recipe.trial(chosen.instance)) for chosen in batch)
            new = {t.digest: (chosen, t) for chosen, t in made if t.digest not in digests}
            digests |= new.keys()
            trials = [trial for _, trial in new.values()]
            checked = self._engine.checks_of_each(trials, self._place, store=False)
            for (chosen, trial), checks in zip(new.values(), checked, strict=True):
                if settled := self._past_repeats(chosen, trial, checks):
                    self._count(chosen, settled)
                else:
                    late = f"A late program for {job.topic.name} on {self._place} got no verdict."
                    self._outcome.result.remarks[f"{late} Waiting had used up its share."] = None
                if self._outcome.folder or time.monotonic() > self._deadline:
                    return
        self._outcome.is_exhausted = not digests

    def _sample_freely(self, draw: Draw, seed: int) -> Instance:
        seed_globals(seed)
        job, claims = self._job, self._engine.config.tables[self._place.table].claims
        with drawing_within(replace(claims, empty_tensors=False) if job.is_plain else claims):
            program = job.topic.draw(draw, self._place, self._setup.scope, self._steering.avoids)
        if job.is_plain and not all(map(_is_plain, program.tensors.values())):
            reject()
        return self._recipe.instance(program, seed | AIMED * (job.topic.kind == "operator"))

    def _programs(self) -> Iterator[Chosen]:
        job = self._job
        seed = seed_from(self._setup.seed, job.topic.test, self._place.id, job.batch)
        if job.topic == GRAPHS:  # it steers step by step as it grows
            yield from chosen_programs(self._sample, seed, job.seen, among=1)
            return
        selection = Selection(self._engine, job, self._recipe, self._sample, seed)
        self._outcome.candidate_seconds = selection.candidate_seconds
        room, wrong_types = job.programs, ("shape", "dtype")
        found = (s for s in job.filed if s.backend == self._backend and s.symptom in wrong_types)
        steering = Steering(self._engine, self._place, (each.features for each in found))
        for index, chosen in enumerate(selection.rejected(steering)):
            # One counts in any case, so that the results tell what the backend rejects.
            is_due = index == 0 and (selection.is_all_rejected or not job.is_plain)
            if is_due or self._fails_anew(chosen):
                room -= 1
                yield chosen
        yield from selection.most_novel(room, self._steering)

    def _is_new(self, chosen: Chosen, check: Check) -> bool:
        return not self._seen.explains(check, self._backend, chosen.instance.program.tags)

    def _fails_anew(self, chosen: Chosen) -> bool:
        trial = replace(self._recipe, data_sets=1).trial(chosen.instance)
        check = self._engine.check(trial.case, self._place, trial.data_sets[0])
        can_wait = self._job.is_plain and Severity.of_verdict(check.verdict) is Severity.REFUSAL
        return check.failed and not can_wait and self._is_new(chosen, check)

    def _past_repeats(self, chosen: Chosen, trial: Trial, checks: list[Check]) -> list[Check]:
        """A filed failure that only some data shows, such as NaN, must not hide other data's.

        Empty if it is late, and the job may not wait.
        """
        if checks[-1].verdict is Verdict.TIMEOUT and self._is_new(chosen, checks[-1]):
            if not self._job.may_wait:
                return []
            started = time.monotonic()
            with self._engine.pool.waiting_at_most(math.inf):
                checks = list(self._engine.checks(trial.case, self._place, trial.data_sets))
            self._outcome.waiting_seconds += time.monotonic() - started
        if len(checks) > 1 and checks[-1].symptom and not self._is_new(chosen, checks[-1]):
            for inputs in trial.data_sets[len(checks) :]:
                check = self._engine.check(trial.case, self._place, inputs)
                if check.symptom == checks[-1].symptom and self._is_new(chosen, check):
                    return [*checks[:-1], check]
        return checks

    def _count(self, chosen: Chosen, checks: list[Check]) -> None:
        result, program = self._outcome.result, chosen.instance.program
        self._outcome.features.append(chosen.labels)
        if result.add_program(checks):
            result.features_covered |= chosen.labels
        result.features_wanted |= chosen.labels
        if len(program.ops) == 1:
            schema = required_schema(program.ops[0].type, chosen.instance.opset)
            result.features_wanted |= labels(features_in_schema(schema))
        # Without special values, its data sets hardly differ in their features.
        observed = checks[-1:] if self._job.is_plain else checks
        for check in () if self._job.topic.kind == "graphs" else observed:
            if check.failed or check.verdict is Verdict.MATCH:
                self._outcome.observations.append(Signature.of(check, self._backend, program.tags))
        if checks[-1].failed:
            is_a_hang = checks[-1].verdict is Verdict.TIMEOUT
            started = time.monotonic()
            with self._engine.pool.waiting_at_most(math.inf if is_a_hang else PATIENCE_SECONDS):
                self._file(chosen, checks[-1])
            if self._outcome.folder:
                self._outcome.triage_seconds = time.monotonic() - started

    def _file(self, chosen: Chosen, check: Check) -> None:
        engine, seconds = self._engine, self._job.shrink_seconds
        is_quick = not self._job.is_costly or not check.built  # a try takes a tenth of the time
        for_draws = seconds / 2 if is_quick else seconds
        budget = Budget(for_draws, _CUTTING_SECONDS, seconds / 3, deadline=self._deadline)
        if check.verdict is Verdict.ERROR:  # its message tells its cause
            budget = replace(budget, canonical=seconds / 3)
        thorough = replace(self._recipe, data_sets=THOROUGH_DATA_SETS)
        draws: Draws | None = Draws(chosen, self._sample, thorough.trial)
        # Within a function, no node can be cut out or named in a signature.
        if check.case.model.functions and (plain := _in_plain_form(engine, check)):
            check, draws = plain, None
        if (finding := triage(engine, check, budget, self._seen, draws=draws)) is None:
            return
        if finding.shrunk and (plain := _in_plain_form(engine, finding.check)):
            finding = replace(finding, check=plain)
        is_early = finding.shrunk and engine.fails_screening(finding.check.case, self._place)
        with tempfile.TemporaryDirectory() as scratch:
            failure = file_failure(
                engine,
                replace(finding, chosen=None),  # no test could draw it again
                Path(scratch),
                final_out=self._setup.out,
                test=self._job.topic.test,
                seed=self._setup.seed,
            )
            paths = filter(Path.is_file, failure.folder.rglob("*"))
            files = {str(path.relative_to(failure.folder)): path.read_bytes() for path in paths}
        name, summary = failure.folder.name, failure.facts["summary"]
        self._outcome.folder = Folder(
            name, files, finding.signature, summary, is_early, finding.severity
        )


def _is_plain(tensor: TensorConfig) -> bool:
    """An empty list of axes is plain, and so is the minus infinity of a mask."""
    if tensor.data is None:
        return 0 not in tensor.shape
    return not is_float(tensor.data.dtype) or not np.isnan(tensor.data).any()


def _in_plain_form(engine: Engine, check: Check) -> Check | None:
    """The same failure without its local functions and symbolic sizes, if it needs neither."""
    model = check.case.model
    is_symbolic = bool(GraphView(model, {}).symbolic_inputs)
    if check.verdict is Verdict.TIMEOUT or check.varies or not (model.functions or is_symbolic):
        return None
    plain = with_inferred_outputs(with_fixed_shapes(inlined(model), [check.inputs]))
    other = engine.check(Case(plain), check.place, check.inputs)
    return other if fails_alike(other, check) else None
