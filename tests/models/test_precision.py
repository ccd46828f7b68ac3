import numpy as np
import onnx
from network_support import network, planted
from support import results_in

from autoscan.backends.ort_session import open_session
from autoscan.cli import main
from autoscan.runners.models.narrowing import small_set

RANDOM = np.random.default_rng(0)
MODEL = network(
    """g (float[4,16] x, int64[4,16] mask) => (float[4,16] y)
    <float lowest = {-3e38}, float one = {1}, float big = {3000}> {
        kept = Cast<to = 1>(mask) hidden = Sub(one, kept) bias = Mul(hidden, lowest)
        scores = MatMul(x, v) masked = Add(scores, bias) weights = Softmax(masked)
        up = Add(weights, big) down = Sub(up, big) mixed = MatMul(down, w) y = Tanh(mixed) }""",
    **{name: RANDOM.normal(0, 0.3, (16, 16)).astype(np.float32) for name in "vw"},
)


def test_what_breaks_is_named_and_kept_and_the_mixed_model_is_close(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    assert main(["precision", "m.onnx", "-o", "mixed.onnx"]) == 0
    assert "lowest (constant)  reaches 3e+38" in capsys.readouterr().out
    record = results_in(tmp_path)["host-fp32-nchw-t1"]
    facts = record["mixed_precision"]
    assert record["status"] == "passed"
    assert facts["kept_in_fp32"] == ["bias", "masked", "weights", "up", "down"]
    assert {p["name"] for p in facts["problems"] if p["kind"] == "accuracy"} == {"down"}
    mixed = onnx.load("mixed.onnx")
    onnx.checker.check_model(mixed, full_check=True)
    types = {w.data_type for w in mixed.graph.initializer if w.dims}
    assert types == {onnx.TensorProto.FLOAT16}
    inputs = {"x": RANDOM.normal(size=(4, 16)).astype(np.float32), "mask": np.tri(4, 16, 3, int)}
    want, got = (
        open_session(m.SerializeToString(), 1).run(None, inputs)[0] for m in (MODEL, mixed)
    )
    assert 0 < np.linalg.norm(got - want) < 0.01 * np.linalg.norm(want)


def test_sizes_stay_in_fp32_and_so_does_what_the_place_refuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "places.toml").write_text(planted("mine", 'lacks_fp16 = "Sin"'))
    model = network("""g (float[9] x) => (float[3,3] y) <float[2] area = {9, 9}> {
        side = Sqrt(area) to = Cast<to = 7>(side) a = Reshape(x, to) b = Sin(a) y = Tanh(b) }""")
    onnx.save(model, "m.onnx")
    assert main(["precision", "m.onnx", "--place=nnadapter.mine"]) == 0
    (record,) = results_in(tmp_path).values()
    assert {"side", "b"} == set(record["mixed_precision"]["kept_in_fp32"]) - {"to"}


def test_the_search_drops_what_is_not_needed():
    assert small_set({99}, range(40), lambda kept: {3, 20} <= kept) == {3, 20, 99}
