"""Checks every operator on host and x86, with special values too, and fails on any false alarm.

With NaN and rare attributes no backend is correct, so known issues are on. A false alarm is a
failure that none of them explains. Only the checks that match or fail count towards the total.
"""

import argparse
import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from random import Random

from autoscan import Place
from autoscan.engine.core import Engine
from autoscan.findings.checks import GAPS, Check, Verdict
from autoscan.findings.screen import describe
from autoscan.generate.drawing import draw_random
from autoscan.generate.trials import Recipe, Trial
from autoscan.ops.registry import Spec, all_specs, further_specs
from autoscan.places import load_config

# A build on x86 costs as much as a hundred checks, so there each one gets more data.
DATA_SETS = {"host": 30, "x86": 60}
_NEXT_TO_FP32 = 2  # every second program is in fp32, and the others take the types in turn


def trials(engine: Engine, spec: Spec, table: str, seed: int) -> Iterator[tuple[Place, Trial]]:
    places = [Place.parse(f"{table}-{precision}-nchw-t1") for precision in spec.precisions]
    places = [place for place in places if not engine.pool.why_unavailable(place)]
    random = Random(f"{seed} {spec.name} {table}")
    others = itertools.cycle(places[1:] or places)
    for number in itertools.count() if places else ():
        place = next(others) if number % _NEXT_TO_FP32 else places[0]
        precision = place.precision
        if drawn := draw_random(lambda draw, p=precision: spec.draw_program(draw, p), random):
            recipe = Recipe(place, data_sets=DATA_SETS.get(table, 9))
            yield place, recipe.trial(recipe.instance(drawn.value, random.getrandbits(32)))


def is_alarm(check: Check) -> bool:
    """A refusal that no gap lists is lost coverage, and says nothing about the oracle."""
    return check.failed and check.verdict not in GAPS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", type=int, default=100_000)
    parser.add_argument("--tables", nargs="+", default=list(DATA_SETS))
    parser.add_argument("--ops", nargs="+", default=["*"], help="names or globs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    every = {**all_specs(), **further_specs()}
    specs = [s for op, s in every.items() if any(fnmatchcase(op, p) for p in arguments.ops)]
    counts: dict[str, Counter[str]] = {table: Counter() for table in arguments.tables}
    ran: dict[str, set[str]] = {table: set() for table in arguments.tables}
    matched: dict[str, set[str]] = {table: set() for table in arguments.tables}
    total, started = 0, time.monotonic()
    with Engine(load_config()) as engine, engine.repeating(False):
        streams = {
            (table, spec.name): trials(engine, spec, table, arguments.seed)
            for table in arguments.tables
            for spec in specs
            if table == "host" or not spec.domain  # TVM has no other domain
        }
        while total < arguments.checks:
            before = total
            for (table, op), stream in streams.items():
                # Each round gives every table about as many checks.
                programs = max(DATA_SETS.values()) // DATA_SETS.get(table, 9)
                for place, trial in itertools.islice(stream, programs):
                    (checks,) = engine.checks_of_each([trial], place)
                    for check in checks:
                        counts[table]["false alarm" if is_alarm(check) else check.verdict] += 1
                        total += check.verdict is Verdict.MATCH or is_alarm(check)
                        if check.outputs is not None:
                            ran[table].add(op)
                        if check.verdict is Verdict.MATCH:
                            matched[table].add(op)
                        if is_alarm(check):
                            print(describe(check, str(engine.pool.info(place))), "\n", flush=True)
            seen = ", ".join(f"{len(ops)} operators on {table}" for table, ops in matched.items())
            print(
                f"{total:,} checks of {seen} after {time.monotonic() - started:.0f} s", flush=True
            )
            if total == before:
                sys.exit("Nothing was compared.")
    for table, count in counts.items():
        print(f"{table}: {', '.join(f'{n:,} {verdict}' for verdict, n in count.most_common())}")
        print(f"  {len(matched[table])} of {len(specs)} operators matched")
        if unmatched := sorted(ran[table] - matched[table]):
            print(f"  ran, and never matched: {', '.join(unmatched)}")
    alarms = sum(count["false alarm"] for count in counts.values())
    print(f"{total:,} checks, {alarms} false alarms")
    return bool(alarms)


if __name__ == "__main__":
    sys.exit(main())
