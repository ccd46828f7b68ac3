import importlib.util
import subprocess
import sys

import onnx
import pytest
from support import case_of, results_in

from autoscan.engine.core import Engine
from autoscan.errors import UsageError
from autoscan.places import Place, load_config
from autoscan.records.checks import Case, Verdict

TABLES = """
[nnadapter.same]
optimizer = "planted.optimizers:unchanged"
[nnadapter.drop]
optimizer = "planted.optimizers:drop_attributes"
[nnadapter.swap]
optimizer = "planted.optimizers:swap_in"
"""
SAME, SWAP = (Place.parse(f"nnadapter.{name}-fp32-nchw-t1") for name in ("same", "swap"))
X = [-1.0, 2.0]
ORIGINAL = "g (float[2] x, float[N] z) => (float[2] y) { y = Gelu(x) }"
ENDS = "g (float[2] x, float[N] z) => (float[2] y)"


@pytest.fixture(scope="module")
def rewriting(tmp_path_factory):
    path = tmp_path_factory.mktemp("optimizers") / "places.toml"
    path.write_text(TABLES)
    with Engine(load_config(path)) as engine:
        yield engine


def swapped(engine, graph, original=ORIGINAL):
    case, inputs = case_of(original, x=X, z=[0.0])
    case.model.doc_string = graph
    return engine.check(case, SWAP, inputs)


@pytest.mark.parametrize(
    ("graph", "verdict", "said"),
    [
        (ENDS + "{ t = Identity(x) y = Gelu(t) }", "match", ""),
        (ENDS + "{ y = Relu(x) }", "mismatch", "y[0] is 0.0"),
        (ENDS + "{ y = Gelu(t) }", "error", "is invalid"),
        (ENDS + "<float[3] t> { t = Identity(x) y = Gelu(t) }", "error", "is invalid"),
        ("g (float[2] x) => (float[2] y) { y = Gelu(x) }", "error", "loses an input: ['z']"),
        ("g (float[2] x) => (float[2] y) { y = Relu(x) }", "mismatch", "y[0] is 0.0"),
        (ENDS.replace("] y", "] w") + "{ w = Gelu(x) }", "error", "other outputs: ['w']"),
        (ENDS.replace("[N]", "[1]") + "{ y = Gelu(x) }", "error", "'float[?]' became 'float[1]'"),
        (ENDS.replace("float[N]", "seq(float[N])") + "{ y = Gelu(x) }", "error", "type of its"),
        (ENDS + "<int64[2] i = {0, 7}> { y = Gather(x, i) }", "error", "cannot run"),
        (ENDS + "{ y = com.microsoft.Gelu(x) }", "match", ""),
        (ENDS + "{ y = com.microsoft.QuickGelu(x) }", "mismatch", "y[0] is"),
        (ENDS + "{ y = my.ops.Fused(x) }", "disputed", "nothing here can run"),
        ("raise", "error", "KeyError: 'the planted cause'"),
    ],
)
def test_what_a_rewritten_model_must_keep(rewriting, graph, verdict, said):
    check = swapped(rewriting, graph)
    assert (check.verdict, said in check.message) == (verdict, True), check.message


def test_an_output_must_have_its_declared_shape(rewriting):
    ends, body = "g (float[2] x, float[N] z) => (float[{}] y)", "{ y = Neg(z) }"
    assert swapped(rewriting, ends.format(1) + body, ends.format("N") + body).verdict == "match"
    check = swapped(rewriting, ends.format(5) + body, ends.format("N") + body)
    assert "'y' is declared as 'float[5]', and is [1]" in check.message


@pytest.mark.parametrize(("op", "verdict"), [("MatMul", "match"), ("Add", "error")])
def test_a_size_may_be_fixed_only_if_the_original_takes_no_other(rewriting, op, verdict):
    text = "g (float[{}] x, float[1] z) => (float[?] y) <float[2, 2] w = {{1, 2, 3, 4}}>"
    body = f"{{ t = {op}(x, w) y = Reshape(t, s) }}"
    text = text.replace("}}>", "}}, int64[1] s = {{-1}}>")
    assert swapped(rewriting, text.format(2) + body, text.format("N") + body).verdict == verdict


def test_a_function_that_returns_no_model_is_the_users_mistake(rewriting):
    with pytest.raises(UsageError, match=r"must return an onnx\.ModelProto, not NoneType"):
        swapped(rewriting, "")


def test_a_runtimes_bug_is_not_blamed_on_the_rewrite(rewriting):
    issues = [i for i in rewriting.known.issues if i.backend == "onnxruntime" and not i.outputs]
    assert len(issues) > 50
    for issue in issues:
        model, inputs = issue.load_reproducer()
        check = rewriting.judge(Case(model), SAME, inputs)
        assert check.verdict in (Verdict.MATCH, Verdict.DISPUTED), issue.id


def test_a_dropped_attribute_gives_a_shrunk_pair_and_op_list_is_checked(project):
    project.makefile(".toml", places=TABLES)
    project.makepyfile(
        test_rewrites="""
        from autoscan import FusePassAutoScanTest, OperatorTest, TargetType

        class TestLeakyRelu(OperatorTest):
            operator = "LeakyRelu"

        class TestFusion(FusePassAutoScanTest):
            pattern, op_list, exact_ops, near_misses = "idle_cast", ["Tanh", "Abs"], True, 0

            def __init__(self):
                self.enable_testing_on_place(TargetType.NNAdapter)
                self.enable_devices_on_nnadapter("same")
        """
    )
    places = ["--place=nnadapter.same-fp32-*", "--place=nnadapter.drop-fp32-*"]
    result = project.runpytest_inprocess(*places, "--scan-examples=10")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*It is rewritten to:*"])
    result.stdout.fnmatch_lines(["*The optimised graph also has*Cast*"])
    (name,) = results_in(project.path)["nnadapter.drop-fp32-nchw-t1"]["failures"]
    folder = project.path / "autoscan-out" / name
    before, after = (onnx.load(folder / f"{each}.onnx").graph for each in ("model", "rewritten"))
    assert [a.name for a in before.node[0].attribute] == ["alpha"]
    assert not after.node[0].attribute
    assert all(dim.dim_value == 1 for dim in before.input[0].type.tensor_type.shape.dim)
    script = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
    assert "Not equal to tolerance" in script.stderr


@pytest.mark.parametrize("name", ["onnxscript", "onnxsim", "onnxslim"])
def test_the_packaged_optimisers_fold_a_constant(engine, name):
    if not importlib.util.find_spec(name):
        pytest.skip("it needs the extra `optimizers`")
    graph = "g (float[2] x) => (float[2] y) <float[2] c = {3, 4}> { t = Neg(c) y = Add(x, t) }"
    case, inputs = case_of(graph, x=X)
    place = Place.parse(f"nnadapter.{name}-fp32-nchw-t1")
    check = engine.check(case, place, inputs)
    assert (check.verdict, check.evidence.onnx_ops) == (Verdict.MATCH, ("Add",))
    assert engine.pool.info(place).name == name
