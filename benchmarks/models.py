"""How small a fault a model's check sees, and its memory on a large model. See docs/models.md."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from autoscan.engine.core import Engine
from autoscan.places import Place, PrecisionType, load_config
from autoscan.programs.config import as_dtype
from autoscan.programs.dataflow import Dataflow, label_of
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.loading import open_model
from autoscan.programs.retyping import retyped, retyped_inputs
from autoscan.programs.segments import is_layer
from autoscan.records.checks import Case
from autoscan.runners.models.segments import Surveyor
from autoscan.workers.memory import Family

FACTORS = {"fp32": 1.001, "fp16": 1.05}
# 16 weights of 128 MiB, then one of 1 GiB.
WIDTHS = (*(4096, 8192) * 8, 4096, 65536)


def faults(path: Path, precision: str, folder: Path) -> bool:
    """Every layer is wrong at once. Each segment has its own real inputs, so none helps another."""
    model = retyped(open_model(path)[0], as_dtype(PrecisionType(precision)))
    first = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    wishes = InputWishes({first: [1]} if first else {})
    inputs = retyped_inputs(model, generated_inputs(model, wishes, 0))
    flow = Dataflow(model)
    layers = {position for position in flow.order if is_layer(flow.nodes[position])}
    names = " ".join(label_of(flow.nodes[position]) for position in layers)
    (folder / "places.toml").write_text(
        f'[nnadapter.planted]\nonnx_backend = "planted.faulty_node"\nprecisions = ["{precision}"]\n'
        f'options = {{node = "{names}", factor = {FACTORS[precision]}}}\n'
    )
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    place = Place.parse(f"nnadapter.planted-{precision}-nchw-t1")
    with Engine(load_config(folder / "places.toml")) as engine, engine.repeating(False):
        whole = engine.check(Case(model), place, inputs)
        survey = Surveyor(engine, place, flow, whole, None, lambda _: None).run()
    seen = set()
    for position in survey.wrong:
        seen |= flow.sources_of(flow.writes[position], survey.values) & layers
    missed = [label_of(flow.nodes[position]) for position in sorted(layers - seen)]
    print(f"{precision}: {len(seen)} of {len(layers)} wrong layers seen.", *missed)
    return not missed


def write_large(folder: Path) -> None:
    random, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "weights.bin").open("wb") as file:
        for n, shape in enumerate(itertools.pairwise(WIDTHS)):
            weight = onnx.TensorProto(name=f"w{n}", dims=shape, data_type=onnx.TensorProto.FLOAT)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell()}.items():
                weight.external_data.add(key=key, value=str(value))
            for _ in range(shape[0] // 256):
                rows = random.random((256, shape[1]), np.float32) - np.float32(0.5)
                (rows * np.float32(4 / shape[0] ** 0.5)).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"m{n}"]))
            nodes.append(helper.make_node("Tanh", [f"m{n}"], [f"x{n + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [2, WIDTHS[n]])
        for n in (0, len(weights))
    )
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def large(folder: Path) -> bool:
    write_large(folder)
    command = [sys.executable, "-m", "autoscan", "check", "model.onnx", "--place", "host"]
    peak = 0.0
    with subprocess.Popen(command, cwd=folder) as process:
        family = Family(process.pid)
        while process.poll() is None:
            peak = max(peak, family.resident_mb())
            time.sleep(0.2)
    print(f"3 GiB of weights: {peak / 1024:.1f} GiB at most, over all processes.")
    return process.returncode == 0 and peak < 8192


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("large")
    planting = commands.add_parser("faults")
    planting.add_argument("model", type=Path)
    planting.add_argument("precision", choices=FACTORS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.command == "large":
            return not large(Path(folder))
        return not faults(arguments.model, arguments.precision, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
