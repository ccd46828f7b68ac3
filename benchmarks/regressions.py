"""How many one-line regressions of TVM the default run catches, beside ONNX's node tests.

A fault is planted in a line of the importer, the legalisation or TOPI that some program of a corpus
reaches. It counts if a program of that corpus matches without it, and no longer does with it.
"""

import argparse
import functools
import importlib.util
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

import onnx
from mutations import mutations_in
from suite import ROOT, operator_tests

from autoscan import Place
from autoscan.engine.core import Engine
from autoscan.findings.checks import Case, Verdict
from autoscan.generate.novelty import random_programs, seed_from
from autoscan.generate.trials import AIMED, Recipe
from autoscan.ops import all_specs
from autoscan.places import load_config
from autoscan.places.sampling import Depth
from autoscan.runners.conformance import node_tests
from autoscan.search.plan import Plan
from autoscan.workers.process import RequestFailed

TVM = Path(importlib.util.find_spec("tvm").origin).parent
SCOPE = ("relax/frontend/", "relax/transform/legalize_ops/", "topi/")
X86 = Place.parse("x86-fp32-nchw-t1")
MOST_LOWERED, MOST_COMPILED = 80, 12


@dataclass
class Program:
    operator: str
    place: Place
    model: bytes
    data_sets: list
    held_to: tuple = ()  # a node test's own results and tolerance
    lowered: object = None  # a hash of what the intact TVM makes of it

    @property
    def case(self):
        case = Case(onnx.ModelProto.FromString(self.model))
        return case.held_to(*self.held_to) if self.held_to else case


def lower(model, traced):
    """In a worker: a hash of the model's kernels, or None if it has none, and the lines reached."""
    import tvm
    import tvm_ffi

    from autoscan.backends.tvm import graph

    reached, prefixes = set(), tuple(f"{tvm.__path__[0]}/{folder}" for folder in traced)

    def trace(frame, event, _):
        if frame.f_code.co_filename.startswith(prefixes):
            reached.add(
                (frame.f_code.co_filename.removeprefix(tvm.__path__[0])[1:], frame.f_lineno)
            )
            return trace
        return None

    steps = (*graph.OPERATOR_PASSES, *graph.KERNEL_PASSES)
    sys.settrace(trace if traced else None)
    try:
        mod = graph.import_model(onnx.ModelProto.FromString(model))
        mod = graph.apply_passes(
            mod, steps[: steps.index("LegalizeOps") + 1], tvm.target.Target("llvm")
        )
        return int(tvm_ffi.structural_hash(mod)), reached
    except Exception:
        return None, set()
    finally:
        sys.settrace(None)


def lowered_by(engine, program, traced=()):
    try:
        with engine.pool.waiting_at_most(10):
            return engine.pool.request(X86, "call", lower, program.model, traced)
    except RequestFailed:
        return None, set()


def programs_of_corpus():
    """Random ones, from other seeds than the default run's, and ONNX's node tests."""
    for operator, spec in all_specs().items():
        for position, precision in enumerate(spec.precisions):
            recipe = Recipe(Place("x86", precision))

            def sample(draw, seed, spec=spec, recipe=recipe):
                return recipe.instance(spec.draw_program(draw, recipe.place.precision), seed)

            count = 2 if position else 8 + 2 * Plan(spec, Depth.FULL).expected_programs
            drawn = random_programs(sample, seed_from("corpus", operator, position), AIMED)
            for chosen in itertools.islice(drawn, count):
                trial = recipe.trial(chosen.instance)
                model = trial.case.model.SerializeToString()
                yield Program(operator, recipe.place, model, trial.data_sets)
    for test in node_tests():
        if not test.is_expanded:
            held_to = test.case.stored.outputs, test.case.tolerance
            model = test.case.model.SerializeToString()
            yield Program(test.operator, X86, model, [test.inputs], held_to)


@functools.cache
def corpus(file):
    """The programs that TVM can lower, by the lines that they reach."""
    if not file.exists():
        by_line = {}
        with Engine(load_config(ROOT / "places.toml")) as engine:
            for program in programs_of_corpus():
                program.lowered, lines = lowered_by(engine, program, SCOPE)
                for line in lines:
                    by_line.setdefault(line, []).append(program)
        file.write_bytes(pickle.dumps(by_line))
    return pickle.loads(file.read_bytes())


def mutations(file, seed):
    """Each line that is reached and can be changed is as likely as any other."""
    lines, random = sorted(corpus(file)), Random(seed)
    by_file = {name: mutations_in(TVM, name) for name in {name for name, _ in lines}}
    random.shuffle(lines)
    return [random.choice(by_file[name][line]) for name, line in lines if line in by_file[name]]


@functools.cache
def intact():
    return Engine(load_config(ROOT / "places.toml"))


def change_in(mutant, programs):
    """The first program that stops matching, and its new verdict."""
    changed = (p for p in programs[:MOST_LOWERED] if lowered_by(mutant, p)[0] != p.lowered)
    for program in itertools.islice(changed, MOST_COMPILED):
        case = program.case
        for inputs in program.data_sets:
            with mutant.pool.waiting_at_most(20), mutant.repeating(False):
                verdict = mutant.judge(case, program.place, inputs).verdict
            is_changed = verdict not in (Verdict.MATCH, Verdict.DISPUTED)
            if is_changed and intact().judge(case, program.place, inputs).verdict is Verdict.MATCH:
                return program, verdict
    return None


def cpu_seconds():
    return sum(os.times()[:4])


def trial(file, mutation):
    """None if the fault changes no result."""
    reaching = list(corpus(file)[mutation.file, mutation.line])
    Random(0).shuffle(reaching)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mutation.plant(TVM, folder)
        config = folder / "places.toml"
        config.write_text("".join(f'[{t}]\npythonpath = "."\n' for t in ("x86", "arm", "opencl")))
        with Engine(load_config(config)) as mutant:
            if mutant.pool.why_unavailable(X86):
                return None
            started = time.perf_counter()
            by_node_test = change_in(mutant, [p for p in reaching if p.held_to])
            node_seconds = time.perf_counter() - started
            if not (
                change := by_node_test or change_in(mutant, [p for p in reaching if not p.held_to])
            ):
                return None
        # The default run's items for the operators that reach the line. The others cannot fail.
        operators = dict.fromkeys([change[0].operator, *(p.operator for p in reaching)])
        ids = [operator_tests()[op].id for op in operators if op in operator_tests()]
        command = [sys.executable, "-m", "pytest", *ids, "-x", "-k", "not (host or metal or cuda)"]
        options = [f"--scan-config={config}", f"--scan-out={folder}/out", "--scan-shrink-seconds=0"]
        started = cpu_seconds()
        done = subprocess.run(
            [*command, *options, "-p", "no:cacheprovider"], cwd=ROOT, capture_output=True, text=True
        )
        if done.returncode not in (0, 1):
            raise RuntimeError(done.stdout + done.stderr)
    return change, done.returncode == 1, cpu_seconds() - started, bool(by_node_test), node_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--corpus", type=Path, help="a file that keeps the corpus between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(AUTOSCAN_CACHE=scratch, OPENBLAS_NUM_THREADS="1")
        file = arguments.corpus or Path(scratch, "corpus.pickle")
        candidates, rows, tried = mutations(file, arguments.seed), [], 0
        with ProcessPoolExecutor(arguments.jobs) as executor:
            outcomes = executor.map(functools.partial(trial, file), candidates)
            for tried, (mutation, outcome) in enumerate(zip(candidates, outcomes, strict=True), 1):
                if outcome:
                    (program, verdict), *row = outcome
                    rows.append([verdict is Verdict.MISMATCH, *row])
                    word = "caught  " if row[0] else "SURVIVED"
                    where = f"{verdict} in {program.operator}, {program.place.precision}"
                    print(f"{tried:3} {word} {mutation.describe(TVM)} ({where})", flush=True)
                if len(rows) == arguments.faults:
                    executor.shutdown(cancel_futures=True)
                    break
    wrong, caught, seconds, by_node_tests, node_seconds = map(sum, zip(*rows, strict=True))
    print(
        f"Seed {arguments.seed}: {len(rows)} of {tried} faults change a result; {wrong} silently."
    )
    print(f"The default run catches {caught}, in {seconds:.0f} CPU seconds with its start-ups.")
    print(f"ONNX's node tests catch {by_node_tests}, in {node_seconds:.0f} seconds without theirs.")


if __name__ == "__main__":
    main()
