"""`check --base`: what an upgrade of the backend did to a model."""

import onnx
import pytest
from network_support import mlp
from support import results_in

from autoscan.cli import main

DEVICE = """
from planted import faulty_node

__version__ = "{version}"

def prepare(model):
    return faulty_node.prepare(model, node="m1", factor={factor})
"""


@pytest.mark.parametrize(
    ("old", "new", "verdict", "status", "snr"),
    [
        (1.0, 1.0, "match", 0, None),
        (1.0, 1.01, "mismatch", 1, 40),
        (1.01, 1.0, "match", 0, 40),
        (1.01, 1.01, "preexisting", 0, None),
    ],
    ids=["same", "regression", "fixed", "preexisting"],
)
def test_both_versions_and_their_difference(
    tmp_path, monkeypatch, capsys, old, new, verdict, status, snr
):
    monkeypatch.chdir(tmp_path)
    for folder, version, factor in ("old", "1.0", old), ("new", "2.0", new):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "chip.py").write_text(DEVICE.format(version=version, factor=factor))
    table = '[nnadapter.mine]\nonnx_backend = "chip"\npythonpath = ["new"]'
    (tmp_path / "places.toml").write_text(table)
    onnx.save(mlp(3), "m.onnx")
    assert main(["check", "m.onnx", "--place=nnadapter.mine", "--base=old"]) == status
    assert "2.0 against the base, nnadapter.mine 1.0" in capsys.readouterr().out
    (record,) = results_in(tmp_path).values()
    (difference,) = record["base_differences"]
    assert record["checks"] == {verdict: 1}
    assert difference.get("snr_db") == (snr and pytest.approx(snr, abs=3))
