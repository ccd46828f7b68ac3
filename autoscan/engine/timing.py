"""How long a program takes to compile and to run."""

import statistics
from dataclasses import dataclass

from autoscan.records.checks import Check
from autoscan.workers.pool import Pool
from autoscan.workers.process import RequestFailed

_FEWEST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 3, 25, 0.5


@dataclass(frozen=True)
class Timing:
    compile_seconds: float
    median_run_seconds: float
    emulated: bool


def measure(pool: Pool, check: Check) -> Timing | None:
    """Run it a few more times. None if it gives no result."""
    if check.outputs is None:
        return None
    runs: list[float] = []
    try:
        # Another program may have been loaded since. Then its first run is a warm-up too.
        pool.compile(check.case, check.place)
        while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and sum(runs) < _ENOUGH_SECONDS):
            runs.append(pool.run(check.place, check.inputs)[1])
        emulated = pool.request(check.place, "is_emulated")
    except RequestFailed:
        return None
    return Timing(check.compile_seconds, statistics.median(runs), emulated)


def summarised(timings: list[Timing]) -> dict[str, float | bool]:
    """For results.json: the medians over an item's programs."""
    return {
        "compile_seconds": round(statistics.median(t.compile_seconds for t in timings), 6),
        "median_run_seconds": round(statistics.median(t.median_run_seconds for t in timings), 9),
        "emulated": timings[0].emulated,
    }
