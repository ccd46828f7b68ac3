import math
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


def test_a_rare_error_of_the_first_steps_is_found_with_few_checks(unaware, tmp_path):
    topic = Topic("operator", "Hardmax")
    jobs = (Job(topic, X86, 300, batch=batch, programs=3, candidates=7) for batch in range(4))
    results = (do_job(unaware, Setup(unaware.config, tmp_path), job).result for job in jobs)
    assert any(result.checks["error"] for result in results)


def test_errors_that_were_found_leave_the_checks_to_programs_that_compile(unaware, tmp_path):
    """TVM rejects most of these programs."""
    topic, filed = Topic("operator", "LayerNormalization"), []
    for _ in range(20):
        job = Job(topic, X86, 300, tuple(filed), programs=4, is_costly=True)
        outcome = do_job(unaware, Setup(unaware.config, tmp_path), job)
        if not outcome.folder:
            break
        filed.append(outcome.folder.signature)
    assert filed
    assert outcome.result.programs == job.programs
    assert outcome.result.matched_programs >= 2


def test_a_plain_job_files_no_rejection_and_draws_no_empty_tensor(unaware, tmp_path):
    topic = Topic("operator", "LayerNormalization")
    job = Job(topic, X86, 300, programs=2, candidates=6, is_plain=True)
    outcome = do_job(unaware, Setup(unaware.config, tmp_path), job)
    assert outcome.result.programs and not outcome.result.checks["error"]
    assert not any("empty" in feature for program in outcome.features for feature in program)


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
    cut = fewest_nodes(unaware, unaware.check(case, X86, inputs), math.inf, print)
    assert cut.verdict == "mismatch"
