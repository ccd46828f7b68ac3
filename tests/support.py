"""What the tests of the engine, the plugin and the commands share."""

import json
from pathlib import Path

import onnx

from autoscan.programs.loading import inputs_for
from autoscan.records.checks import Case

CASES = Path(__file__).with_name("data") / "cases"

RELU_TEST = """
import hypothesis.strategies as st
from autoscan import *

class TestRelu(AutoScanTest):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        {declare}

    def sample_program_configs(self, draw):
        shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
        op = {op}
        return ProgramConfig(ops=[op], inputs={{"x": TensorConfig(shape=shape)}}, outputs=["y"])
{more}
"""


def relu_test(
    declare="self.enable_testing_on_place(TargetType.NNAdapter)",
    op='OpConfig("Relu", ["x"], ["y"])',
    more="",
):
    return RELU_TEST.format(declare=declare, op=op, more=more)


def device(name, fault="none", extra="", **options):
    """A table of places.toml for the backend in planted/."""
    pairs = ", ".join(f"{key} = {json.dumps(v)}" for key, v in {"fault": fault, **options}.items())
    return (
        f'[nnadapter.{name}]\nonnx_backend = "planted.faulty_backend"\n'
        f'precisions = ["fp32", "fp16"]\noptions = {{{pairs}}}\n{extra}\n'
    )


def case_of(graph, opset=21, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')
    return Case(model), inputs_for(model, inputs)


def results_in(folder):
    document = json.loads((folder / "autoscan-out" / "results.json").read_text())
    assert document["format"] == 1
    return {record["place"]: record for record in document["results"]}


def recorded_case(name, **inputs):
    """A model that autoscan once judged wrongly."""
    model = onnx.parser.parse_model((CASES.with_name("verdicts") / f"{name}.onnxtxt").read_text())
    return Case(model), inputs_for(model, inputs)
