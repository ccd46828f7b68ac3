import json

from support import device

from autoscan.cli import main


def test_node_tests_score_right_wrong_and_disputed_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "places.toml").write_text(device("mine", "last", op="Neg"))
    operators = ["--op=Abs", "--op=Neg", "--op=Dropout"]
    assert main(["conformance", "--place=nnadapter.mine", *operators]) == 1
    rows = [line.split(None, 1) for line in capsys.readouterr().out.splitlines()]
    assert ["Abs", "1/1"] in rows
    assert ["Neg", "0/2, 2 mismatch"] in rows
    records = json.loads((tmp_path / "autoscan-out" / "results.json").read_text())["results"]
    by_name = {record["test"]: record for record in records}
    # The test stores one random draw, which no other generator repeats.
    assert by_name["onnx::test_training_dropout"]["checks"] == {"disputed": 1}
    assert main(["replay", f"autoscan-out/{by_name['onnx::test_neg']['failures'][0]}"]) == 1


def test_an_unknown_operator_is_an_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["conformance", "--place=host", "--op=relu"]) == 2
    assert "Did you mean 'Relu'" in capsys.readouterr().err
