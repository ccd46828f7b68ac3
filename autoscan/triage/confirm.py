"""Whether a failure happens again in a new process, and which earlier runs it needs for that."""

import time
from dataclasses import replace

from autoscan.engine.core import Engine
from autoscan.findings.checks import Case, Check, EarlierRun, Verdict

_TRIES_OF_A_RACE, _TRIES_WITH_FEWER_RUNS = 3, 24
_SECONDS_FOR_FEWER_RUNS = 20.0  # each try repeats the runs, and one of them may be slow


def confirmed(engine: Engine, check: Check, deadline: float) -> Check | None:
    """The check in a form that fails by itself, as a folder must. None if it is flaky."""
    for _ in range(_TRIES_OF_A_RACE if check.varies else 1):
        if (again := _afresh(engine, check, check.case)).failed:
            return again if again.varies else engine.with_variation(check)
    if check.history and check.verdict is not Verdict.TIMEOUT:
        return _after_earlier_runs(engine, check, deadline)
    return None


def is_steady(engine: Engine, check: Check) -> bool:
    """It fails in the same run in the same way each time, as kept state does and no race."""
    tries = (_afresh(engine, check, check.case) for _ in range(2))
    return all((again.message, again.varies) == (check.message, check.varies) for again in tries)


def _afresh(engine: Engine, check: Check, case: Case) -> Check:
    engine.pool.restart(check.place)
    with engine.repeating(True):
        return engine.check(case, check.place, check.inputs)


def _after_earlier_runs(engine: Engine, check: Check, deadline: float) -> Check | None:
    def attempt(runs: tuple[EarlierRun, ...]) -> Check | None:
        again = _afresh(engine, check, replace(check.case, earlier=runs))
        return again if again.failed and again.verdict is check.verdict else None

    deadline = min(deadline, time.monotonic() + _SECONDS_FOR_FEWER_RUNS)
    own = check.case.model
    history = tuple(run._replace(model=None) if run.model is own else run for run in check.history)
    of_its_build = tuple(run for run in history if run.model is None)
    best = attempt(of_its_build) if 0 < len(of_its_build) < len(history) else None
    if (best := best or attempt(history)) is None:
        return None
    size, start = len(best.case.earlier) // 2, 0
    for _ in range(_TRIES_WITH_FEWER_RUNS):
        runs = best.case.earlier
        if start >= len(runs):
            size, start = size // 2, 0
        if not size or len(runs) == 1 or time.monotonic() > deadline:
            break
        fewer = runs[:start] + runs[start + size :]
        if fewer and (smaller := attempt(fewer)):
            best = smaller
        else:
            start += size
    return best
