"""The share of random graphs that are valid and get a verdict other than `disputed`."""

import argparse
import sys
from collections import Counter
from random import Random

from autoscan import Place, UsageError, random_graphs
from autoscan.engine.core import Engine
from autoscan.generate.drawing import draw_random
from autoscan.generate.trials import TrialFactory
from autoscan.places import load_config

WANTED_SHARE = 0.95
# A graph goes by the first of these that one of its checks gave.
WORST_FIRST = ("disputed", "crash", "timeout", "error", "mismatch", "known", "unsupported")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", type=Place.parse, default="host-fp32-nchw-t1")
    parser.add_argument("--graphs", type=int, default=1000)
    arguments = parser.parse_args()
    recipe, random = TrialFactory(arguments.place), Random(0)
    graphs = random_graphs(precision=arguments.place.precision)
    counts: Counter[str] = Counter()
    nodes = 0
    with Engine(load_config()) as engine:
        for seed in range(arguments.graphs):
            try:
                drawn = draw_random(lambda draw: draw(graphs), random)
                trial = recipe.trial(recipe.instance(drawn.value, seed)) if drawn else None
            except UsageError as error:
                print(error)
                trial = None
            if trial is None:
                counts["invalid"] += 1
                continue
            nodes += len(trial.case.model.graph.node)
            checks = list(engine.checks(trial.case, arguments.place, trial.data_sets))
            verdicts = [str(check.verdict) for check in checks]
            counts[next((each for each in WORST_FIRST if each in verdicts), verdicts[0])] += 1
            if checks[-1].failed:
                print(f"graph {seed}: {checks[-1].verdict}: {checks[-1].message[:200]}")
    share = 1 - (counts["invalid"] + counts["disputed"]) / arguments.graphs
    print(f"{dict(counts.most_common())}; {nodes / arguments.graphs:.1f} nodes on average")
    print(f"{share:.1%} of {arguments.graphs:,} graphs are valid and not disputed")
    return share < WANTED_SHARE


if __name__ == "__main__":
    sys.exit(main())
