import json

import numpy as np
import onnx
import pytest
from support import device, results_in

from autoscan.cli import main
from autoscan.cli.progress import Progress
from autoscan.programs.testdata import write_values

HEADER = '<ir_version: 10, opset_import: ["" : 21]> '
NETWORK = """g (float[batch,5] x) => (float[batch,5] y) <float[5] w = {1, -2, 3, 0.5, 2}> {
    a = Mul(x, w) b = Tanh(a) c = Add(b, x) d = Sin(c) e = Sub(d, a) f = Neg(e) y = Mul(f, w) }"""
ISSUE = f"""format = 1
[[issue]]
id = "tanh"
title = "Tanh is off"
backend = "nnadapter.mine"
ops = ["Tanh"]
kind = "mismatch"
symptoms = ["value"]
reproducer = '{HEADER} g (float[2] x) => (float[2] y) {{ y = Tanh(x) }}'
"""
MINE, HOST = "nnadapter.mine-fp32-nchw-t1", "host-fp32-nchw-t1"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = onnx.parser.parse_model(HEADER + NETWORK)
    onnx.save(network, "model.onnx")
    return network


def plant(folder, options):
    table = f'[nnadapter.mine]\nonnx_backend = "planted.faulty_node"\noptions = {{{options}}}'
    (folder / "places.toml").write_text(table)


def saved_ops(folder, record):
    paths = (folder / "autoscan-out" / each / "model.onnx" for each in record["failures"])
    return [[node.op_type for node in onnx.load(path).graph.node] for path in paths]


def test_the_first_wrong_node_is_named_and_saved_without_the_users_values(tmp_path, capsys):
    plant(tmp_path, 'node = "a"')
    x = np.linspace(-1, 1.234, 15, dtype=np.float32).reshape(3, 5)
    np.savez("in.npz", x=x)
    assert main(["check", "model.onnx", "--inputs=in.npz", "--place=nnadapter.mine"]) == 1
    assert "First wrong node: a (Mul, at position 0 of 7)." in capsys.readouterr().out
    record = results_in(tmp_path)[MINE]
    assert (saved_ops(tmp_path, record), record["first_wrong_node"]) == ([["Mul"]], "a")
    (folder,) = (tmp_path / "autoscan-out" / "failures").iterdir()
    (weight,) = onnx.load(folder / "model.onnx").graph.initializer
    saved = onnx.load_tensor(folder / "test_data_set_0/input_0.pb")
    assert not np.isin(onnx.numpy_helper.to_array(weight), [1, -2, 3, 0.5, 2]).any()
    assert not np.isin(onnx.numpy_helper.to_array(saved), x).any()
    assert not json.loads((folder / "failure.json").read_text()).get("holds")
    assert main(["replay", str(folder)]) == 1


def test_a_failure_that_needs_the_users_data_keeps_it_and_says_so(tmp_path):
    graph = "g (float[4] x) => (float[4] y) { a = Neg(x) y = Relu(a) }"
    (tmp_path / "m.onnxtxt").write_text(HEADER + graph)
    np.savez("in.npz", x=np.float32([1, np.nan, -2, 3]))
    assert main(["check", "m.onnxtxt", "--inputs=in.npz", "--no-known", "--place=x86"]) == 1
    (folder,) = (tmp_path / "autoscan-out" / "failures").iterdir()
    assert json.loads((folder / "failure.json").read_text())["holds"] == ["data"]


def test_a_fault_that_takes_two_nodes_keeps_both(tmp_path):
    plant(tmp_path, 'node = "e", needs = "b"')
    assert main(["check", "model.onnx", "--place=nnadapter.mine"]) == 1
    assert saved_ops(tmp_path, results_in(tmp_path)[MINE])[-1] == ["Tanh", "Sub"]


@pytest.mark.parametrize(("faulty", "status", "node"), [("Tanh", 0, None), ("Tanh Neg", 1, "f")])
def test_a_known_issue_excuses_its_own_node_alone(tmp_path, faulty, status, node):
    (tmp_path / "known.toml").write_text(ISSUE)
    tables = device("mine", "last", op=faulty)
    (tmp_path / "places.toml").write_text(f'known_issues = ["known.toml"]\n{tables}')
    assert main(["check", "model.onnx", "--place=nnadapter.mine", "--allow-known"]) == status
    record = results_in(tmp_path)[MINE]
    assert record["checks"] == ({"mismatch": 1} if status else {"known": 3})
    assert record.get("first_wrong_node") == node
    assert not node or record["wrong_nodes"][-1]["position"] == 5


def test_external_data_shapes_and_timing(tmp_path, capsys, model):
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), "w"))
    onnx.save(model, "apart.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert (tmp_path / "w.bin").stat().st_size == 20
    options = ["--shape=batch=7", "--fix-shapes", "--timing", "--place=host"]
    assert main(["check", "apart.onnx", *options]) == 0
    record = results_in(tmp_path)[HOST]
    assert record["elements"]["compared"] == 35
    assert min(record["timing"]["compile_seconds"], record["timing"]["median_run_seconds"]) > 0
    assert record["timing"]["emulated"] is False
    assert capsys.readouterr().out.splitlines()[-1].split()[:2] == [HOST, "match"]


def test_a_test_data_folder_is_held_to_its_stored_outputs(tmp_path):
    x = np.zeros((1, 5), np.float32)
    for index, y in enumerate([x, x + 1]):
        (folder := tmp_path / f"test_data_set_{index}").mkdir()
        write_values(folder, "input", {"x": x})
        write_values(folder, "output", {"y": y})
    assert main(["check", ".", "--place=host"]) == 1
    record = results_in(tmp_path)[HOST]
    assert record["checks"] == {"match": 1, "mismatch": 1}
    assert "first_wrong_node" not in record
    folder = tmp_path / "autoscan-out" / record["failures"][0]
    assert "reference disagrees" in json.loads((folder / "failure.json").read_text())["note"]
    assert main(["replay", str(folder)]) == 1


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--shape=bach=1", "Did you mean 'batch'"),
        ("--shape=batch=1,2", "takes one size"),
        ("--shape=x=1x6", "has the shape [1, 6]"),
        ("--shape=batch=2,x=3,5", "both 2 and 3"),
        ("--shape=batch=99999999999", "over the limit"),
        ("--range=z=0:1", "no input 'z'"),
        ("--inputs=.", "input_0.pb"),
    ],
)
def test_a_wrong_option_gets_a_clear_error(capsys, option, message):
    assert main(["check", "model.onnx", option, "--place=host"]) == 2
    assert message in capsys.readouterr().err


def test_progress_says_the_step_of_long_work(monkeypatch):
    class Heard(list):
        write = list.append

        def flush(self):
            progress._done.set()

    monkeypatch.setattr("sys.stderr", heard := Heard())
    progress = Progress(tick_seconds=0)
    progress.say("compiling")
    with progress:
        progress._done.wait()
    assert heard[0].endswith(" s] compiling")
