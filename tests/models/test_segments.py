import numpy as np
import onnx
import pytest
from network_support import mlp, network, planted, record_of

from autoscan import limits
from autoscan.oracle import Tolerance
from autoscan.programs import segments
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.loading import open_model
from autoscan.runners.models.segments import first_cuts

MINE = "nnadapter.mine-fp32-nchw-t1"


def test_cuts_keep_fusions_together_and_part_joining_layers():
    assert first_cuts(Dataflow(mlp(3))) == {"r0", "r1"}
    assert first_cuts(Dataflow(mlp(2, quantised=True))) == {"p0", "q0", "p1", "q1"}
    residual = network("""g (float[2,2] x, float[2,2] w) => (float[2,2] y) {
        a = MatMul(x, w) b = MatMul(w, x) c = Add(a, b) t = Transpose(c) y = MatMul(t, w) }""")
    assert first_cuts(Dataflow(residual)) == {"a", "c"}


@pytest.mark.parametrize(
    ("model", "precision", "fault", "node"),
    [
        (mlp(50), "fp32", 'node = "m24", factor = 1.001', "m24"),
        (mlp(12), "fp16", 'node = "a2", factor = 1.05', "a2"),
        (mlp(2, 1024), "fp16", 'node = "m1", factor = 1.05', "m1"),
        (mlp(9, quantised=True), "fp32", 'node = "q4", steps = 2', "q4"),
    ],
    ids=["fp32", "fp16", "long sums", "quantised"],
)
def test_a_slight_fault_is_named_at_depth(engine_with, tmp_path, model, precision, fault, node):
    engine = engine_with(planted("mine", fault))
    record = record_of(engine, model, tmp_path, f"nnadapter.mine-{precision}-nchw-t1")
    assert (record["status"], record["first_wrong_node"]) == ("failed", node)


def test_depth_quantisation_and_chance_leave_no_node_unchecked(engine, tmp_path):
    record = record_of(engine, mlp(12, quantised=True), tmp_path)
    assert (record["checks"], record["nodes"]) == ({"match": 1}, {"compared": 97, "total": 97})
    noisy = network("""g (float[8,8] x) => (float[8,?] y) {
        n = RandomNormalLike(x) s = Add(x, n) e = Exp(s) c = Ceil(e) m = ReduceMax<keepdims=0>(c)
        one = Constant<value_float = 1.0>() r = Range(one, m, one) top = ReduceMax<keepdims=0>(r)
        y = Mul(s, top) }""")
    record = record_of(engine, noisy, tmp_path)
    assert (record["checks"], record["nodes"]) == ({"match": 1}, {"compared": 9, "total": 9})


def test_the_snr_falls_at_the_node_that_cancels(engine, tmp_path):
    model = network(
        """g (float[8,8] x) => (float[8,8] y) <float big = {4096}> {
        a = MatMul(x, x) b = MatMul(a, x) up = Add(b, big) c = Sub(up, big) y = MatMul(c, x) }"""
    )
    layers = record_of(engine, model, tmp_path)["layers"]
    snr = {layer["name"]: layer["snr_db"] for layer in layers}
    assert snr["a"] > 135
    assert 85 < snr["c"] < 105  # 2⁻¹² of rounding, on values of about 8


def test_a_node_that_the_backend_lacks_is_listed_and_the_rest_is_checked(engine_with, tmp_path):
    lacking = 'lacks = "Relu"'
    tables = planted("mine", lacking) + "gaps = []\n" + planted("bad", f'{lacking}, node = "m2"')
    engine = engine_with(tables)
    record = record_of(engine, mlp(3), tmp_path, MINE)
    assert (record["status"], record["checks"]) == ("skipped", {"unsupported": 1})
    assert record["nodes"] == {"compared": 7, "total": 10}
    assert [node["name"] for node in record["unchecked_nodes"]] == ["r0", "r1", "r2"]
    assert "no Relu here" in record["unchecked_nodes"][0]["reason"]
    record = record_of(engine, mlp(3), tmp_path, "nnadapter.bad-fp32-nchw-t1")
    assert record["first_wrong_node"] == "m2"


def test_an_operator_without_a_reference_leaves_only_its_own_node(engine, tmp_path):
    model = network("""g (float[4,4] x) => (float[4,4] y) {
        a = Tanh(x) b = com.microsoft.Inverse(a) y = Sin(b) }""")
    record = record_of(engine, model, tmp_path)
    assert (record["checks"], record["nodes"]) == ({"match": 1}, {"compared": 2, "total": 3})
    (node,) = record["unchecked_nodes"]
    assert (node["name"], node["reason"]) == (
        "b",
        "there is no reference for com.microsoft.Inverse",
    )


def test_a_fault_of_the_uncut_build_alone_is_seen_past_wide_bounds(engine_with, tmp_path):
    engine = engine_with(planted("mine", 'node = "y", factor = -1.0, uncut = true'))
    record = record_of(engine, mlp(8, quantised=True), tmp_path, MINE)
    assert record["checks"] == {"mismatch": 1}
    assert "wrong_segments" not in record


def test_a_model_too_deep_for_carried_bounds_is_still_judged_uncut(engine_with, tmp_path):
    fault = 'node = "m100", factor = 1.01, uncut = true'
    engine, model = engine_with(planted("mine", fault)), mlp(130, 16)
    assert record_of(engine, model, tmp_path)["checks"] == {"match": 1}
    with engine.repeating(False):
        assert record_of(engine, model, tmp_path, MINE, reduce_seconds=0)["checks"] == {
            "mismatch": 1
        }


def test_an_optimisers_model_is_compared_in_segments(engine_with, tmp_path):
    (tmp_path / "same.py").write_text("def rewrite(model):\n    return model\n")
    engine = engine_with('[nnadapter.mine]\noptimizer = "same:rewrite"')
    record = record_of(engine, mlp(3), tmp_path, MINE)
    assert (record["checks"], record["nodes"]) == ({"match": 1}, {"compared": 10, "total": 10})


def test_a_tolerance_lets_the_outputs_decide(engine_with, tmp_path):
    engine = engine_with(planted("mine", 'node = "m1", factor = 1.001'))
    loose = record_of(engine, mlp(3), tmp_path, MINE, tolerance=Tolerance(atol=0.1))
    assert (loose["status"], loose["wrong_segments"][0]["name"]) == ("passed", "r1")


def test_weights_too_large_for_one_message_are_checked_in_parts(engine, tmp_path, monkeypatch):
    onnx.save(mlp(6, 64), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    monkeypatch.setattr(limits, "WHOLE_MODEL_BYTES", 50_000)
    monkeypatch.setattr(segments, "_PART_BYTES", 40_000)
    monkeypatch.setattr("autoscan.oracle.walk._LARGE_WEIGHT", 1000)
    model = open_model(tmp_path / "m.onnx")[0]
    assert len(list(segments.parts_by_weight(Dataflow(model)))) == 3
    record = record_of(engine, model, tmp_path)
    assert (record["checks"], record["nodes"]) == ({"match": 1}, {"compared": 19, "total": 19})
    assert "never run uncut" in record["remarks"][0]
    assert np.isfinite(record["output_snr_db"])
