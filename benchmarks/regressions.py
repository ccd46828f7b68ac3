"""How many one-line regressions of TVM the default run catches, beside ONNX's node tests.

A fault is planted in a line that some program of a corpus reaches: with `--scope importer`, of the
importer, the legalisation or TOPI; with `--scope passes`, of the Relax passes and schedule rules
that are written in Python. It counts if a program of that corpus matches without it, and no longer
does with it. Only the items that can reach the line are run, so the count caught is a lower bound.
"""

import argparse
import functools
import importlib.util
import itertools
import os
import pickle
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

import onnx
from counted import run_counted
from mutations import mutations_in
from suite import ROOT, operator_tests

from autoscan import Place, TvmPassTest
from autoscan.backends.protocol import BuildOptions
from autoscan.engine.core import Engine
from autoscan.generate.stream import random_programs, seed_from
from autoscan.generate.trials import AIMED, TrialFactory
from autoscan.ops import all_specs
from autoscan.ops.patterns import pattern_of
from autoscan.places import load_config
from autoscan.places.sampling import Depth
from autoscan.records.checks import Case, Verdict
from autoscan.runners.conformance import node_tests
from autoscan.search.plan import Plan
from autoscan.workers.process import RequestFailed

TVM = Path(importlib.util.find_spec("tvm").origin).parent
X86, OPENCL = Place.parse("x86-fp32-nchw-t1"), Place.parse("opencl-fp32-nchw-t1")


class Scope(NamedTuple):
    paths: tuple[str, ...]
    faults: int
    most_lowered: int  # of the programs that reach a line, to see whether its fault has an effect
    most_compiled: int


SCOPES = {
    "importer": Scope(("relax/frontend/", "relax/transform/legalize_ops/", "topi/"), 60, 80, 12),
    "passes": Scope(
        (
            *("s_tir/dlight/", "topi/gpu/", "relax/backend/"),
            *(f"relax/transform/{start}" for start in ("fold_", "fuse_", "remove_", "optimize_")),
        ),
        faults=30,
        most_lowered=20,
        most_compiled=5,
    ),
}


@dataclass
class Program:
    test: str  # the id of the packaged test that draws such programs, if there is one
    place: Place
    model: bytes
    data_sets: list
    options: BuildOptions = field(default_factory=BuildOptions)
    held_to: tuple = ()  # a node test's own results and tolerance
    lowered: object = None  # a hash of what the intact TVM makes of it

    @property
    def case(self):
        case = Case(onnx.ModelProto.FromString(self.model), self.options)
        return case.held_to(*self.held_to) if self.held_to else case


def lower(model, place, options, scope, is_traced):
    """In a worker: a hash of the model's kernels, or None if it has none, and the lines reached."""
    import tvm
    import tvm_ffi

    from autoscan.backends.tvm import graph, lowering

    reached = set()
    prefixes = tuple(f"{tvm.__path__[0]}/{start}" for start in SCOPES[scope].paths)

    def trace(frame, event, _):
        if frame.f_code.co_filename.startswith(prefixes):
            reached.add(
                (frame.f_code.co_filename.removeprefix(tvm.__path__[0])[1:], frame.f_lineno)
            )
            return trace
        return None

    model = onnx.ModelProto.FromString(model)
    target = tvm.target.Target("opencl" if place == OPENCL else "llvm", host="llvm")
    steps = (*graph.OPERATOR_PASSES, *graph.KERNEL_PASSES)
    sys.settrace(trace if is_traced else None)
    try:
        if scope == "importer":
            early = steps[: steps.index("LegalizeOps") + 1]
            mod = graph.apply_passes(graph.import_model(model), early, target)
        else:
            mod = lowering.lower(model, place, options, target).mod
        return int(tvm_ffi.structural_hash(mod)), reached
    except Exception:
        return None, set()
    finally:
        sys.settrace(None)


def swap_code(file, source):
    """In a worker: gives the file's functions their code in `source`. It saves importing TVM."""
    import gc
    import types

    def within(code):
        yield code
        for constant in code.co_consts:
            yield from within(constant) if isinstance(constant, types.CodeType) else ()

    if getattr(sys, "has_a_planted_fault", False):
        return
    sys.has_a_planted_fault = True
    importlib.import_module("tvm.s_tir.dlight")
    old, new = (within(compile(text, str(file), "exec")) for text in (file.read_bytes(), source))
    changed = {a: b for a, b in zip(old, new, strict=False) if a.co_freevars == b.co_freevars}
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) is types.FunctionType and each.__code__.co_filename == str(file):
            each.__code__ = changed.get(each.__code__, each.__code__)
    gc.freeze()


def lowered_by(engine, program, scope, is_traced=False):
    arguments = program.model, program.place, program.options, scope, is_traced
    try:
        with engine.pool.waiting_at_most(20):
            return engine.pool.request(program.place, "call", lower, *arguments)
    except RequestFailed:
        return None, set()


def drawn(test, place, draw_program, count, passes=()):
    """Random ones, from another seed than the default run's."""
    recipe = TrialFactory(place)

    def sample(draw, seed):
        return recipe.instance(draw_program(draw), seed)

    programs = random_programs(sample, seed_from("corpus", test, place.id), AIMED)
    for chosen in itertools.islice(programs, count):
        trial = recipe.trial(chosen.instance)
        model, options = trial.case.model.SerializeToString(), BuildOptions(passes=tuple(passes))
        yield Program(test, place, model, trial.data_sets[:4], options)


def test_of(operator):
    return operator_tests()[operator].id if operator in operator_tests() else ""


def programs_of_corpus(scope):
    for operator, spec in all_specs().items():
        for position, precision in enumerate(spec.precisions):
            draw = functools.partial(spec.draw_program, precision=precision)
            if scope == "importer":
                count = 2 if position else 8 + 2 * Plan(spec, Depth.FULL).expected_programs
                yield from drawn(test_of(operator), Place("x86", precision), draw, count)
            elif precision is OPENCL.precision:
                yield from drawn(test_of(operator), OPENCL, draw, 3)
    if scope == "passes":
        yield from programs_of_pass_tests()
        return
    for test in node_tests():
        if not test.is_expanded:
            held_to = test.case.stored.outputs, test.case.tolerance
            model = test.case.model.SerializeToString()
            yield Program(test_of(test.operator), X86, model, [test.inputs], held_to=held_to)


def programs_of_pass_tests():
    for file in sorted((ROOT / "pass_tests").glob("test_*.py")):
        for name, test in runpy.run_path(str(file), run_name=file.stem).items():
            is_tvms = isinstance(test, type) and issubclass(test, TvmPassTest) and test.pattern
            if is_tvms and test.passes and all(isinstance(each, str) for each in test.passes):
                is_named = isinstance(test.pattern, str)
                pattern = pattern_of(test.pattern) if is_named else test.pattern

                def draw_program(draw, pattern=pattern, test=test):
                    program = pattern.draw_program(draw, X86.precision)
                    return getattr(test, "made_symbolic", lambda program: program)(program)

                place = X86 if X86.target in test.targets else OPENCL
                item = f"pass_tests/{file.name}::{name}"
                yield from drawn(item, place, draw_program, 10, test.passes)


@functools.cache
def corpus(file, scope):
    """The programs that TVM can lower, by the lines that they reach."""
    if not file.exists():
        by_line = {}
        with Engine(load_config(ROOT / "places.toml")) as engine:
            for program in programs_of_corpus(scope):
                program.lowered, lines = lowered_by(engine, program, scope, is_traced=True)
                for line in lines:
                    by_line.setdefault(line, []).append(program)
        file.write_bytes(pickle.dumps(by_line))
    return pickle.loads(file.read_bytes())


def mutations(file, scope, seed):
    """Each line that is reached and can be changed is as likely as any other."""
    lines, random = sorted(corpus(file, scope)), Random(seed)
    by_file = {name: mutations_in(TVM, name) for name in {name for name, _ in lines}}
    random.shuffle(lines)
    return [random.choice(by_file[name][line]) for name, line in lines if line in by_file[name]]


@functools.cache
def engine(role):
    return Engine(load_config(ROOT / "places.toml"))


def change_in(mutation, programs, scope):
    """The first program that stops matching, and its new verdict."""
    mutant, file, limits = engine("mutant"), TVM / mutation.file, SCOPES[scope]

    def plant(program):  # again after a crash
        mutant.pool.request(program.place, "call", swap_code, file, mutation.applied_to(file))

    def is_changed(program):
        plant(program)
        return lowered_by(mutant, program, scope)[0] != program.lowered

    changed = filter(is_changed, programs[: limits.most_lowered])
    for program in itertools.islice(changed, limits.most_compiled):
        case, place = program.case, program.place
        for inputs in program.data_sets:
            plant(program)
            with mutant.pool.waiting_at_most(60), mutant.repeating(False):
                verdict = mutant.judge(case, place, inputs).verdict
            if verdict in (Verdict.MATCH, Verdict.DISPUTED):
                continue
            if engine("intact").judge(case, place, inputs).verdict is Verdict.MATCH:
                return program, verdict
    return None


class Outcome(NamedTuple):
    program: Program
    verdict: Verdict
    is_caught: bool
    seconds: float


def trial(file, scope, is_gated, mutation):
    """None if the fault changes no result."""
    reaching = list(corpus(file, scope)[mutation.file, mutation.line])
    Random(0).shuffle(reaching)
    try:
        by_node_test = change_in(mutation, [p for p in reaching if p.held_to], scope)
        change = by_node_test or change_in(mutation, [p for p in reaching if not p.held_to], scope)
    finally:
        for place in (X86, OPENCL):
            engine("mutant").pool.restart(place)
    if not change:
        return None
    program, verdict = change
    if is_gated:
        selection = ["op_tests", "pass_tests", "--scan-base=installed", "--scan-changed"]
    else:
        tests = dict.fromkeys(p.test for p in (program, *reaching) if p.test)
        selection = [*tests, *(["op_tests/test_graphs.py"] if not tests else [])]
    # A fault in a pass or a rule must be caught by the job of the target that it breaks.
    targets = program.place.table if scope == "passes" else "not (host or metal or cuda)"
    return Outcome(program, verdict, *run_tests(mutation, [*selection, "-k", targets]))


def run_tests(mutation, selection):
    """Whether they file a failure of a TVM that has the fault, and the CPU seconds until then."""
    with tempfile.TemporaryDirectory() as name:
        mutation.plant(TVM, folder := Path(name))
        config = folder / "places.toml"
        config.write_text("".join(f'[{t}]\npythonpath = "."\n' for t in ("x86", "arm", "opencl")))
        options = [f"--scan-config={config}", f"--scan-out={folder}/out", "--scan-shrink-seconds=0"]
        command = [sys.executable, "-m", "pytest", *selection, *options, "-x"]
        seconds, done = run_counted(
            [*command, "-p", "no:cacheprovider"], cwd=ROOT, capture_output=True, text=True
        )
        if done.returncode not in (0, 1, 5):  # 5: the target has no item of these tests
            raise RuntimeError(done.stdout + done.stderr)
        # The exit status is 1 too if no program reached the changed line.
        return any(folder.glob("out/failures/*")), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scope", choices=SCOPES, default="importer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, help="by default 60 in the importer, 30 in passes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--corpus", type=Path, help="a file that keeps the corpus between runs")
    parser.add_argument(
        "--changed",
        action="store_true",
        help="name no test, and run with --scan-base and --scan-changed; run both suites first",
    )
    arguments = parser.parse_args()
    scope, outcomes, tried = arguments.scope, [], 0
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(arguments.jobs) as executor:
        file = arguments.corpus or Path(scratch, "corpus.pickle")
        candidates = mutations(file, scope, arguments.seed)
        tries = executor.map(functools.partial(trial, file, scope, arguments.changed), candidates)
        for tried, (mutation, outcome) in enumerate(zip(candidates, tries, strict=True), 1):
            if outcome:
                outcomes.append(outcome)
                word, program = "caught  " if outcome.is_caught else "SURVIVED", outcome.program
                where = f"{outcome.verdict} in {program.test.rpartition(':')[2]}, {program.place}"
                line = f"{tried:3} {word} {outcome.seconds:4.0f} s {mutation.describe(TVM)}"
                print(f"{line} ({where})", flush=True)
            if len(outcomes) == (arguments.faults or SCOPES[scope].faults):
                executor.shutdown(cancel_futures=True)
                break
    report(outcomes, tried, arguments.seed, scope)


def report(outcomes, tried, seed, scope):
    silent = sum(each.verdict is Verdict.MISMATCH for each in outcomes)
    seconds = sorted(each.seconds for each in outcomes)
    print(f"Seed {seed}: {len(outcomes)} of {tried} faults change a result; {silent} silently.")
    print(
        f"The default run catches {sum(each.is_caught for each in outcomes)}, in a median of "
        f"{seconds[len(seconds) // 2]:.0f} CPU seconds with its start-up."
    )
    if scope == "importer":
        print(f"ONNX's node tests catch {sum(bool(each.program.held_to) for each in outcomes)}.")


if __name__ == "__main__":
    main()
