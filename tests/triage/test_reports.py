"""What triage makes of real bugs of the backends, and of planted ones."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from report_support import record
from support import CASES, case_of, device

from autoscan import Place
from autoscan.programs.loading import inputs_for, load_arrays, load_model
from autoscan.records.checks import Case
from autoscan.records.failure_text import show
from autoscan.report import terminal
from autoscan.triage.artifacts import file_failure
from autoscan.triage.assertion import assertion_for
from autoscan.triage.literals import assignment, model_source
from autoscan.triage.pipeline import Budget, triage

HOST, X86 = Place.parse("host-fp32-nchw-t1"), Place.parse("x86-fp32-nchw-t1")
BAD = Place.parse("nnadapter.bad-fp32-nchw-t1")
RELU = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
NAMES = {"np": np, "onnx": onnx, "inf": np.inf, "nan": np.nan}


def filed(engine, case, inputs, place, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "use_known", False)
        check = engine.check(case, place, inputs)
        return file_failure(engine, triage(engine, check, Budget()), out)


def real_case(name):
    model = load_model(CASES / f"{name}.onnxtxt")
    return Case(model), inputs_for(model, load_arrays(CASES / f"{name}.npz"))


def run_alone(failure, tmp_path, edit=lambda text: text):
    """In an empty folder, with autoscan not importable."""
    script = (failure.folder / "repro.py").read_text()
    assert len(script.splitlines()) <= 40
    shutil.rmtree(empty := tmp_path / "empty", ignore_errors=True)
    empty.mkdir()
    (empty / "repro.py").write_text(f'import sys\nsys.modules["autoscan"] = None\n{edit(script)}')
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "repro.py"]
    return subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True)


def test_an_optimisers_bug_names_it_and_passes_without_it(engine, tmp_path):
    place = replace(HOST, threads=4)
    failure = filed(engine, *real_case("layernorm_fusion_keepdims0"), place, tmp_path)
    facts = failure.facts
    assert facts.culprit.name == "LayerNormFusionL1 and SimplifiedLayerNormFusion"
    assert (facts.needs, facts.not_needed) == (["graph optimisations"], ["several threads"])
    assert (facts.severity, facts.fails) == ("wrong", "in a default session")
    done = run_alone(failure, tmp_path)
    assert done.returncode == 1 and "Not equal to tolerance" in done.stderr
    cure = 'disabled_optimizers=["LayerNormFusionL1", "SimplifiedLayerNormFusion"], providers='
    assert run_alone(failure, tmp_path, lambda t: t.replace("providers=", cure)).returncode == 0


def test_an_exception_of_the_importer_needs_nothing_else(engine, tmp_path):
    case, inputs = case_of("g (float[2, 2] x) => (int32[2, 2] y) { y = EyeLike<dtype = 6>(x) }")
    failure = filed(engine, case, inputs, Place.parse("x86-fp32-nhwc-t4"), tmp_path)
    assert "It fails in the importer, on any target. It does not need the layout" in failure.text
    assert failure.facts.severity == "refusal"
    assert failure.facts.culprit.name.startswith("tvm/relax/frontend/onnx/onnx_frontend.py:")
    done = run_alone(failure, tmp_path)
    assert done.returncode == 1 and "dtype mismatch" in done.stderr
    issue = (failure.folder / "issue.md").read_text()
    assert issue.startswith("# EyeLike fails: ValueError: dtype mismatch")
    assert (failure.folder / "repro.py").read_text() in issue
    assert "onnx__EyeLike.html#eyelike-9" in issue
    assert "ONNX Runtime without optimisations gives the expected result" in issue
    assert not [path for path in (sys.prefix, str(tmp_path), "autoscan/") if path in issue]


def test_a_wrong_result_of_tvm_names_its_kernel(engine, tmp_path):
    failure = filed(engine, *real_case("relu_nan"), X86, tmp_path)
    assert failure.facts.fails == "with tvm.compile on the CPU"
    assert (failure.facts.culprit.kind, failure.facts.culprit.name) == ("kernel", "relu")
    assert failure.facts.severity == "special"
    assert "def relu(" in (failure.folder / "kernels.txt").read_text()


def test_a_failure_that_needs_our_schedule_says_so(engine, tmp_path):
    (issue,) = (each for each in engine.known.issues if each.id == "tvm-vector-bool-intermediate")
    model, inputs = issue.load_reproducer()
    failure = filed(engine, Case(model), inputs, X86, tmp_path)
    assert "autoscan's schedule" in failure.facts.needs
    assert "schedule_cpu(mod" in (failure.folder / "repro.py").read_text()


@pytest.mark.parametrize(("fault", "severity"), [("last", "wrong"), ("abort", "crash")])
def test_a_script_exits_with_1_until_the_bug_is_fixed(engine_with, tmp_path, fault, severity):
    failure = filed(engine_with(device("bad", fault)), *case_of(RELU), BAD, tmp_path)
    assert failure.facts.severity == severity
    assert run_alone(failure, tmp_path).returncode == 1
    assert not run_alone(failure, tmp_path, lambda t: t.replace(repr(fault), "'none'")).returncode


@pytest.mark.parametrize("fault", ["off", "nan", "shape", "dtype"])
@pytest.mark.parametrize("size", [3, 500])
def test_an_assertion_holds_of_the_right_result_alone(engine_with, fault, size):
    case, inputs = case_of(RELU.replace("3", str(size)), x=list(range(size)))
    check = engine_with(device("bad", fault)).check(case, BAD, inputs)
    exec(assertion_for(check), NAMES | {"outputs": check.expectation.outputs})
    with pytest.raises(AssertionError):
        exec(assertion_for(check), NAMES | {"outputs": check.outputs})


def sparse(dtype):
    array = np.zeros((40, 50), dtype)
    array[31, 7] = np.nan
    return array


@pytest.mark.parametrize(
    "array",
    [
        np.array([0.1, -0.0, np.nan, -np.inf, 1e-45, 3e38, 100], "float32"),
        np.array(1 / 3),
        np.array([[0.1, 3e38]], "bfloat16"),
        np.array([-8, 7], "int4"),
        np.array([2**64 - 1], "uint64"),
        np.array([True, False]),
        np.array(["a b " * 40, "\"'\n", "1.0"], object),
        np.zeros((2, 0), "int8"),
        np.full((300, 2), -0.0, "float16"),
        np.linspace(-1, 1, 100, dtype="float32"),
        sparse("float32"),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_an_inline_input_is_the_very_same(array):
    exec(assignment("x", array), names := dict(NAMES))
    x = names["x"]
    assert (x.dtype, x.shape) == (array.dtype, array.shape)
    assert x.tolist() == array.tolist() if x.dtype == object else x.tobytes() == array.tobytes()


def test_a_models_own_text_cannot_end_its_string():
    model = case_of(RELU)[0].model
    model.graph.node[0].name = "''');raise SystemExit #"
    parsed = eval(model_source(model), NAMES | {"base64": __import__("base64")})
    assert parsed.graph.node == model.graph.node


def test_the_elements_that_matter_are_shown():
    assert show(sparse("float32")) == "2,000 times 0, but [31, 7] = nan"
    assert show(sparse("float32") + np.arange(50)).endswith("with [31, 7] = nan")


def test_failures_are_listed_by_cause_and_the_worst_first(engine_with, tmp_path):
    faults = {"loud": "exception", "dead": "abort", "bad": "last"}
    engine, records = engine_with("".join(device(*each) for each in faults.items())), []
    for name, x in [("loud", 1), ("bad", 1), ("dead", 1), ("bad", 2), ("loud", 2)]:
        place = replace(BAD, variant=name)
        failure = filed(engine, *case_of(RELU, x=x), place, tmp_path)
        records.append(record("Relu", "failed", place.id, failures=[failure.relative_path]))
    _, heading, *rows, _ = terminal.failures(records, tmp_path)
    assert heading == "Failures by cause (3):"
    assert [row.split()[0] for row in rows] == ["wrong", "crash", "refusal"]
    assert "and 1 more" in rows[0] and rows[0].endswith("Relu gives wrong values")


@pytest.mark.skipif(not find_spec("iree"), reason="the iree extra is absent")
def test_a_diagnostic_of_iree_gets_a_short_script_that_passes_on_another_model(engine, tmp_path):
    case, inputs = case_of("g (float[2,2,2,2] x) => (float[2,2] y) { y = Det(x) }")
    failure = filed(engine, case, inputs, Place.parse("nnadapter.iree-fp32-nchw-t1"), tmp_path)
    assert "CompileError" in run_alone(failure, tmp_path).stderr

    def other(script):
        return script.replace("Det (x)", "Abs (x)").replace("[2,2] y", "[2,2,2,2] y")

    assert run_alone(failure, tmp_path, other).returncode == 0
