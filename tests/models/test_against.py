"""`check --against`: a function, a file of tensors, or the original of a quantised copy."""

import sys

import numpy as np
import onnx
import pytest
from network_support import mlp, network
from support import CASES, results_in

from autoscan.cli import main

HOST = "host-fp32-nchw-t1"
W = np.random.default_rng(0).normal(0, 0.3, (16, 16)).astype(np.float32)
SOURCE = """
import numpy as np

W = np.load("w.npy")

def tensors(x):
    h = x @ W
    centred = h - h.mean(-1, keepdims=True)
    n = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + np.float32(1e-6))
    return {"h": h, "n": n, "y": np.tanh(n @ W)}

def outputs(x):
    return [tensors(x)["y"]]

def short(x):
    assert x.shape[1] <= 32
    return outputs(x)

def nothing(x):
    return {"z": x}
"""


def export(epsilon=1e-6, first="h = MatMul(x, w)", constants=""):
    model = network(
        f"""g (float[batch,seq,16] x) => (float[batch,seq,16] y) {constants} {{ {first}
        n = LayerNormalization<epsilon = {epsilon:.8f}>(h, one) m = MatMul(n, w) y = Tanh(m) }}""",
        w=W,
        one=np.ones(16, np.float32),
    )
    onnx.save(model, "m.onnx")


@pytest.fixture(autouse=True)
def _beside_a_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("w.npy", W)
    (tmp_path / "source.py").write_text(SOURCE)
    yield
    sys.modules.pop("source", None)


def check(against, *options):
    return main(["check", "m.onnx", "--place=host", f"--against={against}", *options])


def test_a_right_export_passes_at_every_size_that_the_source_takes(tmp_path):
    export()
    assert check("source:tensors") == 0
    assert results_in(tmp_path)[HOST]["checks"] == {"match": 3}
    assert check("source:short") == 0
    assert results_in(tmp_path)[HOST]["checks"] == {"match": 2}


def test_a_wrong_epsilon_fails_at_the_first_tensor_that_departs(tmp_path, capsys):
    export(epsilon=1e-5)
    assert check("source:tensors") == 1
    record = results_in(tmp_path)[HOST]
    assert (record["status"], record["first_departing_tensor"]) == ("failed", "n")
    assert 95 < record["output_snr_db"] < 120  # against float64 it would be about 135
    assert "still agrees at 'h'" in capsys.readouterr().out
    assert check("source:outputs") == 1
    assert check("source:outputs", "--min-snr=80") == 0
    assert check("source:outputs", "--atol=1e-3") == 0
    assert check("source:outputs", "--atol=1e-6") == 1


@pytest.mark.parametrize(
    ("first", "constants", "said"),
    [
        (
            "c = Slice(x, zero, end, axis) h = MatMul(c, w)",
            "<int64[1] zero = {0}, int64[1] end = {32}, int64[1] axis = {1}>",
            "with batch=3, seq=37",
        ),
        (
            "c = Dropout(x, ratio, on) h = MatMul(c, w)",
            "<float ratio = {0.1}, bool on = {1}>",
            "training mode",
        ),
    ],
    ids=["baked slice", "training mode"],
)
def test_a_fault_of_the_export_fails(capsys, first, constants, said):
    export(first=first, constants=constants)
    assert check("source:outputs") == 1
    assert said in capsys.readouterr().out


def test_one_file_may_hold_the_inputs_and_the_results():
    x = np.random.default_rng(1).normal(size=(1, 3, 16)).astype(np.float32)
    exec(SOURCE, source := {})
    np.savez("both.npz", x=x, **source["tensors"](x))
    np.savez("in.npz", x)
    np.savez("out.npz", *source["outputs"](x))
    export()
    assert (check("both.npz"), check("out.npz", "--inputs=in.npz")) == (0, 0)
    export(epsilon=1e-4)
    assert (check("both.npz"), check("out.npz", "--inputs=in.npz")) == (1, 1)


@pytest.mark.parametrize(
    ("against", "options", "said"),
    [
        ("sauce:outputs", [], "No module named 'sauce'"),
        ("source:nothing", [], "gives no tensor of the model"),
        ("source:short", ["--shape=seq=40"], "raises with batch=2, seq=40: AssertionError"),
        ("source:outputs", ["--min-snr=3", "--atol=1"], "in place of --atol"),
    ],
)
def test_a_wrong_source_gets_a_clear_error(capsys, against, options, said):
    export()
    assert check(against, *options) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(("kept", "status"), [(1.0, 0), (0.9, 0), (0.0, 1)])
def test_the_damaged_layer_of_a_quantised_copy_is_named_first(tmp_path, kept, status):
    onnx.save(mlp(4), "original.onnx")
    copy = mlp(4, quantised=True)
    weight = next(w for w in copy.graph.initializer if w.name == "k2")
    steps = (onnx.numpy_helper.to_array(weight) - 128.0) * kept + 128
    weight.CopyFrom(onnx.numpy_helper.from_array(np.rint(steps).astype(np.uint8), "k2"))
    onnx.save(copy, "m.onnx")
    assert check("original.onnx") == status
    first, *others = results_in(tmp_path)[HOST]["added_errors"]
    assert (len(others), all(layer["snr_db"] > 25 for layer in others)) == (3, True)
    assert kept == 1 or (first["name"], first["op"], first["snr_db"] < 21) == ("m2", "MatMul", True)


def test_a_relu_that_the_quantiser_dropped_adds_no_more_than_rounding(tmp_path):
    signature = "g (float[64] x) => (float[64] y)"
    onnx.save(network(f"{signature} {{ a = Neg(x) r = Relu(a) y = Tanh(r) }}"), "original.onnx")
    copy = f"""{signature} <float s = {{0.02}}, uint8 z = {{0}}> {{
        r = Neg(x) q = QuantizeLinear(r, s, z) d = DequantizeLinear(q, s, z) y = Tanh(d) }}"""
    onnx.save(network(copy), "m.onnx")
    assert check("original.onnx") == 0
    (layer,) = results_in(tmp_path)[HOST]["added_errors"]
    assert (layer["name"], layer["snr_db"] > 35) == ("r", True)


@pytest.mark.parametrize("options", [[], ["--atol=1e-6"]])
def test_a_zip_map_is_compared_with_a_table_of_probabilities(options):
    onnx.save(network((CASES.with_name("verdicts") / "zipmap.onnxtxt").read_text()), "m.onnx")
    x = np.float32([[0.25, 0.75]])
    np.savez("right.npz", x=x, y=x)
    np.savez("swapped.npz", x=x, y=x[:, ::-1])
    assert (check("right.npz", *options), check("swapped.npz", *options)) == (0, 1)
