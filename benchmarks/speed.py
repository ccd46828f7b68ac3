"""The CPU time of what users run, beside a bare loop. docs/performance.md has the method."""

import argparse
import itertools
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from counted import run_counted

from autoscan import Place
from autoscan.backends.protocol import BuildOptions
from autoscan.generate.stream import random_programs
from autoscan.ops import all_specs
from autoscan.places import load_config
from autoscan.programs.instance import Instance
from autoscan.records import load_run
from autoscan.text import aligned
from autoscan.workers.forkserver import backend_class

ROOT = Path(__file__).parents[1].absolute()
AUTOSCAN = (sys.executable, "-m", "autoscan")
TARGETS = {"host": 600, "x86": 100, "arm": 60, "opencl": 40}  # programs of the bare loop
ACCEPTED_TESTS = ("op_tests/test_pooling.py",)


def cpu_seconds(folder, *command, **variables):
    """Of a command and all that it starts, with an empty cache."""
    environment = os.environ | {"AUTOSCAN_CACHE": tempfile.mkdtemp(dir=folder)} | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    seconds, done = run_counted(
        command, cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return seconds, done.stdout


def programs_in(folder):
    counts = Counter()
    for record in load_run(folder / "autoscan-out").records:
        counts[record.table.removesuffix(".stock")] += record.programs
    return counts


def bare_loop(target):
    """Builds drawn programs alone and runs each once, with no reference. It prints their number."""
    place, table = Place(target), load_config().tables[target]
    backend, specs = backend_class(table.backend)(table), list(all_specs().values())
    backend.why_unavailable(place)
    work = []
    for seed in range(TARGETS[target]):
        spec = Random(seed).choice([each for each in specs if place.precision in each.precisions])

        def sample(draw, seed, spec=spec):
            return Instance(spec.draw_program(draw, place.precision), place.precision, seed)

        (chosen,) = itertools.islice(random_programs(sample, seed), 1)
        work.append((chosen.instance.model(), chosen.instance.data_set(0)))
    started, built = sum(os.times()[:4]), 0
    for model, inputs in work:
        if not any(0 in array.shape for array in inputs.values()):  # on which some builds crash
            built += 1
            try:
                backend.compile(model, place, BuildOptions()).run(inputs, 1)
            except Exception:  # a scan counts refusals too
                continue
    print(json.dumps(built / (sum(os.times()[:4]) - started)), flush=True)
    os._exit(0)


def scans(folder, shard):
    for target in TARGETS:
        words = ("scan", "op_tests", "--place", target, "-n0", f"--scan-shard={shard}")
        seconds, _ = cpu_seconds(folder, *AUTOSCAN, *words, "--scan-shrink-seconds=0")
        rate = programs_in(folder)[target] / seconds
        bare = (sys.executable, __file__, "--bare", target)
        _, text = cpu_seconds(folder, *bare, AUTOSCAN_CACHE_MB="0")
        ratio = rate / json.loads(text.splitlines()[-1])
        yield f"scan op_tests --place {target}", seconds, f"{rate:.0f}", f"{ratio:.2f}×"


def campaigns(folder, shard):
    for target, programs in (("host", 1000), ("x86", 400)):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            words = ("fuzz", "--time=3600", f"--max-programs={programs}", "--jobs=1")
            seconds, _ = cpu_seconds(name, *AUTOSCAN, *words, "--place", target)
            rate = programs_in(Path(name))[target] / seconds
        yield f"fuzz --place {target}", seconds, f"{rate:.0f}", ""


def model(folder, shard):
    cpu_seconds(folder, sys.executable, str(ROOT / "scripts/make_resnet50.py"), "resnet50.onnx")
    seconds, _ = cpu_seconds(folder, *AUTOSCAN, "check", "resnet50.onnx", "--place", "host")
    yield "check resnet50.onnx --place host", seconds, "", ""


def accept(folder, shard):
    words = ("scan", *ACCEPTED_TESTS, "--place", "nnadapter.tract", "--scan-keep-duplicates")
    scanning, _ = cpu_seconds(folder, *AUTOSCAN, *words)
    seconds, _ = cpu_seconds(folder, *AUTOSCAN, "accept", "autoscan-out")
    yield "accept, after a scan of tract", seconds, "", f"{seconds / scanning:.2f}× that scan"


PARTS = {part.__name__: part for part in (scans, campaigns, model, accept)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], help="by default, all")
    parser.add_argument("--shard", default="1/1", help="scan only this part of the items")
    parser.add_argument("--bare", choices=TARGETS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.bare:
        bare_loop(arguments.bare)
    rows = [["Command", "CPU seconds", "Programs per CPU second", "Ratio"]]
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts or PARTS:
            for command, seconds, *rest in PARTS[name](Path(folder), arguments.shard):
                rows.append([command, f"{seconds:.0f}", *rest])
                print(*rows[-1], sep="  ", file=sys.stderr, flush=True)
    print("\n".join(aligned(rows)))


if __name__ == "__main__":
    main()
