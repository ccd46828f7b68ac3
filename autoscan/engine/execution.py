"""Building and running programs on a worker: one data set at a time, or many programs together."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from autoscan.backends.protocol import Run
from autoscan.errors import InternalError, UsageError
from autoscan.findings.checks import Case, EarlierRun
from autoscan.oracle import Expectation
from autoscan.places import Place
from autoscan.values import Feeds
from autoscan.workers.pool import Pool, Repeats
from autoscan.workers.process import RequestFailed


class LaterRun(NamedTuple):
    """A repeat that ended otherwise than the first run."""

    number: int
    outcome: Run | RequestFailed
    follows_decoy: bool


@dataclass(frozen=True)
class Execution:
    """What a backend did with one data set. A run that the spec leaves undefined is not made."""

    expectation: Expectation | None = None
    compile_seconds: float | None = None  # None if there is no build
    run: Run | None = None
    run_seconds: float = 0.0
    failure: RequestFailed | None = None
    later: tuple[LaterRun, ...] | None = None  # None while it has not been repeated
    history: tuple[EarlierRun, ...] = ()  # what its worker ran before


class Job(NamedTuple):
    case: Case
    data_sets: Sequence[Feeds]
    expectations: Sequence[Expectation]
    repeats: Sequence[Repeats]

    @property
    def defined_runs(self) -> list[tuple[Feeds, Repeats]]:
        rows = zip(self.data_sets, self.repeats, self.expectations, strict=True)
        return [(inputs, repeats) for inputs, repeats, expected in rows if not expected.undefined]


def execute(pool: Pool, case: Case, place: Place, inputs: Feeds) -> Execution:
    seconds = expectation = None
    _run_earlier(pool, case, place)
    history = pool.history(place)
    try:
        seconds = pool.compile(case, place)
        expectation = case.expect(inputs)
        if expectation.undefined:
            return Execution(expectation, seconds)
        pool.remember(place, case.model, [inputs])
        return Execution(expectation, seconds, *pool.run(place, inputs), history=history)
    except RequestFailed as failure:
        return Execution(expectation, seconds, failure=failure, history=history)


def _run_earlier(pool: Pool, case: Case, place: Place) -> None:
    if case.earlier:
        pool.restart(place)
    for model, inputs in case.earlier:
        with contextlib.suppress(RequestFailed):  # only the state that they leave matters
            pool.compile(replace(case, model=model) if model else case, place)
            pool.run(place, inputs)


def repeated(
    pool: Pool, case: Case, place: Place, inputs: Feeds, execution: Execution, repeats: Repeats
) -> Execution:
    """It must be the last that the place ran."""
    if not execution.run:
        return execution
    pool.remember(place, case.model, repeats.data_sets(inputs))
    return replace(execution, later=_later_runs(repeats, iter(pool.repeat(place, repeats))))


def execute_together(pool: Pool, place: Place, jobs: Sequence[Job]) -> list[list[Execution]]:
    """Those of each job's first data sets. What a dying worker left undone is left out."""
    histories = []
    try:
        for job in jobs:
            for inputs, repeats in job.defined_runs:
                histories.append(pool.history(place))
                pool.remember(place, job.case.model, [inputs, *repeats.data_sets(inputs)])
        answers = iter(pool.compile_and_run(place, [(j.case, j.defined_runs) for j in jobs]))
    except RequestFailed:  # no worker starts, which `execute` will report
        return []
    done, before = [], iter(histories)
    for job, built in zip(jobs, answers, strict=False):
        runs = [
            (first, _later_runs(repeats, answers), next(before))
            for (_, repeats), first in zip(job.defined_runs, answers, strict=False)
        ]
        done.append(list(_executions(job.expectations, built, iter(runs))))
    return done


def _later_runs(repeats: Repeats, answers: Iterator[Any]) -> tuple[LaterRun, ...]:
    """It takes their answers. A decoy may be no valid input, so its own answer is ignored."""
    later, decoy = [], repeats.count + 2
    for number, answer in zip(range(2, len(repeats.calls) + 2), answers, strict=False):
        if answer is not None and number != decoy:
            if isinstance(answer, UsageError | InternalError):
                raise answer
            later.append(LaterRun(number, answer, number > decoy))
    return tuple(later)


def _executions(
    expectations: Sequence[Expectation], built: Any, runs: Iterator[Any]
) -> Iterator[Execution]:
    """They stop short of an error that is no verdict, so that `execute` raises it in its turn."""
    if isinstance(built, Exception):
        if isinstance(built, RequestFailed):
            yield Execution(expectations[0], failure=built)
        return
    for expectation in expectations:
        not_made: Any = (() if expectation.undefined else None, (), ())
        answer, later, history = not_made if expectation.undefined else next(runs, not_made)
        if answer is None or isinstance(answer, UsageError | InternalError):
            return
        if isinstance(answer, RequestFailed):
            yield Execution(expectation, built, failure=answer, history=history)
        else:
            yield replace(Execution(expectation, built, *answer), later=later, history=history)
        built = 0.0
