"""A known issue excuses only errors like its own."""

import numpy as np
import pytest
from support import case_of, device

from autoscan import Place, UsageError
from autoscan.backends.protocol import Run
from autoscan.engine.execution import Execution
from autoscan.known.rules import load_known_issues

RESIZE = """g (float[1,1,5,5] x) => (float[1,1,7,7] y) <float[4] s = {1, 1, 1.5, 1.5}>
{ y = Resize<mode = "linear">(x, , s) }"""
RELU = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
DEQUANTISED = """g (float[4,8] a) => (float[4,2] y)
<int8[8,2] q = {9, -7, 100, 3, -50, 2, 8, 77, -1, 4, 90, -90, 5, 6, 7, 8}, float s = {0.1}>
{ w = DequantizeLinear(q, s) y = MatMul(a, w) }"""

SOFTMAX = """g (float[1,4] x) => (uint8[1,4] y) <float s = {0.125}, uint8 z = {0}, float t = {%r}>
{ a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) c = Softmax(b)
  y = QuantizeLinear(c, t, z) }"""


def spoilt(engine, check, change):
    run = Run([change(check.outputs[0]).astype(check.outputs[0].dtype)], check.evidence)
    return engine.check(check.case, check.place, check.inputs, Execution(check.expectation, 0, run))


@pytest.mark.parametrize(
    ("table", "graph", "inputs", "issue", "change"),
    [
        ("x86", RESIZE, {}, "tvm-resize-fractional-scale", lambda y: y + 1000),
        ("x86", RESIZE, {}, "tvm-resize-fractional-scale", lambda y: y * np.nan),
        ("x86", RESIZE, {}, "tvm-resize-fractional-scale", np.zeros_like),
        ("x86", RELU, {"x": [np.nan, 1, 2]}, "tvm-relu-nan", lambda y: np.maximum(y, 1)),
        ("host", DEQUANTISED, {}, "ort-dq-matmul-quantises-input", lambda y: y * 1.1),
    ],
)
def test_a_recorded_issue_hides_no_other_error(table, graph, inputs, issue, change, engine):
    case, inputs = case_of(graph, **inputs)
    check = engine.check(case, Place.parse(f"{table}-fp32-nchw-t1"), inputs)
    assert check.known == (issue,)
    worse = spoilt(engine, check, change)
    assert worse.verdict == "mismatch"
    assert f"{issue} describes a node here, but its errors are not like this one" in worse.message


@pytest.mark.parametrize("scale", [1 / 256, 0.0051])
@pytest.mark.parametrize("change", [np.zeros_like, lambda y: y // 2])
def test_a_quantised_softmax_is_excused_one_step_and_no_more(engine, scale, change):
    case, inputs = case_of(SOFTMAX % scale, x=[0, 0.5, 1, 2])
    check = engine.check(case, Place.parse("host-fp32-nchw-t1"), inputs)
    assert not check.failed
    assert spoilt(engine, check, change).verdict == "mismatch"


ISSUE = """
format = 1
[[issue]]
id = "abs"
title = "Abs is wrong"
backend = "nnadapter.bad"
ops = ["Abs"]
kind = "mismatch"
symptoms = ["value"]
reproducer = '''<ir_version: 10, opset_import: ["" : 21]>
g (float[4] x) => (float[4] y) { y = Abs(x) }'''
"""
ABS = "g (float[5] x) => (float[5] y) { y = Abs(x) }"
SQUASHED = "g (float[5] x) => (float[5] y) { a = Abs(x) y = Cos(a) }"


@pytest.fixture
def check(engine_with, tmp_path):
    def run(fault, keys="", graph=ABS):
        (tmp_path / "known.toml").write_text(ISSUE + keys)
        run.engine = engine_with(f'known_issues = "known.toml"\n{device("bad", fault, op="Abs")}')
        case, inputs = case_of(graph)
        return run.engine.check(case, Place.parse("nnadapter.bad-fp32-nchw-t1"), inputs)

    return run


@pytest.mark.parametrize("fault", ["off", "777", "nan"])
def test_an_issue_without_limits_learns_them_from_its_reproducer(fault, check):
    known = check(fault)
    assert known.verdict == "known"
    assert spoilt(check.engine, known, lambda y: np.full_like(y, 1e6)).verdict == "mismatch"


def test_a_slight_error_of_a_reproducer_excuses_no_gross_one(check):
    known = check("off")
    assert spoilt(check.engine, known, lambda y: y / 2).verdict == "mismatch"


def test_an_issue_keeps_to_its_own_limits(check):
    known = check("off", "max_error = 0.002\nwrong_values = [inf]")
    assert known.verdict == "known"
    assert spoilt(check.engine, known, lambda y: y * np.inf).verdict == "known"
    assert spoilt(check.engine, known, lambda y: y * 1.01).verdict == "mismatch"


def test_an_issue_excuses_nothing_in_its_right_outputs(check):
    assert check("off", 'right_outputs = ["Y"]').verdict == "mismatch"


def test_in_a_graph_the_error_is_judged_at_its_node(check):
    """Whatever follows the node, its own result must be like the issue's."""
    assert check("777", "wrong_values = [777]", SQUASHED).verdict == "known"
    assert check("777", 'wrong_values = ["in_range"]', SQUASHED).verdict == "mismatch"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('wrong_values = ["inrange"]', "Did you mean 'in_range'"),
        ("max_error = -1", "max_error must be a number from 0 up"),
        ("operand_errors = 0.1", "must be a table"),
        ("operand_errors = { Z = 0.1 }", "there is no 'Z'"),
    ],
)
def test_mistaken_limits_are_refused(keys, message, tmp_path):
    (tmp_path / "known.toml").write_text(ISSUE + keys)
    with pytest.raises(UsageError, match=message):
        load_known_issues([tmp_path / "known.toml"])
