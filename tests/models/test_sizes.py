"""The sizes at which a model with open axes is checked."""

import numpy as np
import onnx
import pytest
from network_support import network, planted
from support import device, results_in

from autoscan.cli import main
from autoscan.programs.feeding import InputWishes
from autoscan.runners.models.sizes import with_generated_data

MINE = "nnadapter.mine-fp32-nchw-t1"
POOLED = network("""g (float[batch,seq] x) => (float y) {
    a = Tanh(x) y = ReduceMean<keepdims = 0>(a) }""")
BAKED = network("""g (float[batch,seq,4] x) => (float[batch,seq,2,2] y)
    <int64[4] to = {0, 8, 2, 2}> { a = Tanh(x) y = Reshape(a, to) }""")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sized(model, **shapes):
    wishes = [InputWishes({name: [size] for name, size in shapes.items()})]
    return with_generated_data(model, [], wishes, 0, extra_sizes=True)


def names(model):
    return [data.name for data in model.data_sets]


def decoder(past="past_key", mask="attention_mask", total="total"):
    return network(f"""g (float[b,new] x, float[b,past] {past}, float[b,"{total}"] {mask})
        => (float[b,?] y) {{ all = Concat<axis = 1>({past}, x) y = Mul(all, {mask}) }}""")


def test_open_axes_get_1_and_odd_sizes_and_named_ones_stay():
    assert names(sized(POOLED)) == ["batch=2, seq=32", "batch=1, seq=1", "batch=3, seq=37"]
    assert names(sized(POOLED, seq=8)) == ["batch=2, seq=8", "batch=1, seq=8", "batch=3, seq=8"]


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (decoder(), {}),
        (decoder("p", "m"), {}),
        (decoder("p", "m", "new + past"), {}),
        (decoder(total="past + 1"), {}),
        (decoder(), {"past": 0}),
        (decoder(), {"total": 40}),
    ],
    ids=["by name", "by trial", "declared", "misdeclared", "no past", "given total"],
)
def test_a_mask_spans_the_past_and_the_new_tokens(model, given):
    model = sized(model, **given)
    lengths = [[x.shape[1] for x in data.inputs.values()] for data in model.data_sets]
    assert len({new for new, _, _ in lengths}) == 3
    assert all(new + past == total for new, past, total in lengths)
    assert not any(misfit.complaint for misfit in model.misfits)


def test_axes_that_weights_set_are_found_and_are_no_fault():
    model = network(
        """g (float[batch,channels,frames] x) => (float[batch,4,50] y) {
        c = Conv<strides = [2]>(x, w) y = Add(c, positions) }""",
        w=np.ones((4, 80, 2), np.float32),
        positions=np.ones(50, np.float32),
    )
    model = sized(model)
    assert names(model) == [f"batch={n}, channels=80, frames=100" for n in (2, 1, 3)]
    assert not any(misfit.complaint for misfit in model.misfits)
    assert "'frames'" in model.remarks[-1]


def test_no_extra_size_is_smaller_than_a_window():
    graph = "g (float[1,1,n] x) => (float[1,1,?] y) { y = MaxPool<kernel_shape = [2]>(x) }"
    assert names(sized(network(graph))) == ["n=32", "n=37"]


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ([], 1, "runs only with seq=8"),
        (["--shape=seq=8", "--shape=seq=5"], 1, "not with batch=2, seq=5"),
        (["--shape=seq=5", "--shape=seq=8"], 1, "not with batch=2, seq=5"),
        (["--shape=seq=8"], 0, "batch=3, seq=8"),
    ],
)
def test_a_baked_length_fails(capsys, options, status, said):
    onnx.save(BAKED, "m.onnx")
    assert main(["check", "m.onnx", "--place=host", *options]) == status
    assert said in capsys.readouterr().out


def test_where_no_sizes_fit_the_axes_and_the_option_are_named(capsys):
    graph = """g (float[n] x) => (float y) <int64 far = {999999}> { y = Gather(x, far) }"""
    onnx.save(network(graph), "m.onnx")
    assert main(["check", "m.onnx", "--place=host"]) == 2
    said = "".join(capsys.readouterr())
    assert ("n=2" in said, "--shape" in said) == (True, True)


def test_a_device_that_keeps_its_first_shape_fails_at_the_second(tmp_path):
    (tmp_path / "places.toml").write_text(planted("mine", "keeps_shape = true"))
    onnx.save(network("g (float[n] x) => (float y) { y = ReduceSum<keepdims=0>(x) }"), "m.onnx")
    assert main(["check", "m.onnx", "--place=nnadapter.mine"]) == 1
    record = results_in(tmp_path)[MINE]
    assert record["data_sets"] == {"n=2": "match", "n=1": "mismatch"}
    assert main(["replay", str(tmp_path / "autoscan-out" / record["failures"][0])]) == 1


def test_a_slight_fault_at_one_size_is_named_with_that_size(tmp_path, capsys):
    (tmp_path / "places.toml").write_text(device("mine", "off", min_size=100))
    onnx.save(network("g (float[b,n] x) => (float[b,n] y) { y = Tanh(x) }"), "m.onnx")
    assert main(["check", "m.onnx", "--place=nnadapter.mine"]) == 1
    assert "at y with b=3, n=37" in capsys.readouterr().out
