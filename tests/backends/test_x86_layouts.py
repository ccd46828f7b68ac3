import numpy as np
import pytest
import tvm
from x86_support import (  # noqa: F401
    assert_right,
    checked,
    compiled,
    inputs_for,
    model_of,
    no_cache,
)

from autoscan.backends.tvm import layouts
from autoscan.backends.tvm.packing import PACKINGS, pack_array
from autoscan.errors import InternalError

# The shape of a [2, 6, 5, 3] tensor, and of a [20, 35] matrix.
IMAGES = {"nhwc": [2, 5, 3, 6], "nchw4c": [2, 2, 5, 3, 4], "nc1hwc0": [2, 1, 5, 3, 16]}
MATRICES = {"fractalzn": [3, 2, 16, 16], "fractalzz": [2, 3, 16, 16], "fractalnz": [2, 3, 16, 16]}
CONV = model_of("(float[2,3,5,3] x) => (float[] y) { y = Conv(x, w) }", w=(6, 3, 1, 1))


def packed_shapes(model, layout):
    evidence = checked(model, f"x86-fp32-{layout}-t4")
    assert (evidence.fallback, evidence.facts["layout"]) == ({}, layout)
    computing = [name for name in evidence.facts["kernels"] if "pack" not in name]
    assert set(computing) <= set(evidence.facts["packed_kernels"])
    return list(evidence.facts["packed_kernels"].values())


@pytest.mark.parametrize(
    ("layout", "position"),
    [
        ("nhwc", (0, 17, 35, 18)),
        ("nchw4c", (0, 4, 17, 35, 2)),
        ("nc1hwc0", (0, 1, 17, 35, 2)),
        ("fractalzn", (0, 18, 2, 1, 1, 3)),
        ("fractalzz", (0, 18, 1, 2, 1, 3)),
        ("fractalnz", (0, 18, 1, 2, 3, 1)),
    ],
)
def test_an_element_lies_where_the_layout_says(layout, position):
    array = np.arange(20 * 20 * 40).reshape(1, 20, 20, 40)
    assert pack_array(array, PACKINGS[layout], 4)[position] == array[0, 18, 17, 35]


@pytest.mark.parametrize("layout", IMAGES)
def test_a_network_stays_packed_from_end_to_end(layout):
    model = model_of(
        """(float[2,4,10,5] x) => (float[] y) {
            c = Conv <group = 2, pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]> (x, w)
            n = BatchNormalization(c, b, b, b, b)
            r = Relu(n)
            y = MaxPool <kernel_shape = [2, 2]> (r)
        }""",
        w=(6, 2, 3, 2),
        b=(6,),
    )
    shapes = packed_shapes(model, layout)
    assert len(shapes) == 2
    assert IMAGES[layout] in shapes


@pytest.mark.parametrize(
    ("layout", "nodes", "constants"),
    [
        ("nc1hwc0", "y = Conv(x, w)", {"w": (6, 6, 1, 1)}),
        ("nchw4c", "y = Conv <group = 6, pads = [1, 1, 1, 1]> (x, w)", {"w": (6, 1, 3, 3)}),
        ("nchw4c", "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", {}),
        ("nhwc", "y = BatchNormalization(x, b, b, b, b)", {"b": (6,)}),
        ("nc1hwc0", "y = Add(x, row)", {"row": (3,)}),
        ("nchw4c", "y = PRelu(x, slope)", {"slope": (6, 1, 1)}),
        ("nchw4c", "y = Clip(x, low)", {"low": ()}),
        (
            "nchw4c",
            "y = ConvTranspose <group = 2, pads = [1, 0, 1, 0]> (x, w)",
            {"w": (6, 3, 3, 1)},
        ),
        ("nhwc", "y = Max(x, other)", {"other": (5, 1)}),
    ],
)
def test_a_lone_operator_is_packed(layout, nodes, constants):
    model = model_of(f"(float[2,6,5,3] x) => (float[] y) {{ {nodes} }}", **constants)
    assert IMAGES[layout] in packed_shapes(model, layout)


def test_a_global_pool_is_packed():
    model = model_of("(float[2,6,5,3] x) => (float[] y) { y = GlobalAveragePool(x) }")
    assert packed_shapes(model, "nchw4c") == [[2, 2, 1, 1, 4]]


@pytest.mark.parametrize("layout", ["nhwc", "nchw4c"])
def test_upsampling_operators_are_packed(layout):
    model = model_of(
        """(float[1,3,2,3] x) => (float[] y) <float[4] scales = {1, 1, 2, 2}> {
            r = Resize <mode = "linear"> (x, , scales)
            y = ConvTranspose <strides = [2, 3], dilations = [2, 1], output_padding = [1, 0]> (r, w)
        }""",
        w=(3, 5, 2, 2),
    )
    assert packed_shapes(model, layout)


def test_padding_never_divides_by_zero():
    model = model_of("(int32[1,3,2,2] a, int32[3,1,1] b) => (int32[] y) { y = Div(a, b) }")
    assert packed_shapes(model, "nchw4c") == [[1, 1, 2, 2, 4]]


@pytest.mark.parametrize("layout", MATRICES)
def test_padding_stays_out_of_a_chain_of_products(layout):
    model = model_of(
        "(float[20,3] x) => (float[] y) { g = Gemm(x, v, b) s = Sigmoid(g) y = MatMul(s, w) }",
        v=(3, 17),
        b=(17,),
        w=(17, 35),
    )
    assert MATRICES[layout] in packed_shapes(model, layout)


@pytest.mark.parametrize(("a", "b"), [("2,1,3,5", "3,5,4"), ("5", "2,5,4"), ("2,3,5", "5")])
def test_batches_and_vectors_are_multiplied_as_fractals(a, b):
    text = f"(float[{a}] a, float[{b}] b) => (float[] y) {{ m = MatMul(a, b) y = Neg(m) }}"
    assert all(shape[-2:] == [16, 16] for shape in packed_shapes(model_of(text), "fractalzn"))


def test_symbolic_channels_are_packed():
    model = model_of("(float[N,C,2,3] x) => (float[] y) { y = Relu(x) }")
    executable = compiled(model, "x86-fp32-nchw4c-t1")
    for channels in (1, 4, 9):
        inputs = inputs_for(model, N=2, C=channels)
        run = executable.run(inputs, 1)
        assert_right(model, inputs, run.outputs)
        assert run.evidence.facts["layout"] == "nchw4c"


def test_a_layout_does_not_apply_to_other_ranks():
    model = model_of("(float[2,6,5] x) => (float[] y) { y = Relu(x) }")
    assert checked(model, "x86-fp32-nhwc-t1").not_applicable == ("layout",)


def test_an_operator_without_a_packed_form_is_a_fallback():
    model = model_of("(float[2,6,5,3] x) => (float[] y) { y = Softmax(x) }")
    assert checked(model, "x86-fp32-nhwc-t1").fallback == {"layout": "softmax ran in nchw"}


def test_a_silent_fallback_is_noticed_beside_packed_kernels(monkeypatch):
    monkeypatch.setattr(layouts.Packer._cls, "conv", lambda *_: None)
    model = model_of(
        "(float[2,3,5,3] x) => (float[] y) { c = Conv(x, w) y = Relu(c) }", w=(6, 3, 1, 1)
    )
    assert checked(model, "x86-fp32-nchw4c-t1").fallback == {"layout": "conv2d ran in nchw"}


def test_a_fault_of_the_rewrite_is_ours_and_not_blamed_on_tvm(monkeypatch):
    monkeypatch.setattr(layouts, "unpack_tensor", lambda *_: 1 / 0)
    with pytest.raises(InternalError, match=r"ZeroDivisionError.* while packing nn.conv2d"):
        checked(CONV, "x86-fp32-nhwc-t1")


def test_a_rewrite_that_tvm_declines_is_a_fallback(monkeypatch):
    monkeypatch.setattr(layouts, "unpack_tensor", lambda *_: tvm.te.placeholder("no shape"))
    assert "could not pack nn.conv2d" in checked(CONV, "x86-fp32-nhwc-t1").fallback["layout"]
