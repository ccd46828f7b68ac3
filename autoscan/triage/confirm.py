"""Whether a failure happens again in a new process, and which earlier runs it needs for that."""

from dataclasses import replace

from autoscan.engine.core import Engine
from autoscan.records.checks import Case, Check, Verdict
from autoscan.triage.reduce import Reducer, SafetyStop, Steps, fewest, reduce
from autoscan.triage.signature import fails_alike

_TRIES_OF_A_RACE = 3
_STEPS_FOR_FEWER_RUNS = 24  # each repeats the runs, in a new process


def confirmed(engine: Engine, check: Check, stop: SafetyStop) -> Check | None:
    """The check in a form that fails by itself, as a folder must. None if it is flaky."""
    for _ in range(_TRIES_OF_A_RACE if check.varies else 1):
        if (again := _afresh(engine, check, check.case)).failed:
            return again if again.varies else engine.with_variation(check)
    if check.history and check.verdict is not Verdict.TIMEOUT:
        return _after_earlier_runs(engine, check, stop)
    return None


def is_steady(engine: Engine, check: Check) -> bool:
    """It fails in the same run in the same way each time, as kept state does and no race."""
    tries = (_afresh(engine, check, check.case) for _ in range(2))
    return all((again.message, again.varies) == (check.message, check.varies) for again in tries)


def _afresh(engine: Engine, check: Check, case: Case) -> Check:
    engine.pool.restart(check.place)
    with engine.repeating(True):
        return engine.check(case, check.place, check.inputs)


def _after_earlier_runs(engine: Engine, check: Check, stop: SafetyStop) -> Check | None:
    own = check.case.model
    history = tuple(run._replace(model=None) if run.model is own else run for run in check.history)
    of_its_build = tuple(run for run in history if run.model is None)
    for runs in [of_its_build] * (0 < len(of_its_build) < len(history)) + [history]:
        if fails_alike(again := _afresh(engine, check, replace(check.case, earlier=runs)), check):
            with engine.repeating(True):
                return reduce(engine, again, [_drop_runs], Steps(_STEPS_FOR_FEWER_RUNS, stop))
    return None


def _drop_runs(reducer: Reducer) -> None:
    case, inputs = reducer.best.case, reducer.best.inputs
    fewest(case.earlier, lambda runs: reducer.attempt(replace(case, earlier=tuple(runs)), inputs))
