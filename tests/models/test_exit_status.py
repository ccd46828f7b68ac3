"""`check` gives 0 only for a model that is right on every place that was asked for."""

import numpy as np
import onnx
import pytest
from network_support import mlp, network, planted, record_of
from support import CASES, device, results_in

from autoscan.cli import main

VERDICTS = CASES.with_name("verdicts")
MINE, HOST = "nnadapter.mine-fp32-nchw-t1", "host-fp32-nchw-t1"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(model, *options):
    onnx.save(model, "m.onnx")
    return main(["check", "m.onnx", *options])


def test_a_known_issue_fails_the_model_and_tells_the_way_round(tmp_path, capsys):
    command = ["check", str(VERDICTS / "attention_pool.onnxtxt"), "--place=host"]
    assert main(command) == 1
    record, ending = results_in(tmp_path)[HOST], capsys.readouterr().out.splitlines()[-3:]
    (issue,) = record["known"]
    assert (record["checks"], record["status"]) == ({"known": 1}, "failed")
    assert issue in ending[0]
    assert "disable MatmulTransposeFusion" in ending[1]
    assert main([*command, "--allow-known"]) == 0


@pytest.mark.parametrize(
    ("table", "step"),
    [
        ('[nnadapter.mine]\nonnx_backend = "not_installed"', "not_installed"),
        (planted("mine", 'lacks = "Relu"'), "It lacks r0 (Relu)"),
    ],
    ids=["does not load", "cannot build"],
)
def test_a_named_table_must_pass_beside_another_too(tmp_path, capsys, table, step):
    (tmp_path / "places.toml").write_text(table)
    assert check(mlp(1), "--place=host", "--place=nnadapter.mine") == 2
    assert step in capsys.readouterr().out.rpartition(f"{MINE}: ")[2]


def test_open_sizes_that_a_backend_refuses_name_the_node_and_the_cure(tmp_path, capsys):
    (tmp_path / "places.toml").write_text(planted("mine", 'lacks_open = "Sin"'))
    model = network("g (float[n] x) => (float[n] y) { a = Abs(x) b = Sin(a) y = Neg(b) }")
    assert check(model, "--place=nnadapter.mine") == 2
    *_, where, cure = capsys.readouterr().out.splitlines()
    assert ("b (Sin)" in where, "--fix-shapes" in cure) == (True, True)
    assert check(model, "--place=nnadapter.mine", "--fix-shapes") == 0


def test_an_output_without_a_reference_must_hold_numbers(tmp_path):
    model = network("""g (float[2,2] x) => (float[2,2] t, float[2,2] y) {
        t = Tanh(x) y = com.microsoft.Inverse(x) }""")
    for x, status in ([[1, 2], [3, 4]], 0), ([[1, 2], [3, np.nan]], 2):
        np.savez("in.npz", x=np.float32(x))
        assert check(model, "--inputs=in.npz", "--place=host") == status
    assert "y holds only NaN" in results_in(tmp_path)[HOST]["next_step"]


def test_nan_from_numbers_fails_even_without_a_reference(tmp_path):
    (tmp_path / "places.toml").write_text(device("mine", "nan", op="Inverse"))
    model = network(
        "g (float[2,2] x) => (float[2,2] y) { a = Tanh(x) y = com.microsoft.Inverse(a) }"
    )
    assert check(model, "--place=nnadapter.mine") == 1


def classifier(depth, **options):
    model = mlp(depth, **options)
    model.graph.node.append(onnx.helper.make_node("ArgMax", [f"a{depth - 1}"], ["label"], axis=1))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("label", 7, [8, 1]))
    return model


@pytest.mark.parametrize(("precision", "quantised"), [("fp16", False), ("fp32", True)])
def test_a_classifier_that_answers_0_only_uncut_fails(engine_with, tmp_path, precision, quantised):
    depth = 2 if quantised else 6
    fault = f'node = "a{depth - 1}", factor = 0.0, uncut = true'
    engine = engine_with(planted("bad", fault) + planted("good", ""))
    for table, verdict in ("bad", "mismatch"), ("good", "match"):
        place = f"nnadapter.{table}-{precision}-nchw-t1"
        record = record_of(engine, classifier(depth, quantised=quantised), tmp_path, place)
        assert record["checks"] == {verdict: 1}


def test_a_tolerance_judges_masked_outputs_or_says_why_not(tmp_path, capsys):
    model = network("""g (float[64] x) => (float[64] y) <float big = {100}, float tiny = {1e-8}> {
        up = Add(x, big) down = Sub(up, big) noise = Sub(down, x)
        b = Add(noise, tiny) y = Reciprocal(b) }""")
    assert check(model, "--place=host", "--rtol=0.01") == 0
    assert results_in(tmp_path)[HOST]["checks"] == {"match": 1}
    # Uncut, this device is off by less than a rounding, which the cancellation makes large.
    (tmp_path / "places.toml").write_text(
        planted("mine", 'node = "up", factor = 1.0000001, uncut = true')
    )
    assert check(model, "--place=nnadapter.mine", "--rtol=0.01") == 2
    assert "not to blame for missing the tolerance" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["expand_computed_shape", "zipmap", "stft_rank2"])
def test_what_exporters_write_matches(name):
    assert main(["check", str(VERDICTS / f"{name}.onnxtxt"), "--place=host"]) == 0


@pytest.mark.parametrize("target", ["net/model.onnx", "net/w.bin", "link", "in.npz"])
def test_precision_overwrites_nothing_that_it_read(tmp_path, capsys, target):
    (tmp_path / "net").mkdir()
    onnx.save(mlp(1), "net/model.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "link").hardlink_to("net/w.bin") if target == "link" else None
    np.savez("in.npz", x=np.ones((8, 32), np.float32))
    before = (tmp_path / target).read_bytes()
    assert main(["precision", "net", "--inputs=in.npz", "-o", target]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert (tmp_path / target).read_bytes() == before
