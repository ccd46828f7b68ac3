"""Bounds are tight enough for planted faults, and wide enough for any honest arithmetic."""

import numpy as np
import pytest
from oracle_support import expect, floats, model_of, normal, run_ort

from autoscan.oracle import Reference, compare
from autoscan.values import BFLOAT16

PROGRAMS = {
    "add": ("y = Add(a, b)", {"a": (5, 9), "b": (9,)}),
    "tanh": ("y = Tanh(a)", {"a": (5, 9)}),
    "chain": ("m = Mul(a, b) s = Sigmoid(m) y = Sub(s, a)", {"a": (5, 9), "b": (5, 9)}),
    **{f"matmul{k}": ("y = MatMul(a, b)", {"a": (4, k), "b": (k, 4)}) for k in (16, 256, 2048)},
    "softmax": ("y = Softmax(a)", {"a": (3, 17)}),
    "softmax1000": ("y = Softmax(a)", {"a": (2, 1000)}),
    "conv": (
        "y = Conv<pads=[1,1,1,1]>(a, b, c)",
        {"a": (1, 8, 6, 6), "b": (4, 8, 3, 3), "c": (4,)},
    ),
}


def wrong_last(y):
    y = y.copy()
    y.flat[-1] += 0.5 * np.abs(y).max()
    return y


def with_nan(y):
    y = y.copy()
    y.flat[y.size // 2] = np.nan
    return y


def scaled(y):
    return (y * np.float64(1.05 if y.dtype == np.float16 else 1.001)).astype(y.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", PROGRAMS)
def test_onnx_runtime_matches_and_planted_faults_do_not(name, dtype):
    body, shapes = PROGRAMS[name]
    for seed in range(8):
        inputs = {
            n: normal(*shape, dtype=dtype, seed=seed * 3 + i)
            for i, (n, shape) in enumerate(shapes.items())
        }
        model = model_of(body, inputs)
        expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
        assert compare(expectation, [y]).verdict == "match"
        for fault in (wrong_last, with_nan, scaled, np.zeros_like):
            assert compare(expectation, [fault(y)]).verdict == "mismatch", (fault.__name__, seed)


def summed_in_own_type(terms):
    """Term by term along the first axis, as TVM does."""
    total = np.zeros(terms.shape[1:], terms.dtype)
    for term in terms:
        total += term
    return total


DATA = {
    "normal": lambda x: x,
    "positive": np.abs,
    "offset": lambda x: x + 1,
    "constant": lambda x: np.broadcast_to(0.3 + np.abs(x[:1]), x.shape),
    "heavy": lambda x: np.exp(x) / 4,
}
SIZES = [
    (np.float32, 2048),
    (np.float16, 40),
    (np.float16, 300),
    (np.float16, 1000),
    (BFLOAT16, 100),
]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(("dtype", "count"), SIZES)
def test_narrow_accumulation_is_no_false_alarm(dtype, count, data):
    a, b = (DATA[data](normal(count, 24, seed=seed)).astype(dtype) for seed in (1, 2))
    product = expect("y = MatMul(a, b)", a=a.T, b=b)
    total = expect("y = ReduceSum<axes=[0], keepdims=0>(a)", opset=11, a=a)
    for order in (slice(None), slice(None, None, -1)):
        products = summed_in_own_type((a[:, :, None] * b[:, None, :])[order])
        assert compare(product, [products]).verdict == "match"
        assert compare(total, [summed_in_own_type(a[order])]).verdict == "match"


def test_sorted_terms_may_stray_far_from_their_sum():
    a = np.sort(normal(500, 50), axis=0).astype(np.float16) + np.float16(0.1)
    total = expect("y = ReduceSum<axes=[0], keepdims=0>(a)", opset=11, a=a)
    assert compare(total, [summed_in_own_type(a)]).verdict == "match"


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_a_saturated_accumulator_is_a_mismatch(dtype):
    ones = np.ones(4096, dtype)
    stuck = summed_in_own_type(ones)
    assert stuck in (2048, 256)
    for expectation in (
        expect("y = ReduceSum<keepdims=0>(a)", a=ones),
        expect("y = MatMul(a, a)", a=ones),
    ):
        assert compare(expectation, [stuck]).verdict == "mismatch"


def test_moving_data_allows_no_error():
    x = normal(3, 4)
    expectation = expect("t = Transpose(x) y = Concat<axis=0>(t, t)", x=x)
    assert not expectation.bounds[0].any()
    nudged = np.nextafter(expectation.outputs[0], np.float32(9))
    assert compare(expectation, [nudged]).verdict == "mismatch"


def test_errors_move_with_their_elements():
    x = floats(1, 2)
    bound = expect("e = Exp(x) y = Concat<axis=0>(x, e)", x=x).bounds[0]
    assert (bound > 0).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("body", "masked"),
    [
        ("y = Floor(x)", [False, False, False]),
        ("s = Add(x, x) y = Floor(s)", [False, False, False]),
        ("r = Sqrt(x) s = Mul(r, r) y = Cast<to=6>(s)", [True, False, True]),
        ("r = Sqrt(x) s = Mul(r, r) y = Equal(s, x)", [True, True, True]),
        ("y = ArgMax(x)", [False]),
        ("e = Exp(x) y = ArgMax(e)", [True]),
        ("e = Exp(x) y = ArgMin(e)", [False]),
        ("e = Exp(x) v, y = TopK<k=3>(e)", [True, True, False]),
    ],
)
def test_only_what_rounding_may_flip_is_masked(body, masked):
    expectation = expect(body, opset=9 if "TopK" in body else 21, x=floats(3, 0.5, 3))
    assert expectation.masks[0].tolist() == masked
    assert "Floor" not in body or not expectation.bounds[0].any()


def test_an_intermediate_may_overflow_and_an_output_must():
    x = np.array([300, 2], np.float16)
    assert expect("s = Mul(x, x) y = Div(s, x)", x=x).masks[0].tolist() == [True, False]
    squares = expect("y = Mul(x, x)", x=x)
    assert compare(squares, [np.array([np.inf, 4], np.float16)]).verdict == "match"
    assert compare(squares, [np.array([65504, 4], np.float16)]).verdict == "mismatch"


def test_an_attention_mask_is_no_overflow():
    mask = floats(0, 0, np.finfo(np.float32).min)
    expectation = expect("e = Exp(x) s = Add(e, m) y = Softmax(s)", x=normal(3), m=mask)
    assert not expectation.masks[0].any()
    assert expectation.bounds[0].max() < 1e-4


def test_cancellation_that_leaves_no_digits_is_disputed():
    expectation = expect("e = Exp(x) y = Sub(e, c)", x=floats(3e-7), c=floats(1))
    assert "zeros would pass" in compare(expectation, expectation.outputs).reason
    assert compare(expectation, [floats(0.5)]).verdict == "mismatch"


def test_quantised_results_get_a_step_only_where_rounding_may_flip():
    body = "e = Exp(x) q = QuantizeLinear(e, s) y = DequantizeLinear(q, s)"
    expectation = expect(body, x=np.log(floats(1.25, 2.1)), s=np.array(0.5, np.float32))
    for y in (floats(1, 2), floats(1.5, 2)):
        assert compare(expectation, [y]).verdict == "match"
    message = compare(expectation, [floats(1, 2.5)]).difference.message
    assert "quantisation steps: 1 off, 0 allowed" in message


def test_a_tie_in_exact_operands_is_quantised_to_even():
    expectation = expect("y = QuantizeLinear(x, s)", x=floats(1.25), s=np.array(0.5, np.float32))
    assert expectation.outputs[0] == 2
    assert compare(expectation, [np.array([3], np.uint8)]).verdict == "mismatch"


def test_a_deep_network_keeps_a_useful_bound():
    weights, body = {"g": np.ones(32, np.float32)}, ""
    for i in range(24):
        weights[f"w{i}"] = normal(32, 32, seed=i) / np.float32(32**0.5)
        body += f"""m{i} = MatMul(x{i}, w{i}) r{i} = Relu(m{i}) a{i} = Add(r{i}, x{i})
            x{i + 1} = LayerNormalization(a{i}, g) """
    inputs = {"x0": normal(4, 32)}
    model = model_of(body, inputs, "x24", weights=weights)
    expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, [y * np.float32(1.01)]).verdict == "mismatch"


def test_an_operator_without_a_rule_gets_a_sampled_bound():
    inputs = {"x": normal(5, 2, 4), "w": normal(1, 12, 4), "r": normal(1, 12, 3)}
    model = model_of("y = LSTM<hidden_size=3>(x, w, r)", inputs)
    expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, [scaled(y)]).verdict == "mismatch"


def test_a_variance_may_be_summed_term_by_term_from_equal_deviations():
    x = np.zeros(4095, np.float32)
    x[2030] = 17
    deviations = x - x.mean()
    variance = np.cumsum(deviations**2, dtype=np.float32)[-1] / np.float32(x.size)
    y = deviations / np.sqrt(variance + np.float32(1e-5))
    expectation = expect("y = LayerNormalization(x, scale)", x=x, scale=np.ones_like(x))
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, [y * np.float32(1.001)]).verdict == "mismatch"


def test_an_elimination_may_round_where_the_matrix_has_zeros():
    random = np.random.default_rng(0)
    shape = (2000, 8, 8)
    x = np.round(normal(*shape) * 80 * 10.0 ** random.integers(-2, 1, shape))
    inputs = {"x": (x * (random.random(shape) < 0.3)).astype(np.float32)}
    model = model_of("y = Det(x)", inputs)
    expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, [scaled(y)]).verdict == "mismatch"


@pytest.mark.parametrize(("steps", "verdict"), [(1, "mismatch"), (2, "match")])
def test_a_recurrent_state_that_overflows_is_masked_if_it_may_be_used_again(steps, verdict):
    body = '"", y = RNN<hidden_size=1, activations=["Relu"]>(x, w, w)'
    x = np.tile(floats(1e38, 1, 2).reshape(1, 3, 1), (steps, 1, 1))
    expectation = expect(body, x=x, w=np.full((1, 1, 1), 8, np.float32))
    y = expectation.outputs[0].copy()
    y[0, 0] = np.nan
    assert compare(expectation, [y]).verdict == verdict
    assert compare(expectation, [scaled(y)]).verdict == "mismatch"


@pytest.mark.parametrize("hidden", range(1, 5))
def test_a_recurrent_activations_errors_add_up_where_they_might_cancel(hidden):
    """y = (1 - z) g + z h with z = 64, where h is the g of the step before."""
    weights = np.repeat(np.float32([[64, 0], [0, 0], [0, -30]]), hidden, 0)[None]
    inputs = {"x": np.float32([[[0, 1], [0, 0]], [[1, 1], [0, 0]]]), "w": weights}
    inputs["r"] = np.zeros((1, 3 * hidden, hidden), np.float32)
    body = f'y = GRU<hidden_size={hidden}, activations=["Relu", "Sigmoid"]>(x, w, r)'
    expectation = Reference(model_of(body, inputs)).expect(inputs)
    y = expectation.outputs[0].copy()
    y[1, :, 0] += 63 * 2.0**-22
    assert compare(expectation, [y]).verdict == "match"
    y[1, :, 0] += 1e-3
    assert compare(expectation, [y]).verdict == "mismatch"


def test_what_follows_an_overflow_inside_an_lstm_is_masked():
    """The cell's state overflows, and an output gate of 0 then makes NaN of it."""
    w = floats(1, -1, 1, 1).reshape(1, 4, 1)
    inputs = {"x": floats([[1e20], [2]]), "w": w, "r": 0 * w}
    model = model_of('y = LSTM<hidden_size=1, activations=["Relu","Relu","Relu"]>(x, w, r)', inputs)
    expectation = Reference(model).expect(inputs)
    assert expectation.masks[0].ravel().tolist() == [True, False]
    assert compare(expectation, [floats([[[np.nan], [0]]])]).verdict == "match"


def test_a_step_of_a_narrow_batch_normalisation_may_overflow():
    def one(value):
        return np.float16([value])

    operands = {"s": one(0.01), "b": one(0), "m": one(0), "v": one(1e-4)}
    expectation = expect(
        "y = BatchNormalization(x, s, b, m, v)", x=np.float16([[900], [2]]), **operands
    )
    assert expectation.masks[0].ravel().tolist() == [True, False]


def test_onnx_runtime_may_keep_what_would_underflow_between_fp16_nodes():
    inputs = {"x": floats(5.7e-9, 1), "w": np.float16([69.5, 1])}
    model = model_of("a = Cast<to=10>(x) y = Mul(a, w)", inputs)
    expectation = Reference(model).expect(inputs)
    assert compare(expectation, [np.float16([4.2e-7, 1])]).verdict == "match"
    assert compare(expectation, [np.float16([1e-6, 1])]).verdict == "mismatch"


def test_a_fusion_may_regroup_two_additions_that_cancel():
    """ONNX Runtime's SkipLayerNormalization adds the bias last."""
    weights = {"b": normal(8) * 100, "g": normal(8)}
    inputs = {"x": np.tile(-weights["b"], (2, 3, 1)), "s": normal(2, 3, 8) / 100}
    body = "a = Add(x, b) c = Add(a, s) y = LayerNormalization(c, g, g)"
    model = model_of(body, inputs, weights=weights)
    expectation, (y,) = Reference(model).expect(inputs), run_ort(model, inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert compare(expectation, [y * np.float32(1.02)]).verdict == "mismatch"
