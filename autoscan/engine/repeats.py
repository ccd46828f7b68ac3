"""Running a build more than once, which shows its races and the state that it keeps.

How often depends on the sizes and the place, never on the clock.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autoscan.engine.execution import Execution
from autoscan.places import Place
from autoscan.records.checks import Case, Check, Verdict
from autoscan.values import Array, Feeds, is_float, tensors_in
from autoscan.workers.pool import Pool, Repeats
from autoscan.workers.process import RequestFailed

_MB = 1 << 20
# At most so many further runs, and so many bytes of model and inputs through them.
_ALONE, _ALONE_ON_THREADS = (6, 64 * _MB), (30, 512 * _MB)
_IN_A_SCAN_ON_THREADS, _REPEATED_DATA_SETS = (3, 16 * _MB), 3
_EMULATED_FEWER_RUNS, _EMULATED_FEWER_BYTES = 3, 64
VARIES, ANOTHER_WRONG = "It varies between runs: ", "another wrong"


def repeats_alone(pool: Pool, case: Case, place: Place, inputs: Feeds) -> Repeats:
    """For a check that stands by itself, such as of a model or of a saved failure."""
    count = _count(pool, case, place, inputs, *(_ALONE_ON_THREADS if place.threads > 1 else _ALONE))
    if not count and pool.is_emulated(place):
        return Repeats()
    return Repeats(count, decoy_for(inputs))


def repeats_in_a_scan(
    pool: Pool, case: Case, place: Place, inputs: Feeds, index: int, total: int
) -> Repeats:
    """For the `index`-th of `total` data sets. Those after the first show state by themselves."""
    if (total > 1 and place.threads == 1) or index >= _REPEATED_DATA_SETS:
        return Repeats()
    count = _count(pool, case, place, inputs, *_IN_A_SCAN_ON_THREADS)
    return Repeats(count, decoy_for(inputs) if count and total == 1 else None)


def _count(pool: Pool, case: Case, place: Place, inputs: Feeds, most: int, budget: int) -> int:
    if pool.is_emulated(place):
        most, budget = most // _EMULATED_FEWER_RUNS, budget // _EMULATED_FEWER_BYTES
    size = case.nbytes + sum(t.nbytes for v in inputs.values() for t in tensors_in(v))
    return min(most, budget // size)


def decoy_for(inputs: Feeds) -> Feeds | None:
    """Other inputs of the same shapes. Integers are often indices, so floats change if they can."""
    arrays = {n: v for n, v in inputs.items() if isinstance(v, np.ndarray) and v.size}
    floats = {name: array for name, array in arrays.items() if is_float(array.dtype)}
    changed = {name: _other(array) for name, array in (floats or arrays).items()}
    return {**inputs, **changed} if changed else None


def _other(array: Array) -> Array:
    rolled = np.roll(array, 1)
    if not is_float(array.dtype):
        return rolled
    with np.errstate(all="ignore"):
        wide = rolled.astype(np.float64)
        return np.asarray(wide / 2 if wide.any() else wide + 1).astype(array.dtype)


def worst_run(execution: Execution, judge: Callable[[Execution], Check]) -> Check:
    """The first run that fails, or else the first."""
    first = _with_inputs_guarded(execution, judge)
    if not first.agrees and first.verdict is not Verdict.FALLBACK:
        return replace(first, history=execution.history) if first.failed else first
    for later in execution.later:
        if isinstance(later.outcome, RequestFailed):
            again = replace(execution, run=None, failure=later.outcome)
        else:
            again = replace(execution, run=later.outcome)
        if (check := _with_inputs_guarded(again, judge)).failed:
            after = ", after a run on other inputs" if later.follows_decoy else ""
            varies = (
                f"{VARIES}the same inputs gave the right result at first, "
                f"and this on run {later.number}{after}."
            )
            return replace(check, varies=varies, history=execution.history)
    return first


def _with_inputs_guarded(execution: Execution, judge: Callable[[Execution], Check]) -> Check:
    check = judge(execution)
    if check.failed or not execution.run or not execution.run.overwritten:
        return check
    message = f"The run overwrote its input {', '.join(execution.run.overwritten)}."
    return replace(check, verdict=Verdict.MISMATCH, symptom="inputs", message=message)
