import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import CASES, results_in

from autoscan.cli import main
from autoscan.oracle import Reference
from autoscan.programs.loading import open_model

OUTCOMES = {
    "ok": ("match", None),
    "wrong shape": ("mismatch", {"shape"}),
    "wrong value": ("mismatch", {"value", "special"}),
    "exception": ("error", {None}),
}
ROWS = list(csv.DictReader((CASES / "index.tsv").open(), delimiter="\t"))
RELU = (
    '<ir_version: 10, opset_import: ["" : 21]> g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }'
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("row", ROWS, ids=[row["name"] for row in ROWS])
def test_a_reported_bug_gets_its_outcome_and_the_right_expected_result(tmp_path, row):
    stem = CASES / row["name"]
    status = main(
        [
            "check",
            f"{stem}.onnxtxt",
            "--inputs",
            f"{stem}.npz",
            "--no-known",
            "--place=x86",
            "--place=host",
        ]
    )
    assert status == (0 if row["tvm_0_27"] == row["ort_1_32"] == "ok" else 1)
    records = results_in(tmp_path)
    for target, column in (("x86", "tvm_0_27"), ("host", "ort_1_32")):
        record, (verdict, symptoms) = records[f"{target}-fp32-nchw-t1"], OUTCOMES[row[column]]
        assert record["checks"] == {verdict: 1}
        if symptoms:
            folder = tmp_path / "autoscan-out" / record["failures"][0]
            assert json.loads((folder / "failure.json").read_text())["symptom"] in symptoms
    model, inputs = open_model(Path(f"{stem}.onnxtxt"))[0], dict(np.load(f"{stem}.npz"))
    expected = np.load(f"{stem}.expected.npz")["y"]
    (ours,) = Reference(model).expect(inputs).outputs
    np.testing.assert_allclose(ours, expected, 1e-6, strict=True)


def test_float32_takes_the_places_precision(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(RELU)
    assert main(["check", "m.onnxtxt", "--place", "host-fp64-nchw-t1"]) == 0
    assert results_in(tmp_path)["host-fp64-nchw-t1"]["evidence"]["dtypes"] == ["float64"]


def test_nothing_compared_is_status_2(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(RELU)
    assert main(["check", "m.onnxtxt", "--place", "nnadapter.nvidia_tensorrt"]) == 2


def external(location):
    model = onnx.parser.parse_model(
        RELU.replace("{ y = Relu(x)", "<float[1] w = {1}> { y = Add(x, w)")
    )
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", onnx.parser.parse_model(RELU).SerializeToString()[:-9], "cut short"),
        ("m.onnx", b"", "no ONNX graph"),
        ("m.onnx", b"just some text\n", "not an ONNX model"),
        ("m.onnx", external("../outside.bin"), "inside the model's folder"),
        ("m.onnxtxt", RELU[:-9].encode(), "not in ONNX's text form"),
        ("m.onnxtxt", RELU.replace("Relu(x)", "Relu(z)").encode(), "not a valid ONNX model"),
        ("m.onnxtxt", RELU.replace("[2,3]", "[200000,300000]").encode(), "over the limit"),
        (
            "m.onnxtxt",
            (RELU[:-12] + "If(x) <then_branch = g () => () {" * 9999).encode(),
            "nesting",
        ),
    ],
    ids=["truncated", "empty", "text", "outside", "bad text", "dangling", "huge", "deep"],
)
def test_a_bad_model_gets_a_clear_error(tmp_path, capsys, name, content, message):
    (tmp_path / "outside.bin").write_bytes(bytes(4))
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / name).write_bytes(content)
    assert main(["check", f"models/{name}", "--place=host"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "'x' is missing"),
        ({"X": np.ones((2, 3))}, "Did you mean 'x'"),
        ({"x": np.ones((3, 2))}, "has the shape [3, 2], not [2, 3]"),
        ({"x": np.array([print], object)}, "pickled"),
        ({"x": np.full((2, 3), "a")}, "not float32"),
    ],
)
def test_bad_inputs_get_a_clear_error(tmp_path, capsys, arrays, message):
    (tmp_path / "m.onnxtxt").write_text(RELU)
    np.savez(tmp_path / "in.npz", **arrays)
    assert main(["check", "m.onnxtxt", "--inputs", "in.npz", "--place=host"]) == 2
    assert message in capsys.readouterr().err
