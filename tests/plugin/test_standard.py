"""The default profile, as a user meets it."""

import json
import re
from pathlib import Path

import pytest

from autoscan.folders import suites_folder

SUITE = """
from autoscan import OperatorTest
""" + "".join(
    f"class Test{op}(OperatorTest): operator = '{op}'\n"
    for op in ("Abs", "Add", "MaxPool", "DepthToSpace", "ConvTranspose", "QuantizeLinear")
)
DEVICE = """
import numpy as np
import onnxruntime
from onnx import numpy_helper

IGNORED = {"MaxPool": "ceil_mode", "DepthToSpace": "mode", "ConvTranspose": "output_padding"}
__version__ = "7.1"

class Prepared:
    def __init__(self, model):
        self.node = node = model.graph.node[0]
        kept = [a for a in node.attribute if a.name != IGNORED.get(node.op_type)]
        del node.attribute[:]
        node.attribute.extend(kept)
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        try:
            self.session = onnxruntime.InferenceSession(model.SerializeToString())
        except Exception as error:
            raise NotImplementedError from error

    def run(self, inputs):
        if self.node.op_type == "QuantizeLinear" and inputs:  # ties go up, not to even
            if self.session.get_inputs()[0].name == "x":
                inputs = [np.nextafter(inputs[0], np.float32(np.inf)), *inputs[1:]]
        try:
            names = (info.name for info in self.session.get_inputs())
            outputs = self.session.run(None, {n: np.asarray(x) for n, x in zip(names, inputs)})
        except Exception as error:
            raise NotImplementedError from error
        if self.node.op_type == "Add":
            outputs[0].reshape(-1)[99_999:] = 0
        return outputs

def prepare(model, device):
    return Prepared(model)
"""


def collected(project, *arguments):
    lines = project.runpytest("--collect-only", "-q", *arguments).outlines
    return re.findall(r"\[(.*)\]$", "\n".join(lines), re.MULTILINE)


def test_the_sample_has_each_target_and_every_precision_layout_and_thread_count(project):
    project.makepyfile(test_ops=SUITE)
    sample, every = (
        [place.split("-") for place in collected(project, "test_ops.py::TestAdd", *more)]
        for more in ([], ["--scan-profile", "dev"])
    )
    assert len(sample) < len(every) / 3
    for axis in (1, 2, 3):
        assert {place[axis] for place in sample} == {place[axis] for place in every}
    for target in ("host", "x86", "arm", "opencl"):
        assert [target, "fp32", "nchw", "t1"] in sample
    assert not any(place[0] == "x86.stock" for place in sample)
    assert len(collected(project, "test_ops.py::TestAdd", "--scan-examples", "2")) == len(every)
    on_arm = [place for place in every if place[0] == "arm"]
    assert len(collected(project, "test_ops.py::TestAdd", "--place", "arm-*")) == len(on_arm)
    unsampled = "-".join(next(place for place in every if place not in sample))
    assert collected(project, f"test_ops.py::TestAdd::test[{unsampled}]") == [unsampled]


@pytest.mark.parametrize(
    ("table", "arguments", "is_in"),
    [
        ("", [], True),
        ("", ["--place", "x86"], True),
        ("", ["--place", "arm"], False),
        ("", ["--scan-profile", "dev"], False),
        ("[x86.stock]\nenabled = false", [], False),
        ("[x86]\nenabled = false", [], False),
    ],
)
def test_the_packaged_suite_takes_stock_tvm_along_with_x86(project, table, arguments, is_in):
    config = project.makefile(".toml", places=table)
    test = f"{suites_folder()}/op_tests/test_resizing.py::TestUpsample"
    places = collected(project, test, f"--scan-config={config}", *arguments)
    assert ("x86.stock-fp32-nchw-t1" in places) is is_in


def test_it_catches_ignored_attributes_wrong_ties_and_faults_in_large_tensors(project):
    project.makepyfile(test_ops=SUITE, careless=DEVICE)
    project.makefile(".toml", places='[nnadapter.mine]\nonnx_backend = "careless"')
    run = project.runpytest("--place", "nnadapter.mine-fp32-nchw-t1", "--scan-shrink-seconds=0")
    run.assert_outcomes(passed=1, failed=5)
    run.stdout.fnmatch_lines(
        [
            "autoscan: 6 items (nnadapter.mine 6): under a minute on 1 core*",
            f"Tested nnadapter.mine 7.1 from {project.path}/careless.py on nnadapter.mine",
        ]
    )
    records = json.loads(Path("autoscan-out/results.json").read_text())["results"]
    (passed,) = (record for record in records if record["status"] == "passed")
    assert passed["subject"] == "Abs" and passed["programs"] <= 10
    assert "Abs: X large" in passed["covered"]
