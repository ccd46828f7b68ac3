"""Pass tests as users write them, on the real backends."""

import json
import shlex

from autoscan.cli import main

HEAD = """
import hypothesis.strategies as st
import numpy as np
from autoscan import *

class Base(FusePassAutoScanTest):
    __test__ = False
    target, names, ops = TargetType.Host, None, None

    def __init__(self):
        super().__init__()
        self.enable_testing_on_place(self.target)

    def sample_program_configs(self, draw):
        shape = draw(st.lists(st.integers(2, 4), min_size=1, max_size=2))
        low = TensorConfig(data=np.float32(-1))
        return ProgramConfig(
            ops=[OpConfig("Relu", ["x"], ["t"]), OpConfig("Clip", ["t", "low"], ["y"])],
            inputs={"x": TensorConfig(shape)}, weights={"low": low}, outputs=["y"],
        )

    def sample_predictor_configs(self):
        return self.get_predictor_configs(), self.ops, None

    def test(self):
        self.run_and_statis(max_examples=2, passes=self.names)
"""

ON_HOST = {
    "Fires": (["FuseReluClip"], ["Clip"]),
    "NativeNames": ({"host": ["FuseReluClip"]}, {"host": ["Clip"]}),
    "AnotherPass": (["ConvBNFusion"], ["Clip"]),
    "OtherOperators": (["FuseReluClip"], ["Relu", "Clip"]),
    "UnknownPass": (["FuseReluClips"], ["Clip"]),
    "UnknownOperator": (["FuseReluClip"], {"host": ["FusedConvv"]}),
}

OWN_PASSES = """
import tvm
from tvm import relax
from tvm.relax.dpl import is_op, rewrite_call, wildcard

def rewriting(name, outer, replacement):
    @relax.transform.function_pass(opt_level=0, name=name)
    def graph_pass(function, mod, context):
        x = wildcard()
        return rewrite_call(outer(x), lambda _, found: replacement(found[x]), function)
    return graph_pass

y = wildcard()
silu = lambda x: is_op("relax.multiply")(x, is_op("relax.sigmoid")(x))
loosely = lambda x: is_op("relax.multiply")(x, is_op("relax.sigmoid")(y))
Right = rewriting("Right", silu, relax.op.nn.silu)
Idle = tvm.transform.module_pass(lambda mod, context: mod, opt_level=0, name="Idle")

class Silu(FusePassAutoScanTest):
    __test__ = False
    op_list = {"x86": ["silu"]}

    def __init__(self):
        self.enable_testing_on_place(TargetType.X86)

    def sample_program_configs(self, draw):
        shape = [draw(st.integers(2, 9))]
        ops = [OpConfig("Sigmoid", ["x"], ["s"]), OpConfig("Mul", ["x", "s"], ["y"])]
        inputs = {"x": TensorConfig(shape), "z": TensorConfig(shape)}
        return ProgramConfig(ops, inputs=inputs, outputs=["y"])

    def test(self):
        self.run_and_statis(max_examples=1)

class TestRight(Silu):
    __test__, passes = True, [Right]

class TestIdle(Silu):
    __test__, passes, op_list = True, [Idle], ["Sigmoid", "Mul"]

class TestChangesTheResult(Silu):
    __test__ = True
    passes = [Idle, rewriting("Wrong", silu, lambda x: relax.op.nn.silu(relax.op.negative(x)))]

class TestFiresWrongly(Silu):
    __test__, passes, near_misses = True, [rewriting("Eager", loosely, relax.op.nn.silu)], 1

    def test(self):
        self.run_and_statis(max_examples=200)  # it stops at the first that shows it

class TestCrashes(Silu):
    __test__, passes = True, [lambda mod: __import__("os")._exit(1)]

class TestBuiltIn(Base):
    __test__, target, names, ops = True, TargetType.X86, ["FuseOps"], ["Relu", "Clip"]

class TestUnknownKernel(TestBuiltIn):
    ops = {"x86": ["fused_rellu"]}
"""


def run(project, source):
    project.makepyfile(test_own=HEAD + source)
    arguments = ("--scan-shrink-seconds=0", "-p", "no:cacheprovider")
    # TVM cannot be unloaded, as a run in this process would do.
    start = project.runpytest_subprocess if "import tvm" in source else project.runpytest_inprocess
    start(*arguments)
    out = project.path / "autoscan-out"
    said = {}
    for record in json.loads((out / "results.json").read_text())["results"]:
        reports = [(out / folder / "report.txt").read_text() for folder in record["failures"]]
        name = record["test"].split("::")[1].removeprefix("Test")
        said[name] = f"{record['status']} {record.get('reason', '')}{''.join(reports)}".strip()
    return said


def test_named_passes_must_fire_and_leave_the_operators(project):
    source = "".join(
        f"\nclass Test{name}(Base):\n    __test__, names, ops = True, {passes}, {ops}\n"
        for name, (passes, ops) in ON_HOST.items()
    )
    said = run(project, source)
    assert said["Fires"] == said["NativeNames"] == "passed"
    assert "ConvBNFusion did not fire" in said["AnotherPass"]
    assert "lacks ['Relu']. It has ['Clip']" in said["OtherOperators"]
    assert "Did you mean 'FuseReluClip'?" in said["UnknownPass"]
    assert "Did you mean 'FusedConv'?" in said["UnknownOperator"]
    folder = said["AnotherPass"].rpartition("autoscan replay ")[2]
    assert main(["replay", str(project.path / folder)]) == 1


def test_each_kind_of_faulty_pass_object_turns_a_test_red(project, capsys):
    said = run(project, OWN_PASSES)
    assert said["Right"] == said["BuiltIn"] == "passed"
    assert "Idle did not fire" in said["Idle"]
    assert "The pass to blame is Wrong:" in said["ChangesTheResult"]
    assert "The pass to blame is Eager:" in said["FiresWrongly"]
    assert said["Crashes"].startswith("failed crash on x86")
    assert "Did you mean 'relu'?" in said["UnknownKernel"]

    command = said["FiresWrongly"].partition("Replay: ")[2].splitlines()[0]
    assert main(["replay", shlex.split(command)[-1]]) == 2
    assert command in capsys.readouterr().err
    again = project.runpytest_subprocess(*shlex.split(command)[1:], "--scan-shrink-seconds=0")
    again.assert_outcomes(failed=1)
    again.stdout.fnmatch_lines(["The pass to blame is Eager:*", "1 program;*"])


def test_collecting_the_suite_does_not_import_tvm(project, request):
    project.makepyfile(
        watch="import sys\ndef pytest_collection_finish():\n    print('tvm:', 'tvm' in sys.modules)"
    )
    suite = request.config.rootpath / "pass_tests"
    result = project.runpytest_subprocess(suite, "--co", "-qq", "-pwatch", "-pno:cacheprovider")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["tvm: False"])
