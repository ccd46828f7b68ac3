from dataclasses import replace

import onnx.parser
import pytest
from support import case_of

from autoscan import Place
from autoscan.backends.protocol import BuildOptions
from autoscan.engine.core import Engine
from autoscan.fuzzing.jobs import Job, Setup
from autoscan.fuzzing.topics import Topic
from autoscan.fuzzing.worker import do_job
from autoscan.triage.reduce import Steps
from autoscan.triage.reduce_nodes import fewest_nodes

X86, HOST = Place.parse("x86-fp32-nchw-t1"), Place.parse("host-fp32-nchw-t1")


@pytest.fixture(scope="module")
def unaware(engine):
    with Engine(engine.config, use_known=False) as other:
        yield other


def test_host_screens_a_program_by_opening_a_session(engine):
    def model(dtype):
        graph = f"g ({dtype}[2] x) => ({dtype}[1] y) {{ y = ReduceLogSum(x) }}"
        return case_of(graph)[0].model.SerializeToString()

    accepted, rejected = engine.pool.screen(HOST, [model("float"), model("uint32")])
    assert accepted is None
    assert "INVALID_GRAPH" in rejected.message


@pytest.mark.parametrize(
    ("result", "complaint"),
    [("float[4]", None), ("float[n]", None), ("float[5]", "shape"), ("double[4]", "type")],
)
def test_tvm_screens_the_shape_and_type_of_the_imported_result(engine, result, complaint):
    graph = f"g (float[4] x) => ({result} y) {{ y = Neg(x) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    (failure,) = engine.pool.screen(X86, [model.SerializeToString()])
    assert f"has another {complaint}" in failure.message if complaint else failure is None


def test_a_plain_job_draws_no_empty_tensor(engine, tmp_path):
    job = Job(Topic("operator", "Relu"), HOST, 300, programs=30, is_plain=True)
    outcome = do_job(engine, Setup(engine.config, tmp_path), job)
    assert outcome.result.programs == 30
    assert not any("empty" in feature for feature in outcome.coverage.tries)


def test_covering_jobs_reach_a_flag_that_only_special_values_show(engine, tmp_path):
    job = Job(Topic("operator", "IsInf"), HOST, 300, programs=50, is_covering=True)
    outcome = do_job(engine, Setup(engine.config, tmp_path), job)
    assert outcome.is_exhausted
    assert {"IsInf: detect_negative = 0", "IsInf: detect_positive = 0"} <= outcome.coverage.covered


def test_constants_are_folded_again_after_screening(engine):
    empty, _ = case_of("g (float[0] x) => (float[0] y) { y = Relu(x) }")
    assert engine.pool.screen(X86, [empty.model.SerializeToString()]) == [None]
    case, inputs = case_of("g () => (float[1] y) <float[1] w = {0.25}> { y = Erf(w) }")
    check = engine.check(replace(case, options=BuildOptions(report_ops=True)), X86, inputs)
    assert check.verdict == "match"
    assert not check.evidence.native_ops


def test_a_wrong_result_is_not_cut_down_to_a_louder_bug(unaware):
    """With a constant for its shape, this Expand raises."""
    graph = "g (float[n] x, float[m] z) => (float[?] y) { s = Shape(z) y = Expand(x, s) }"
    case, inputs = case_of(graph, x=[7.0], z=[0.0] * 3)
    cut = fewest_nodes(unaware, unaware.check(case, X86, inputs), Steps(100))
    assert cut.verdict == "mismatch"
