"""Runs 10,000 checks on correct backends, in fp32 and fp16, and fails on any false alarm.

The programs are those that tests/ plants faults on. Known issues are off.
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from planted.programs import PROGRAMS

from autoscan import Place
from autoscan.engine.core import Engine
from autoscan.generate.trials import Recipe
from autoscan.places import load_config

PLACES = [
    Place.parse(f"{target}-{precision}-nchw-t1")
    for target in ("host", "x86", "arm")
    for precision in ("fp32", "fp16")
] + [Place.parse("opencl-fp32-nchw-t1")]
CHECKS = 10_000


def main() -> int:
    data_sets = -(-CHECKS // (len(PLACES) * len(PROGRAMS)))
    total: Counter[str] = Counter()
    with Engine(load_config(), use_known=False) as engine:
        for seed, place in enumerate(PLACES):
            # With NaN and infinities the backends are not correct: see docs/findings.md.
            recipe = Recipe(place, special_values=False, data_sets=data_sets)
            verdicts: Counter[str] = Counter()
            worst = 0.0
            for name, program in PROGRAMS.items():
                trial = recipe.trial(recipe.instance(program, seed))
                for inputs in trial.data_sets:
                    check = engine.check(trial.case, place, inputs)
                    verdicts["failed" if check.failed else str(check.verdict)] += 1
                    worst = max(worst, check.comparison.worst_share if check.comparison else 0)
                    if check.failed:
                        print(f"  {name}: {check.verdict}: {check.message}")
            print(f"{place}: {dict(verdicts)}; worst error {worst:.2f} of its bound", flush=True)
            total += verdicts
    print(f"{total.total():,} checks, {total['failed']} false alarms, {total['disputed']} disputed")
    return bool(total["failed"])


if __name__ == "__main__":
    sys.exit(main())
