"""What autoscan is measured against. Each prints its counts, and its CPU time after start-up.

python baselines.py plain|tuned|bare TARGET TESTS SAMPLE
python baselines.py hypothesis host PROGRAMS
"""

import itertools
import json
import sys
from collections.abc import Iterator
from random import Random
from typing import Any
from unittest import mock

import hypothesis
import numpy as np
import onnx
import psutil
from onnx.reference import ReferenceEvaluator
from programs import PER_TEST, draw_parts, draw_program

from autoscan import Place, PrecisionType
from autoscan.backends.ort_session import open_session
from autoscan.backends.protocol import Backend, BuildOptions
from autoscan.generate.novelty import random_programs, seed_from
from autoscan.places import load_config
from autoscan.programs.instance import Instance
from autoscan.workers.forkserver import backend_class

DATA_SETS, THREADS = 3, (1, 4)


def cpu_seconds() -> float:
    """Of this process and its children, living or not."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def scanned_programs(tests: int) -> Iterator[Instance]:
    """The very programs that so many static tests of scanned.py run."""
    for number in range(tests):
        stream = random_programs(
            lambda draw, seed: Instance(draw_program(draw), PrecisionType.FP32, seed),
            seed_from(0, f"scanned.Test{number}", "fp32"),
        )
        yield from (chosen.instance for chosen in itertools.islice(stream, PER_TEST))


def plain_loop(backend: Backend, place: Place, model: onnx.ModelProto, data: list[Any]) -> None:
    for inputs, threads in itertools.product(data, THREADS):
        (got,) = backend.compile(model, place, BuildOptions()).run(inputs, threads).outputs
        expected: Any = ReferenceEvaluator(model).run(None, inputs)
        np.allclose(np.asarray(got), expected[0], rtol=1e-3, atol=1e-3)


def bare_loop(backend: Backend, place: Place, model: onnx.ModelProto, data: list[Any]) -> None:
    program = backend.compile(model, place, BuildOptions())
    for inputs, threads in itertools.product(data, THREADS):
        program.run(inputs, threads)


def forgo_our_savings() -> None:
    """TVM and pocl then build as they do for a user who calls them with the same passes."""
    savings: dict[str, Any] = {
        "shortcuts.arguments_are_proven": False,
        "shortcuts.reuse_folding_kernels": None,
        "opencl.pocl.find_header": None,
    }
    for name, result in savings.items():
        mock.patch(f"autoscan.backends.tvm.{name}", return_value=result).start()


def on_backend(loop: Any, target: str, tests: int, sample: int) -> dict[str, float]:
    place = Place.parse(f"{target}-fp32-nchw-t1")
    table = load_config().tables[target]
    backend = backend_class(table.backend)(table)
    if reason := backend.why_unavailable(place):
        raise SystemExit(reason)
    programs = Random(0).sample(list(scanned_programs(tests)), min(sample, tests * PER_TEST))
    work = [(i.model(), [i.data_set(n) for n in range(DATA_SETS)]) for i in programs]
    bare_loop(backend, place, *work[0])
    started = cpu_seconds()
    for model, data in work:
        loop(backend, place, model, data)
    checks = len(work) * DATA_SETS * len(THREADS)
    return {"cpu": cpu_seconds() - started, "programs": len(work), "checks": checks}


def hypothesis_loop(count: int) -> dict[str, float]:
    seen, checks = set(), 0

    @hypothesis.seed(0)
    @hypothesis.settings(max_examples=count, database=None, deadline=None)
    @hypothesis.given(hypothesis.strategies.data())
    def test(data: Any) -> None:
        nonlocal checks
        kind, shapes, attrs = draw_parts(data.draw)
        rng = np.random.default_rng(checks)
        inputs = {f"x{n}": rng.standard_normal(s, np.float32) for n, s in enumerate(shapes)}
        infos = [onnx.helper.make_tensor_value_info(n, 1, x.shape) for n, x in inputs.items()]
        node = onnx.helper.make_node(kind, list(inputs), ["y"], **attrs)
        graph = onnx.helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name="y")])
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8
        )
        seen.add(content := model.SerializeToString())
        (got,) = open_session(content, 1).run(None, inputs)
        expected: Any = ReferenceEvaluator(model).run(None, inputs)
        np.allclose(got, expected[0], rtol=1e-3, atol=1e-3)
        checks += 1

    started = cpu_seconds()
    test()
    return {"cpu": cpu_seconds() - started, "programs": len(seen), "checks": checks}


if __name__ == "__main__":
    np.seterr(all="ignore")  # onnx.reference overflows in branches that it does not take
    side, target_name, *counts = sys.argv[1:]
    if side == "hypothesis":
        print(json.dumps(hypothesis_loop(int(counts[0]))))
    else:
        if side == "plain":
            forgo_our_savings()
        chosen_loop = bare_loop if side == "bare" else plain_loop
        print(json.dumps(on_backend(chosen_loop, target_name, *map(int, counts))))
