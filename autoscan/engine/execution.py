"""Building and running programs on a worker, in as few exchanges as it survives."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from autoscan.backends.protocol import Run
from autoscan.errors import InternalError, UsageError
from autoscan.generate.cache import expectation_of
from autoscan.oracle import Expectation
from autoscan.places import Place
from autoscan.records.checks import Case, EarlierRun
from autoscan.values import Feeds
from autoscan.workers.pool import BuildRequest, Pool, Repeats
from autoscan.workers.process import RequestFailed

# Of data and expected results, for programs that are checked together.
BATCH_BYTES = 32 << 20
_PROGRAMS_AFTER_A_DEATH = 8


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
    later: tuple[LaterRun, ...] = ()
    history: tuple[EarlierRun, ...] = ()  # what its worker ran before
    is_batched: bool = False  # it was built together with others


class RunRequest(NamedTuple):
    """One data set of one program."""

    case: Case
    inputs: Feeds
    repeats: Repeats = Repeats()
    may_batch: bool = False


def execute(pool: Pool, case: Case, place: Place, inputs: Feeds) -> Execution:
    return Executions(pool, place, [RunRequest(case, inputs)])[0]


class Executions:
    """Those of the jobs, by position. To ask for one runs it, and those after it.

    So nothing is wasted on a caller that stops at a crash or a hang.
    """

    def __init__(self, pool: Pool, place: Place, jobs: Sequence[RunRequest]) -> None:
        self._pool, self._place, self._jobs = pool, place, jobs
        self._done: dict[int, Execution | Exception] = {}

    def __getitem__(self, position: int) -> Execution:
        if position not in self._done:
            try:
                self._exchange(position)
            except RequestFailed as failure:  # no worker starts
                return Execution(failure=failure)
        if isinstance(done := self._done.pop(position), Exception):
            raise done
        return done

    def _exchange(self, start: int) -> None:
        pool, place, jobs = self._pool, self._place, self._jobs[start:]
        if not start and jobs[0].case is jobs[-1].case:  # a lone program often fails at once
            jobs = jobs[:1]
        elif start:  # the worker died, and with it the batch's build, as the next one may
            cases = list(dict.fromkeys(job.case for job in jobs))[:_PROGRAMS_AFTER_A_DEATH]
            jobs = [job for job in jobs if job.case in cases]
        _run_earlier(pool, jobs[0].case, place)
        expectations, size = [], 0
        for job in jobs:
            expectations.append(expectation_of(job.case, job.inputs))
            if len(jobs) > 1 and (size := size + expectations[-1].nbytes) > BATCH_BYTES:
                break
        builds: list[BuildRequest] = []
        histories = []
        for job, expectation in zip(jobs, expectations, strict=False):
            if not builds or builds[-1].case is not job.case:
                builds.append(BuildRequest(job.case, job.may_batch, []))
            histories.append(pool.history(place))
            if not expectation.undefined:
                builds[-1].runs.append((job.inputs, job.repeats))
                pool.remember(place, job.case, job.repeats.data_sets(job.inputs))
        answers, case, built = iter(pool.compile_and_run(place, builds)), None, None
        with contextlib.suppress(StopIteration):  # the worker died
            for offset, (expectation, history) in enumerate(
                zip(expectations, histories, strict=True)
            ):
                if (job := jobs[offset]).case is not case:
                    case, built = job.case, next(answers)
                so_far = Execution(expectation, history=history)
                self._done[start + offset] = _completed(so_far, job.repeats, built, answers)


def _completed(
    execution: Execution, repeats: Repeats, built: Any, answers: Iterator[Any]
) -> Execution | Exception:
    """It takes the answers of its runs. An exception is no verdict, and is raised in its turn."""
    assert execution.expectation
    count = 0 if execution.expectation.undefined else 1 + len(repeats.calls)
    runs = [answer for _, answer in zip(range(count), answers, strict=False)]
    if isinstance(built, Exception):
        return replace(execution, failure=built) if isinstance(built, RequestFailed) else built
    if count and not runs:
        raise StopIteration
    execution = replace(execution, compile_seconds=built.seconds, is_batched=built.is_batched)
    decoy = repeats.count + 2  # it may be no valid input, so its own answer is ignored
    later = [
        LaterRun(number, answer, number > decoy)
        for number, answer in enumerate(runs[1:], 2)
        if answer is not None and number != decoy
    ]
    for answer in (*runs[:1], *(each.outcome for each in later)):
        if isinstance(answer, UsageError | InternalError):
            return answer
    if not runs:
        return execution
    if isinstance(runs[0], RequestFailed):
        return replace(execution, failure=runs[0])
    return replace(execution, run=runs[0][0], run_seconds=runs[0][1], later=tuple(later))


def _run_earlier(pool: Pool, case: Case, place: Place) -> None:
    if case.earlier:
        pool.restart(place)
    for model, inputs in case.earlier:
        with contextlib.suppress(RequestFailed):  # only the state that they leave matters
            pool.compile(replace(case, model=model) if model else case, place)
            pool.run(place, inputs)
