"""Building and running programs on a worker: one data set at a time, or many programs together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autoscan.backends.protocol import Run
from autoscan.errors import InternalError, UsageError
from autoscan.findings.checks import Case
from autoscan.oracle import Expectation
from autoscan.places import Place
from autoscan.values import Feeds
from autoscan.workers.pool import Pool
from autoscan.workers.process import RequestFailed


@dataclass(frozen=True)
class Execution:
    """What a backend did with one data set. A run that the spec leaves undefined is not made."""

    expectation: Expectation | None = None
    compile_seconds: float | None = None  # None if there is no build
    run: Run | None = None
    run_seconds: float = 0.0
    failure: RequestFailed | None = None


class Job(NamedTuple):
    case: Case
    data_sets: Sequence[Feeds]
    expectations: Sequence[Expectation]

    @property
    def defined_data_sets(self) -> list[Feeds]:
        pairs = zip(self.data_sets, self.expectations, strict=True)
        return [inputs for inputs, expectation in pairs if not expectation.undefined]


def execute(pool: Pool, case: Case, place: Place, inputs: Feeds) -> Execution:
    seconds = expectation = None
    try:
        seconds = pool.compile(case, place)
        expectation = case.expect(inputs)
        if expectation.undefined:
            return Execution(expectation, seconds)
        return Execution(expectation, seconds, *pool.run(place, inputs))
    except RequestFailed as failure:
        return Execution(expectation, seconds, failure=failure)


def execute_together(pool: Pool, place: Place, jobs: Sequence[Job]) -> list[list[Execution]]:
    """Those of each job's first data sets. What a dying worker left undone is left out."""
    try:
        answers = iter(pool.compile_and_run(place, [(j.case, j.defined_data_sets) for j in jobs]))
    except RequestFailed:  # no worker starts, which `execute` will report
        return []
    done = []
    for job, built in zip(jobs, answers, strict=False):
        runs = [run for _, run in zip(job.defined_data_sets, answers, strict=False)]
        done.append(list(_executions(job.expectations, built, iter(runs))))
    return done


def _executions(
    expectations: Sequence[Expectation], built: Any, runs: Iterator[Any]
) -> Iterator[Execution]:
    """They stop short of an error that is no verdict, so that `execute` raises it in its turn."""
    if isinstance(built, Exception):
        if isinstance(built, RequestFailed):
            yield Execution(expectations[0], failure=built)
        return
    for expectation in expectations:
        answer = () if expectation.undefined else next(runs, None)
        if answer is None or isinstance(answer, UsageError | InternalError):
            return
        if isinstance(answer, RequestFailed):
            yield Execution(expectation, built, failure=answer)
        else:
            yield Execution(expectation, built, *answer)
        built = 0.0
