"""Models and inputs as users have them."""

import json

import numpy as np
import onnx
import pytest
from network_support import mlp, network
from onnx import helper, numpy_helper
from support import results_in

from autoscan.cli import main
from autoscan.errors import UsageError
from autoscan.oracle import Reference
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.input_files import read_data_sets
from autoscan.programs.loading import open_model
from autoscan.programs.testdata import write_values

X = np.array([[1, -2, 3]], np.float32)
SUB = "g (float[n,3] x) => (float[n,3] y) <float[3] w = {0, 5, 0}> { a = Neg(x) y = Sub(a, w) }"
TWO = "g (float[2] a, float[2] b) => (float[2] d, float[2] s) { d = Sub(a, b) s = Add(a, b) }"
DEFAULT = "g (float[2] w = {10, 20}, float[2] x) => (float[2] y) { y = Sub(x, w) }"
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def minus_one(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


def question_marks(model):
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = "?"


def unsorted(model):
    model.graph.node.reverse()


def old_ir(model):
    model.ir_version = 3


def sparse(model):
    values = numpy_helper.from_array(np.float32([5]), "w")
    indices = numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    del model.graph.initializer[:]


@pytest.mark.parametrize(
    ("flaw", "remark"),
    [
        (minus_one, "sizes of -1"),
        (question_marks, "sizes of '?'"),
        (unsorted, "sorted"),
        (old_ir, "IR version is 3"),
        (sparse, "made dense"),
    ],
)
def test_a_flaw_gets_a_remark_and_changes_no_result(tmp_path, flaw, remark):
    flaw(model := network(SUB))
    onnx.save(model, "m.onnx")
    np.save("x.npy", X)
    opened, (said,) = open_model(tmp_path / "m.onnx")
    (data,) = read_data_sets(tmp_path / "x.npy", opened)
    assert remark in said
    assert Reference(opened).expect(data.inputs).outputs[0].tolist() == [[-1, -3, -3]]


def test_an_input_without_a_shape_gets_one_that_fits(tmp_path):
    model = mlp(1, 7)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "m.onnx")
    opened = open_model(tmp_path / "m.onnx")[0]
    assert generated_inputs(opened, InputWishes(), 0)["x"].shape == (2, 7)


def test_links_are_followed_only_to_beside_the_models_real_path(tmp_path):
    for folder in ("blobs", "snapshot", "elsewhere"):
        (tmp_path / folder).mkdir()
    onnx.save(mlp(1), "blobs/m", save_as_external_data=True, location="w.bin")
    (tmp_path / "blobs/w.bin").rename("blobs/w")
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/m")
    (data := tmp_path / "snapshot/w.bin").symlink_to("../blobs/w")
    opened = open_model(tmp_path / "snapshot/m.onnx")[0]
    assert opened.graph.initializer[0] == mlp(1).graph.initializer[0]
    (tmp_path / "blobs/w").rename("elsewhere/w")
    data.unlink()
    data.symlink_to("../elsewhere/w")
    with pytest.raises(UsageError, match="inside the model's folder"):
        open_model(tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.json", json.dumps({"x": X.tolist()}).encode("utf-8-sig")),
        ("x.json", json.dumps(X.tolist()).encode("utf-16")),
        ("x.pb", numpy_helper.from_array(X).SerializeToString()),
    ],
)
def test_inputs_come_in_several_forms(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (data,) = read_data_sets(tmp_path / name, network(SUB))
    np.testing.assert_array_equal(data.inputs["x"], X, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.json", '{"i": [1, 2', "not valid JSON"),
        ("x.json", '{"i": [1, 2.5]}', "not int64"),
        ("x.json", '{"i": [1, null]}', "not int64"),
        ("x.json", '{"i": [1, 2], "i": [3, 4]}', "a name twice"),
        ("x.npy", "1 2", "not a whole .npy file"),
        ("x.csv", "1,2", "must be an .npz, .npy, .json or .pb file"),
    ],
)
def test_a_bad_input_file_gets_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        read_data_sets(tmp_path / name, network("g (int64[2] i) => (int64[2] y) { y = Neg(i) }"))


def test_data_files_are_bound_by_name_and_may_replace_a_default(tmp_path):
    for text, inputs, outputs in [
        (TWO, {"b": B, "a": A}, {"s": A + B, "d": A - B}),
        (DEFAULT, {"x": A, "w": B}, {"y": A - B}),
    ]:
        (data := tmp_path / str(len(outputs)) / "test_data_set_0").mkdir(parents=True)
        onnx.save(network(text), data.parent / "model.onnx")
        write_values(data, "input", inputs)
        write_values(data, "output", outputs)
        assert main(["check", str(data.parent), "--place=host"]) == 0


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"b": B}, {}, "no file for the input 'a'"),
        ({"a": A, "b": B, "c": B}, {}, "one file too many"),
        ({"b": B, "": A}, {}, "both for 'b'"),
        ({"a": A, "b": np.int64([1, 2])}, {}, "holds int64, and 'b' is float32"),
        ({"a": A, "b": B}, {"d": A}, "1 output files, and the model has 2"),
        ({"a": A, "b": B}, {"d": A, "s": np.float64(B)}, "holds float64"),
    ],
)
def test_data_files_of_another_count_or_type_are_a_usage_error(
    tmp_path, capsys, inputs, outputs, message
):
    onnx.save(network(TWO), "m.onnx")
    write_values(tmp_path, "input", inputs)
    write_values(tmp_path, "output", outputs)
    assert main(["check", "m.onnx", "--inputs=.", "--place=host"]) == 2
    assert message in capsys.readouterr().err


def test_a_model_that_no_backend_can_run_is_a_usage_error(capsys):
    onnx.save(network("g (float[2] a, int64[2] b) => (float[2] y) { y = Add(a, b) }"), "m.onnx")
    assert main(["check", "m.onnx", "--place=host"]) == 2
    assert "The model is not valid" in capsys.readouterr().err


def test_messages_tell_of_a_sequence_and_of_a_reference_that_has_no_result(tmp_path, capsys):
    text = """g (seq(float[2,2]) s) => (float[2,2] y) <int64 i = {1}> {
        x = SequenceAt(s, i) y = com.microsoft.Inverse(x) }"""
    onnx.save(network(text), "model.onnx")
    (data := tmp_path / "test_data_set_0").mkdir()
    write_values(data, "input", {"s": [one := np.eye(2, dtype=np.float32), 2 * one]})
    write_values(data, "output", {"y": one})
    assert main(["check", ".", "--place=host"]) == 1
    out = capsys.readouterr().out
    assert "s sequence of 2 (float32[2, 2], float32[2, 2])" in out
    assert "The reference cannot judge them" in out
    assert "disagrees" not in out


def test_a_quantised_copy_is_measured_against_its_original_and_held_to_it(tmp_path):
    onnx.save(mlp(3), "original.onnx")
    onnx.save(mlp(3, quantised=True), "copy.onnx")
    command = ["check", "copy.onnx", "--against=original.onnx", "--place=host"]
    assert main([*command, "--atol=0.3"]) == 0
    record = results_in(tmp_path)["host-fp32-nchw-t1"]
    assert [layer["name"] for layer in record["layers"]] == ["p0", "r0", "r1", "y"]
    assert all(20 < layer["snr_db"] < 50 for layer in record["layers"])
    assert main([*command, "--atol=0.001"]) == 1
