import itertools
import math

import numpy as np
import onnx.parser
import pytest
from oracle_support import expect, floats, model_of, normal, run_ort
from support import recorded_case

from autoscan import Place
from autoscan.oracle import Reference, compare, step

WINDOWS = [
    'auto_pad="SAME_UPPER", strides=[2,1]',
    'auto_pad="SAME_LOWER", strides=[2,2]',
    'auto_pad="VALID", strides=[1,3]',
    "pads=[1,0,2,1], strides=[2,3], dilations=[2,1]",
]
NODES = [
    *(
        f"y = {op}<{window}, group=2>(x, w, b)"
        for op, window in itertools.product(("Conv", "ConvTranspose"), WINDOWS)
        if (op, window) != ("ConvTranspose", WINDOWS[2])
    ),
    "y = ConvTranspose<strides=[2,2], output_shape=[14,16], group=2>(x, w)",
    "y = ConvTranspose<strides=[3,2], output_padding=[2,1], pads=[1,0,0,1]>(x, w)",
    *(
        f"{node}, {window}, kernel_shape=[3,2]>(x)"
        for node in (
            "y, i = MaxPool<storage_order=1",
            "y, i = MaxPool<ceil_mode=1",
            "y = AveragePool<ceil_mode=1, count_include_pad=1",
            "y = AveragePool<count_include_pad=0",
            "y = LpPool<p=3",
        )
        for window in WINDOWS
        if "ceil" not in node or "auto_pad" not in window
    ),
    "y, m, v = BatchNormalization<training_mode=1>(x, b, b, b, b)",
]


@pytest.mark.parametrize("node", NODES)
def test_corrections_agree_with_onnx_runtime(node):
    inputs = {"x": normal(2, 4, 7, 8), "w": normal(4, 2, 3, 3), "b": np.abs(normal(4))}
    model = model_of(node, inputs, node.split("=")[0].replace(",", ""))
    comparison = compare(Reference(model).expect(inputs), run_ort(model, inputs))
    assert (comparison.verdict, comparison.masked) == ("match", 0), comparison


@pytest.mark.parametrize("scale", [1, 2.0**-600])
def test_a_long_global_norm_is_exact_to_the_last_digits(scale):
    x = np.linspace(-300, 300, 5001).reshape(1, 1, -1)
    (expected,) = expect("y = GlobalLpPool<p=3>(x)", x=x * scale).outputs
    norm = math.fsum(np.abs(x.ravel()) ** 3) ** (1 / 3)
    assert expected.item() / scale == pytest.approx(norm, rel=2e-15)


def test_a_mean_of_integers_is_exact_and_cut_towards_zero():
    x = np.array([[2**54 + 1, 2**54 + 1], [-3, -4]])
    expectation = expect("y = ReduceMean<axes=[1], keepdims=0>(x)", opset=13, x=x)
    assert expectation.outputs[0].tolist() == [2**54 + 1, -3]


def test_the_largest_integers_survive_a_cast_to_text_and_back():
    x = np.array([0, 2**64 - 2], np.uint64)
    assert expect("t = Cast<to=8>(x) y = Cast<to=13>(t)", x=x).outputs[0].tolist() == x.tolist()


def test_outputs_that_are_left_out_raise_no_objection():
    node = '"", "", y = LSTM<hidden_size=1>(x, w, w)'
    assert expect(node, x=normal(1, 1, 1), w=normal(1, 4, 1)).objection is None


def test_slice_clamps_a_backward_start_to_the_first_element():
    start, end, axis, step = (np.array([value]) for value in (-9, -99, 0, -1))
    expectation = expect("y = Slice(x, s, e, a, t)", x=floats(5, 6), s=start, e=end, a=axis, t=step)
    assert expectation.outputs[0].tolist() == [5]


def test_softmax_spans_the_later_axes_before_opset_13():
    x = np.zeros((1, 2, 2), np.float32)
    assert (expect("y = Softmax<axis=1>(x)", opset=12, x=x).outputs[0] == 0.25).all()
    assert (expect("y = Softmax<axis=1>(x)", opset=13, x=x).outputs[0] == 0.5).all()


@pytest.mark.parametrize(("a", "b"), [(1, 0), (-(2**31), -1)])
def test_an_undefined_division_is_not_to_be_run(a, b):
    expectation = expect("y = Div(a, b)", a=np.array(a, np.int32), b=np.array(b, np.int32))
    assert expectation.undefined
    assert "Div" in expectation.disputed


def test_shapes_come_from_the_inputs_and_trace_keeps_declared_types():
    reference = Reference(
        onnx.parser.parse_model(
            """<ir_version: 10, opset_import: ["" : 21]> g (float[N] x) => (float16[7] y)
            <float w = {3}> { m = Mul(x, w) y = Cast<to=10>(m) }"""
        )
    )
    for size in (1, 4):
        expectation = reference.expect({"x": normal(size)})
        assert (expectation.disputed, expectation.outputs[0].shape) == (None, (size,))
    types = {name: value.dtype.name for name, value in reference.trace({"x": normal(2)}).items()}
    assert types == {"x": "float32", "w": "float32", "m": "float32", "y": "float16"}


def test_bounds_pass_through_loops_and_branches():
    body = """
        y, z = Loop<body = b (int64 i, bool go, float[3] s) => (bool on, float[3] t, float[3] u) {
            on = Identity(go)
            t = If<then_branch = p () => (float[3] a) { a = Sin(s) },
                   else_branch = q () => (float[3] e) { e = Neg(s) }>(c)
            u = Add(t, x)
        }>(n, c, x)"""
    inputs = {"x": normal(3), "n": np.array(4), "c": np.array(True)}
    model = model_of(body, inputs, "y z")
    expectation, (y, z) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y, z]).verdict == "match"
    assert compare(expectation, [y, z * np.float32(1.001)]).verdict == "mismatch"


def test_a_condition_of_several_elements_is_disputed():
    body = """y = If<then_branch = p () => (float[3] a) { a = Sin(x) },
                     else_branch = q () => (float[3] e) { e = Neg(x) }>(c)"""
    assert "has 2 elements" in expect(body, x=normal(3), c=np.array([True, False])).disputed


def test_a_shape_that_rounding_decides_is_disputed():
    body = "r = Sqrt(x) s = Mul(r, r) d = Sub(s, x) y = NonZero(d)"
    assert "NonZero" in expect(body, x=floats(2, 3)).disputed


@pytest.mark.parametrize(
    "body",
    ["y = Softmax(x)", "e = Exp(x) y = Add(e, b)", "y = Softmax<axis=0>(x)", "y = Mul(b, x)"],
)
def test_large_tensors_give_the_same_in_batches(body, monkeypatch):
    inputs = {"x": normal(6, 6), "b": normal(6)}
    whole = expect(body, **inputs)
    monkeypatch.setattr(step, "BATCH_ELEMENTS", 12)
    batched = expect(body, **inputs)
    np.testing.assert_array_equal(batched.outputs[0], whole.outputs[0])
    np.testing.assert_array_equal(batched.bounds[0], whole.bounds[0])


RANDOM = {
    "y = RandomUniformLike<low=1.0, high=3.0>(x)": [lambda y: y + 0.1, lambda y: 1 + (y - 1) / 2],
    "y = RandomNormalLike<mean=1.0, scale=2.0>(x)": [
        lambda y: y - 1,
        lambda y: y / 2,
        np.zeros_like,
    ],
    "y = Multinomial<sample_size=2000>(l)": [lambda y: y + 1, lambda y: 2 - y],
    "y = Dropout(x, r, t)": [lambda y: y * 0.75, np.zeros_like],
}


@pytest.mark.parametrize("node", RANDOM)
def test_random_operators_are_held_to_their_law(node):
    inputs = {
        "x": normal(4000),
        "l": floats(0, 1, 2)[None],
        "r": np.array(0.25, np.float32),
        "t": np.array(True),
    }
    model = model_of(node, inputs)
    expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, expectation.outputs).verdict == "match"
    for fault in RANDOM[node]:
        assert compare(expectation, [fault(y)]).verdict == "mismatch"


def test_bernoulli_upside_down_is_caught_and_what_follows_chance_is_masked():
    chances = np.random.default_rng(1).random(2000, np.float32)
    expectation = expect("y = Bernoulli(p) z = Exp(y)", "y z", p=chances)
    y, z = expectation.outputs
    assert expectation.masks[1].all()
    assert compare(expectation, [y, z + 5]).verdict == "disputed"
    assert compare(expectation, [1 - y, z]).verdict == "mismatch"


def test_a_division_by_a_sum_that_overflowed_is_not_to_be_run():
    body = "s = ReduceSum(a) y = Div(a, s)"
    assert expect(body, a=np.array([2**30] * 3, np.int32)).undefined
    assert not expect(body, a=np.array([2**20] * 3, np.int32)).undefined


def test_a_local_function_keeps_the_defaults_of_its_attributes():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 18, "lib" : 1]>
        g (float[1] x) => (float[1] a, float[1] b, float[1] c, float[1] d) {
            a = lib.leaky(x)
            b = lib.leaky<slope = 2.0>(x)
            c = lib.outer(x)
            d = lib.outer<given = 3.0>(x)
        }
        <domain: "lib", opset_import: ["" : 18]>
        leaky <slope: float = 0.5> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }
        <domain: "lib", opset_import: ["" : 18, "lib" : 1]>
        outer <given> (v) => (w) { w = lib.leaky<slope: float = @given>(v) }"""
    )
    outputs = Reference(model).expect({"x": floats(-1)}).outputs
    assert [y.item() for y in outputs] == [-0.5, -2, -0.5, -3]


@pytest.mark.parametrize(
    ("name", "verdict"), [("function_default_attr", "match"), ("resize_rounded_size", "disputed")]
)
def test_a_right_backend_is_not_blamed(name, verdict, engine):
    case, inputs = recorded_case(name, x=-1)
    assert engine.judge(case, Place.parse("host-fp32-nchw-t1"), inputs).verdict == verdict


@pytest.mark.parametrize(("scale", "is_open"), [(0.7, True), (0.75, False), (0.1, False)])
def test_only_a_size_that_rounding_decides_is_disputed(scale, is_open):
    expectation = expect("y = Resize(x, , s)", x=normal(10), s=floats(scale))
    assert ("makes 6 or 7" in (expectation.disputed or "")) == is_open


def test_a_scale_of_zero_is_not_to_be_run():
    assert expect("y = Resize(x, , s)", x=floats(1, 2), s=floats(0)).undefined


def test_a_split_whose_sizes_do_not_add_up_is_undefined():
    def split(*sizes):
        return expect("y, z = Split(x, s)", x=floats(1, 2, 3, 4), s=np.array(sizes))

    assert split(1, 1).undefined
    assert not split(1, 3).undefined


def test_stft_takes_a_real_signal_without_its_last_axis():
    inputs = {"x": normal(2, 60), "step": np.array(5), "w": normal(20)}
    model = model_of("y = STFT(x, step, w)", inputs)
    expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, [y * np.float32(1.01)]).verdict == "mismatch"


def test_a_region_of_an_image_that_is_not_there_is_undefined():
    rois = floats([3, 0, 0, 1, 1])
    assert expect(
        "y = MaxRoiPool<pooled_shape=[1,1]>(x, r)", x=normal(1, 1, 2, 2), r=rois
    ).undefined
