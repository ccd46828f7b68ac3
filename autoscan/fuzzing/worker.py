"""Doing one job: check new programs and file what is new, or run an earlier failure again."""

import copy
import math
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from hypothesis import reject

from autoscan.engine.claims import ClaimedSample
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.fuzzing.jobs import Folder, Job, Outcome, Setup
from autoscan.fuzzing.steering import steps_to_avoid
from autoscan.fuzzing.topics import GRAPHS
from autoscan.fuzzing.trials import CampaignTrialFactory
from autoscan.generate.stream import DrawnProgram, ordinary_first, random_programs, seed_from
from autoscan.generate.trials import AIMED, Trial
from autoscan.ops.choices import Draw, drawing_within
from autoscan.oracle.functions import inlined
from autoscan.programs.config import TensorConfig
from autoscan.programs.instance import Instance, seed_globals, seeded_globals
from autoscan.programs.models import with_inferred_outputs
from autoscan.programs.surgery import with_fixed_shapes
from autoscan.programs.views import GraphView
from autoscan.records.checks import Case, Check, Verdict
from autoscan.search.candidate import Candidate, features_of_operator
from autoscan.search.selector import Quota, Selector, count, search
from autoscan.text import first_line
from autoscan.triage.artifacts import file_failure
from autoscan.triage.dedup import Seen
from autoscan.triage.pipeline import PATIENCE_SECONDS, Budget, triage
from autoscan.triage.shrink_draws import THOROUGH_DATA_SETS, Draws
from autoscan.triage.signature import Signature, fails_alike
from autoscan.values import is_float

_CUTTING_STEPS = 400  # a signature needs the fewest nodes, however short the campaign
_RARE_SHARE = 0.6  # of the draws: most bugs that the suites miss need two rare turns at once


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
        self._avoids = steps_to_avoid(engine, job.place, job.troubles)
        self._seen, self._digests = Seen(job.filed), set[str]()
        self._claims = engine.claims(job.place)
        self._sample = ClaimedSample(self._sample_freely, self._claims)
        outcome.met_again = self._seen.met_again
        special_values = engine.config.tables[job.place.table].special_values and not job.is_plain
        data_sets = 6 if job.is_costly else 3
        self._factory = CampaignTrialFactory(job.place, special_values, data_sets=data_sets)

    def run(self) -> None:
        job, outcome = self._job, self._outcome
        seed = seed_from(self._setup.seed, job.topic.test, self._place.id, job.batch)
        flags = AIMED if job.topic.kind == "operator" else 0
        # A random graph steers step by step, and a feature matters most in an ordinary program.
        rare_share = 0 if job.topic == GRAPHS or job.is_covering else _RARE_SHARE
        drawn = random_programs(self._sample, seed, flags, rare_share=rare_share)
        drawn = drawn if job.coverage.tries else ordinary_first(drawn)
        quota = Quota(job.programs)
        if job.is_covering:
            first = int(not job.coverage.tries)  # the ordinary program
            sought = features_of_operator(job.topic.subject, self._place.precision)
            quota = Quota(first, seeking=job.programs - first, sought=sought)
        coverage = outcome.coverage = copy.deepcopy(job.coverage)
        candidates = (Candidate(chosen, self._factory.trial) for chosen in drawn)
        selector = Selector(candidates, quota, coverage, self._may_run, steers=True)
        for candidate, checks in search(self._engine, self._place, selector):
            if settled := self._past_repeats(candidate.chosen, candidate.trial, checks):
                self._count(candidate, settled)
            else:
                late = f"A late program for {job.topic.name} on {self._place} got no verdict."
                outcome.result.remarks[f"{late} Waiting had used up its share."] = None
            if time.monotonic() > self._deadline:
                return
        outcome.is_exhausted = selector.programs < (job.programs if job.is_covering else 1)

    def _sample_freely(self, draw: Draw, seed: int) -> Instance:
        seed_globals(seed)
        job, claims = self._job, self._claims
        with drawing_within(replace(claims, empty_tensors=False) if job.is_plain else claims):
            program = job.topic.draw(draw, self._place, self._setup.scope, self._avoids)
        if job.is_plain and not all(map(_is_plain, program.tensors.values())):
            reject()
        return self._factory.instance(program, seed)

    def _may_run(self, candidate: Candidate) -> bool:
        """To meet a filed hang again costs as much as a hundred checks."""
        ops = {op.type for op in candidate.chosen.instance.program.ops}
        hangs = (s for s in self._job.filed if (s.backend, s.verdict) == (self._backend, "timeout"))
        if any(hang.ops <= ops for hang in hangs) or candidate.trial.digest in self._digests:
            return False
        self._digests.add(candidate.trial.digest)
        return True

    def _is_new(self, chosen: DrawnProgram, check: Check) -> bool:
        return not self._seen.explains(check, self._backend, chosen.instance.program.tags)

    def _past_repeats(self, chosen: DrawnProgram, trial: Trial, checks: list[Check]) -> list[Check]:
        """A filed failure that only some data shows, such as NaN, must not hide other data's.

        Empty if it is late, and the job may not wait.
        """
        if checks[-1].verdict is Verdict.TIMEOUT and self._is_new(chosen, checks[-1]):
            if not self._job.may_wait:
                return []
            started = time.monotonic()
            with self._engine.pool.waiting_at_most(math.inf):
                checks = self._engine.checks(trial.case, self._place, trial.data_sets)
            self._outcome.waiting_seconds += time.monotonic() - started
        if len(checks) > 1 and checks[-1].symptom and not self._is_new(chosen, checks[-1]):
            for inputs in trial.data_sets[len(checks) :]:
                check = self._engine.check(trial.case, self._place, inputs)
                if check.symptom == checks[-1].symptom and self._is_new(chosen, check):
                    return [*checks[:-1], check]
        return checks

    def _count(self, candidate: Candidate, checks: list[Check]) -> None:
        chosen, program = candidate.chosen, candidate.chosen.instance.program
        count(self._outcome.result, candidate, checks)
        # Without special values, its data sets hardly differ in their features.
        observed = checks[-1:] if self._job.is_plain else checks
        for check in () if self._job.topic.kind == "graphs" else observed:
            if check.failed or check.verdict is Verdict.MATCH:
                self._outcome.observations.append(Signature.of(check, self._backend, program.tags))
        if checks[-1].failed:
            is_a_hang = checks[-1].verdict is Verdict.TIMEOUT
            started, folders = time.monotonic(), len(self._outcome.folders)
            with self._engine.pool.waiting_at_most(math.inf if is_a_hang else PATIENCE_SECONDS):
                self._file(chosen, checks[-1])
            if len(self._outcome.folders) > folders:
                self._outcome.triage_seconds += time.monotonic() - started

    def _file(self, chosen: DrawnProgram, check: Check) -> None:
        engine = self._engine
        budget = Budget.for_seconds(self._job.shrink_seconds, deadline=self._deadline)
        budget = replace(budget, nodes=_CUTTING_STEPS)
        thorough = replace(self._factory, data_sets=THOROUGH_DATA_SETS)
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
                private=["weights"] * (self._job.topic.kind == "model"),
            )
            paths = filter(Path.is_file, failure.folder.rglob("*"))
            files = {str(path.relative_to(failure.folder)): path.read_bytes() for path in paths}
        name, summary = failure.folder.name, failure.facts.summary
        folder = Folder(name, files, finding.signature, summary, is_early, finding.severity)
        self._outcome.folders.append(folder)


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
