"""Doing one job, and the job that looks for a new failure."""

import itertools
import math
import time
import traceback
from collections.abc import Generator, Iterator
from dataclasses import replace

from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.findings.checks import Check, Verdict
from autoscan.fuzzing.causes import Observation, manner_of
from autoscan.fuzzing.inquiry import PATIENCE_SECONDS, Inquiry
from autoscan.fuzzing.jobs import Job, Outcome, Setup
from autoscan.fuzzing.selecting import Selection
from autoscan.fuzzing.shrinking import Shrinking
from autoscan.generate.novelty import Chosen, chosen_programs, seed_from
from autoscan.generate.trials import Trial
from autoscan.report.text import first_line

_CHEAP_BATCH = 12


def do_job(engine: Engine, setup: Setup, job: Job) -> Outcome:
    source = job.source
    outcome = Outcome(Result(source.topic.test, source.place))
    deadline = time.monotonic() + job.seconds
    outcome.result.unavailable = engine.pool.why_unavailable(source.place)
    if outcome.result.unavailable:
        return outcome
    started = time.monotonic()  # a backend's start is no topic's cost
    try:
        if job.specimen:
            Shrinking(engine, setup, job, outcome, deadline).shrink(job.specimen)
        else:
            with engine.pool.waiting_at_most(PATIENCE_SECONDS):
                _Hunt(engine, setup, job, outcome, deadline).run()
    except Exception as error:  # one odd program must not end hours of work
        where = traceback.extract_tb(error.__traceback__)[-1]
        outcome.fault = f"{type(error).__name__} in {where.name}: {first_line(str(error))}"
    outcome.seconds = time.monotonic() - started
    return outcome


class _Hunt(Inquiry):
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
        self._outcome.is_exhausted = not self.result.programs

    def _selected(self, seed: int) -> Iterator[Chosen]:
        selection = Selection(self.engine, self._job, self.subject.recipe, self._sample, seed)
        self._outcome.candidate_seconds = selection.candidate_seconds
        # One counts in any case, so that the results tell what the backend rejects.
        room = self._job.programs
        for index, chosen in enumerate(selection.rejected):
            if index == 0 or self._fails_anew(chosen):
                room -= 1
                yield chosen
        yield from selection.most_novel(room, self._steering)

    def _fails_anew(self, chosen: Chosen) -> bool:
        self._tags = chosen.instance.program.tags
        trial = replace(self.subject.recipe, data_sets=1).trial(chosen.instance)
        check = self.engine.check(trial.case, self.place, trial.data_sets[0])
        return check.failed and self._is_new(check)

    def _count(self, chosen: Chosen, trial: Trial, checks: list[Check]) -> None:
        self._tags = chosen.instance.program.tags
        if checks[-1].verdict is Verdict.TIMEOUT and self._is_new(checks[-1]):
            with self.engine.pool.waiting_at_most(math.inf):
                checks = self._checks(trial)
        else:
            checks = self._past_repeats(trial, checks)
        self._outcome.features.append(chosen.labels)
        for check in () if self._is_graph else checks:
            if check.failed or check.verdict is Verdict.MATCH:
                manner = manner_of(check) if check.failed else None
                self._outcome.observations.append(Observation(self._traits(check), manner))
        super()._count(chosen, trial, checks)

    def _file(self, chosen: Chosen, check: Check) -> None:
        check = self._fewest_nodes(check)
        if self._is_new(check) and self._is_new(plainest := self._plainest(check)):
            self._report(check, plainest, chosen, shrunk=False)
