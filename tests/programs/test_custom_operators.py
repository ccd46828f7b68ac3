import numpy as np
import onnx
import pytest
from support import results_in

from autoscan import OpConfig, ProgramConfig, TensorConfig, UsageError, custom_operator
from autoscan.cli import main
from autoscan.generate.cache import expectation_of
from autoscan.generate.features import features_of, labels
from autoscan.places import Place, PrecisionType
from autoscan.programs import custom
from autoscan.programs.instance import Instance
from autoscan.records.checks import Case

SILU = """
import numpy as np
from autoscan import custom_operator

@custom_operator("my.ops", "Silu")
def silu(x, *, beta=1.0):
    return x / (1 + np.exp(-beta * x))
"""
TEST = """
import hypothesis.strategies as st
from autoscan import *

class TestSilu(AutoScanTest):
    def __init__(self):
        self.enable_testing_on_place(TargetType.NNAdapter)

    def sample_program_configs(self, draw):
        shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
        beta = draw(st.sampled_from([None, 2, 0.5]))
        op = OpConfig("Silu", ["x"], ["y"], {"beta": beta}, domain="my.ops")
        return ProgramConfig([op], inputs={"x": TensorConfig(shape)}, outputs=["y"])
"""
DEVICES = """
[nnadapter.right]
onnx_backend = "planted.silu_backend"
threads = [1]
[nnadapter.off]
onnx_backend = "planted.silu_backend"
threads = [1]
options = {factor = 1.001}
"""
RIGHT, OFF = (f"nnadapter.{name}-fp32-nchw-t1" for name in ("right", "off"))


@pytest.fixture(autouse=True)
def no_operators(monkeypatch):
    monkeypatch.setattr(custom, "_OPERATORS", {})


def instance_of(*ops, shape=(2, 3), precision=PrecisionType.FP32):
    outputs = list(ops[-1].outputs)
    return Instance(ProgramConfig(ops, {}, {"x": TensorConfig(shape)}, outputs), precision, 0)


def own(name, inputs=("x",), outputs=("y",), **attrs):
    return OpConfig(name, inputs, outputs, attrs, domain="my.ops")


def expected_of(instance):
    return expectation_of(Case(instance.model()), instance.data_set(0))


def test_a_kernel_that_is_slightly_off_fails_is_shrunk_and_replays(project, capsys):
    project.makefile(".toml", places=DEVICES)
    project.makepyfile(test_silu=SILU + TEST)
    project.runpytest_inprocess("--scan-examples=8").assert_outcomes(passed=1, failed=1)
    records = results_in(project.path)
    assert records[RIGHT]["status"] == "passed"
    folder = project.path / "autoscan-out" / records[OFF]["failures"][0]
    assert "(float[1] x) => (float[1] y)" in (folder / "report.txt").read_text()
    custom._OPERATORS.clear()  # as in a new process, which has only the folder
    assert main(["replay", str(folder)]) == 1
    assert main(["replay", str(folder), "--place", "nnadapter.right"]) == 0


def test_places_toml_names_the_module_for_commands_and_known_issues(project, capsys):
    model = """
        <ir_version: 10, opset_import: ["" : 21, "my.ops" : 1]>
        g (float[4] x) => (float[4] y) { t = Neg(x) s = my.ops.Silu<beta = 2.0>(t) y = Abs(s) }
    """
    (project.path / "model.onnxtxt").write_text(model)
    project.makepyfile(silu_reference=SILU)
    project.makefile(".toml", places=DEVICES)
    main(["check", "model.onnxtxt", "--place", RIGHT])
    assert "Write one with @custom_operator" in capsys.readouterr().out
    named = 'custom_operators = ["silu_reference"]\n'
    project.makefile(".toml", places=named + DEVICES)
    assert main(["check", "model.onnxtxt", "--place", RIGHT, "--place", OFF]) == 1
    records = results_in(project.path)
    assert (records[RIGHT]["status"], records[OFF]["first_wrong_node"]) == ("passed", "s")
    issue = f"""
        format = 1
        [[issue]]
        id = "silu-off"
        title = "Silu is off"
        backend = "nnadapter.off"
        ops = ["Silu"]
        when = "x.rank == 1 and attr('beta') == 2"
        kind = "mismatch"
        symptoms = ["value"]
        reproducer = '''{model}'''
    """
    project.makefile(
        ".toml", places=f'known_issues = ["known.toml"]\n{named}{DEVICES}', known=issue
    )
    main(["check", "model.onnxtxt", "--place", OFF])
    assert list(results_in(project.path)[OFF]["known"]) == ["silu-off"]
    assert results_in(project.path)[OFF]["known_titles"] == {"silu-off": "Silu is off"}


def test_an_operator_of_onnx_runtime_matches_its_reference(engine):
    @custom_operator("com.microsoft", "QuickGelu")
    def quick_gelu(x, alpha=1.702):
        return x / (1 + np.exp(-alpha * x))

    fused = OpConfig("QuickGelu", ["t"], ["y"], {"alpha": 3}, domain="com.microsoft")
    instance = instance_of(OpConfig("Neg", ["x"], ["t"]), fused)
    check = engine.check(Case(instance.model()), Place("host"), instance.data_set(0))
    assert check.verdict == "match"


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (lambda x: x[9], r"raised IndexError at .*test_custom_operators.py:\d+.*float64\[2, 3\]"),
        (lambda x: (x, x), "returned 2 outputs, and the node has 1"),
        (lambda x: None, "returned 0 outputs"),
        (lambda x: {"y": x}, "returned a dict"),
        (lambda x, w: x, "raised TypeError.*'w'"),
    ],
)
def test_a_faulty_reference_is_a_mistake_of_the_test(reference, said):
    custom_operator("my.ops", "Odd")(reference)
    with pytest.raises(UsageError, match=f"my.ops.Odd {said}.*mistake of the test"):
        expected_of(instance_of(own("Odd")))


@pytest.mark.parametrize(
    ("op", "said"),
    [
        (own("Scales"), "has no reference.*Did you mean 'my.ops.Scale'"),
        (OpConfig("Scale", ["x"], ["y"]), "give OpConfig domain='my.ops'"),
        (own("Scale", factr=2.0), "no attribute 'factr'. Did you mean 'factor'"),
    ],
)
def test_a_misspelt_program_says_what_was_meant(op, said):
    custom_operator("my.ops", "Scale")(lambda x, *, factor=1.0: x * factor)
    with pytest.raises(UsageError, match=said):
        instance_of(op).model()


@pytest.mark.parametrize(
    ("reference", "shape", "declared"),
    [
        (lambda x: x.T, (2, 3), "float16[3,2]"),
        (lambda x: x.argmax(1), (2, 3), "int64[2]"),
        (lambda x: x[x > 0], (2, 3), "float16[?]"),
        (lambda x: x.T, ("n", 3), "float16[3,?]"),
    ],
)
def test_results_are_declared_as_far_as_the_data_does_not_matter(reference, shape, declared):
    custom_operator("my.ops", "Relu", version=3)(reference)  # ONNX has one of that name too
    instance = instance_of(own("Relu"), shape=shape, precision=PrecisionType.FP16)
    model = instance.model()
    onnx.checker.check_model(model, full_check=True)
    output = model.graph.output[0]
    for dim in output.type.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    assert f"=> ({declared} y)" in onnx.printer.to_text(model)
    assert model.opset_import[1].version == 3
    x = instance.data_set(0)["x"]
    np.testing.assert_array_equal(expected_of(instance).outputs[0], reference(x))


def test_operands_and_attributes_of_every_kind_reach_the_reference():
    @custom_operator("my.ops", "Mixed")
    def mixed(x, bias=None, *, axes, mode="sum", **others):
        x *= others["table"][1]
        return getattr(x, mode)(tuple(axes)), x

    op = own("Mixed", outputs=("y", "z"), axes=[0], mode="max", table=np.array([1.0, 2.0]))
    instance = instance_of(op)
    x, (y, z) = instance.data_set(0)["x"], expected_of(instance).outputs
    np.testing.assert_array_equal(y, 2 * x.max(0))
    np.testing.assert_array_equal(z, 2 * x)
    assert {"Mixed: bias left out", "Mixed: mode = max"} <= labels(features_of(instance))


def test_an_edited_reference_is_never_answered_from_the_cache():
    custom_operator("my.ops", "Edited")(lambda x: x)
    instance = instance_of(own("Edited"), shape=(200, 200))
    first = expected_of(instance).outputs[0]
    with pytest.warns(UserWarning, match="had another reference"):
        custom_operator("my.ops", "Edited")(lambda x: -x)
    np.testing.assert_array_equal(expected_of(instance).outputs[0], -first)
