"""What is masked or NaN proves nothing, and a masked element cannot be just anything."""

import numpy as np
import pytest
from oracle_support import expect, floats, model_of, normal, run_ort
from report_support import record
from support import case_of, recorded_case

from autoscan import Place
from autoscan.oracle import Reference, compare, step
from autoscan.programs.retyping import retyped, retyped_inputs
from autoscan.records import folders
from autoscan.records.checks import Case, Check
from autoscan.report.terminal import check_counts

INF, NAN = np.inf, np.nan
HOST = Place.parse("host-fp32-nchw-t1")


def test_a_right_output_does_not_vouch_for_a_masked_one():
    case, inputs = recorded_case("masked_output")
    expectation, (y, shape) = case.expect(inputs), run_ort(case.model, inputs)
    comparison = compare(expectation, [y, shape])
    assert comparison.verdict == "disputed"
    assert "every element of y is masked" in comparison.reason
    assert "RandomNormalLike" in comparison.reason
    assert compare(expectation, [np.full_like(y, 777), shape]).verdict == "mismatch"


POOL = "p, y = MaxPool<kernel_shape=[2], strides=[2]>(x)"
TIED = "r = Sqrt(x) s = Mul(r, r)"
NEAREST = 'mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"'
# The nodes, their inputs, the masked element, values that it may have, and values that it may not.
MASKED = [
    (POOL, {"x": floats([[1, 1, 1, 0]])}, 0, [0, 1], [2, 99, -1]),
    ("y = MaxPool<kernel_shape=[2]>(x)", {"x": floats([[NAN, 1, 5]])}, 0, [NAN, 1], [5, 0.5]),
    (
        "m = MaxPool<kernel_shape=[2]>(x) p, y = MaxPool<kernel_shape=[2]>(m)",
        {"x": floats([[NAN, 0, 2]])},
        0,
        [0, 1],
        [2, -1],
    ),
    (
        "y = Clip(x, a)",
        {"x": floats(INF, 1), "a": np.float32(0)},
        0,
        [INF, 3.4028235e38],
        [-5, NAN],
    ),
    (
        "c = Clip(x, a) y = Transpose(c)",
        {"x": floats([1, INF], [1, 1]), "a": np.float32(0)},
        2,
        [INF],
        [-5],
    ),
    (f"{TIED} y = ArgMax<axis=1>(s)", {"x": floats([2, 2, 1], [1, 2, 3])}, 0, [0, 1], [2, 3, -1]),
    (f"{TIED} v, y = TopK(s, k)", {"x": floats(9, 2, 2, 1), "k": np.array([2])}, 1, [1, 2], [0, 3]),
    (f"{TIED} y = Cast<to=6>(s)", {"x": floats(2, 2.5)}, 0, [1, 2], [0, 77]),
    (f"{TIED} c = Less(s, x) y = Where(c, x, r)", {"x": floats(4.5)}, 0, [4.5], [0, 9]),
    ("y = Sign(x)", {"x": floats(NAN, -2)}, 0, [NAN, 0, 1, -1], [0.5, 2, INF]),
    ("y = HardSigmoid(x)", {"x": floats(NAN, 1)}, 0, [NAN, 0, 1], [0.5, 2]),
    ("y = Max(x, z)", {"x": floats(NAN, 1), "z": floats(4)}, 0, [NAN, 4], [1, 0, -INF]),
    ("y = ArgMax(x)", {"x": floats(7, 1, NAN, 2, 3)}, 0, [0, 2, 4], [1, 3, 5, -1]),
    (
        "y = ArgMin<axis=1, keepdims=0, select_last_index=1>(x)",
        {"x": floats([2, 1, NAN, 3], [1, 2, 3, 4])},
        0,
        [1, 2, 3],
        [0, 4],
    ),
    (
        'y = ScatterElements<reduction="max">(x, i, u)',
        {"x": floats(7, 0), "i": np.array([0, 0, 1]), "u": floats(NAN, 2, 5)},
        0,
        [NAN, 7, 2],
        [5, 0, -INF],
    ),
    (
        'y = ScatterND<reduction="min">(x, i, u)',
        {"x": floats(NAN, 0), "i": np.array([[0]]), "u": floats(3)},
        0,
        [NAN, 3],
        [0, INF],
    ),
    ("y = Softmax(x)", {"x": floats([1, INF], [1, 2])}, 0, [0, NAN], [0.5]),
    ("y = Gelu(x)", {"x": floats(-INF, 1)}, 0, [0, NAN], [3, -INF]),
    (
        "y = ScatterElements(x, i, u)",
        {"x": floats(0, 0), "i": np.array([0, 0, 1]), "u": floats(1, 3, 9)},
        0,
        [1, 3],
        [0, 2, 9],
    ),
    (
        f"y = Resize<{NEAREST}>(x, , , n)",
        {"x": np.arange(26, dtype=np.float32), "n": np.array([64])},
        32,
        [12, 13],
        [12.5, 14, 777],
    ),
]


@pytest.mark.parametrize(("body", "inputs", "at", "possible", "impossible"), MASKED)
def test_a_masked_element_must_be_possible(body, inputs, at, possible, impossible):
    expectation = expect(body, **{name: np.asarray(x) for name, x in inputs.items()})
    assert expectation.masks[0].flat[at]
    for value in (*possible, *impossible):
        y = expectation.outputs[0].copy()
        y.flat[at] = value
        is_wrong = compare(expectation, [y]).verdict == "mismatch"
        assert is_wrong == any(value is each for each in impossible), value


@pytest.mark.parametrize(("width", "is_open"), [(3, True), (6, False)])
def test_whether_tf_half_pixel_shifts_an_axis_that_keeps_its_size_is_open(width, is_open):
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">'
    inputs = {"x": floats([[0, 0, -1]]), "e": floats(), "n": np.array([1, 1, width])}
    assert expect(f"{body}(x, e, e, n)", opset=11, **inputs).masks[0].all() == is_open


def test_an_unsigned_resize_may_saturate_where_it_would_round_to_minus_one():
    inputs = {"x": np.uint32([[[0, 0, 7, 7]]]), "n": np.array([1, 1, 8])}
    expectation = expect('y = Resize<mode="cubic">(x, , , n)', **inputs)
    saturated = np.uint32([[[0, 0, 0, 2, 5, 8, 7, 7]]])  # the third is -0.74
    assert compare(expectation, [saturated]).verdict != "mismatch"
    assert compare(expectation, [saturated + 3]).verdict == "mismatch"


def test_a_nan_that_meets_no_number_in_a_scatter_must_stay():
    inputs = {"x": floats(NAN, NAN, 1), "i": np.array([0]), "u": floats(NAN)}
    expectation = expect('y = ScatterElements<reduction="max">(x, i, u)', **inputs)
    assert not expectation.masks[0].any()


# Windows of 2 with a stride of 5 leave 3 of 10 elements out. They may start at 0, 1 or 2.
SHORT_WINDOWS = '<kernel_shape=[2], strides=[5], auto_pad="SAME_UPPER">(x)'
POOLS = {"MaxPool": np.max, "AveragePool": np.mean, "LpPool": np.linalg.norm}


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize(
    ("starts", "verdict"),
    [
        ((0, 5), "match"),
        ((1, 6), "match"),
        ((2, 7), "match"),
        ((3, 8), "mismatch"),
        ((0, 6), "mismatch"),
    ],
)
def test_negative_padding_may_be_dropped_or_split_but_alike_for_all_windows(op, starts, verdict):
    x = np.arange(1, 11, dtype=np.float32)
    y = floats([[POOLS[op](x[start : start + 2]) for start in starts]])
    comparison = compare(expect(f"y = {op}{SHORT_WINDOWS}", x=x.reshape(1, 1, -1)), [y])
    assert (comparison.verdict, comparison.compared) == (verdict, 2)


def test_the_indices_of_shifted_windows_count_from_the_start_of_the_input():
    expectation = expect(f"p, y = MaxPool{SHORT_WINDOWS}", x=floats([range(10)]))
    verdicts = [compare(expectation, [np.array([[[i, i + 5]]])]).verdict for i in range(5)]
    assert verdicts == ["mismatch", "match", "match", "match", "mismatch"]


def test_a_pool_whose_padding_is_not_negative_has_one_answer():
    assert not expect(f"y = MaxPool{SHORT_WINDOWS}", x=normal(1, 1, 7)).masks[0].any()


def test_possible_values_survive_batches(monkeypatch):
    monkeypatch.setattr(step, "BATCH_ELEMENTS", 4)
    x = normal(4, 4)
    x[1, 0] = INF
    expectation = expect("y = Clip(x, a)", x=x, a=np.zeros((), np.float32))
    assert compare(expectation, [np.maximum(x, 0)]).verdict == "match"
    assert compare(expectation, [np.where(x == INF, -5, np.maximum(x, 0))]).verdict == "mismatch"


def test_tied_indices_are_a_full_check():
    x = np.ones((1, 1, 4), np.float32)
    comparison = compare(expect(POOL, x=x), [np.array([[[1, 2]]])])
    assert (comparison.verdict, comparison.compared, comparison.masked) == ("match", 2, 0)


def test_the_share_compared_is_shown(engine):
    case, inputs = recorded_case("resize_nearest_26_64")
    check = engine.check(case, HOST, inputs)
    assert (check.verdict, check.comparison.share) == ("match", "98.4% (1 masked)")
    counted = record("Abs", elements={"compared": 99_999, "masked": 1})
    assert check_counts([counted]).endswith("99.9% (1 masked)")


def test_only_nan_is_no_match_and_the_constant_that_overflows_is_named():
    case, inputs = recorded_case("all_nan_fp16", mask=1)
    model = retyped(case.model, np.dtype(np.float16))
    expectation = Reference(model).expect(retyped_inputs(model, inputs))
    comparison = compare(expectation, [np.full((2, 4), NAN, np.float16)])
    assert comparison.verdict == "disputed"
    assert "the constant 'big' is infinite: it overflows float16" in comparison.reason
    difference = compare(expectation, [np.ones((2, 4), np.float16)]).difference
    assert "the constant 'big'" in difference.message


@pytest.mark.parametrize(
    ("body", "x", "origin"),
    [
        ("e = Exp(x) y = Sub(e, e)", [20, 30], "the node 'e' (Exp) overflows float16"),
        ("l = Log(x) y = Neg(l)", [-1, -2], "the node 'l' (Log) gives NaN from finite operands"),
        ("y = ReduceSum(x)", [1, NAN], "the input 'x' holds NaN"),
    ],
)
def test_the_origin_of_nan_is_named_though_another_output_matches(body, x, origin):
    inputs = {"x": np.array(x, np.float16)}
    expectation = Reference(model_of(f"{body} s = Shape(x)", inputs, "s y")).expect(inputs)
    comparison = compare(expectation, expectation.outputs)
    assert (comparison.verdict, comparison.agrees) == ("disputed", True)
    assert origin in comparison.reason


def test_a_saved_failure_does_not_leave_an_impossible_value_open(engine):
    inputs = {"x": floats(INF, INF, 1), "a": np.zeros((), np.float32)}
    case = Case(model_of("y = Clip(x, a)", inputs))
    expectation, outputs = case.expect(inputs), [floats(-5, INF, 1)]
    comparison = compare(expectation, outputs)
    check = Check(case, HOST, inputs, "mismatch", expectation=expectation, comparison=comparison)
    saved = folders._bounds(check, engine.config.tables["host"])
    assert saved["open_0"].tolist() == [False, True, False]


OFF_CENTRE = np.float32(1e4) + np.random.default_rng(0).standard_normal((2, 2, 16), np.float32)
NORMS = {
    "LayerNormalization(x, s)": 16,
    "InstanceNormalization(x, s, s)": 2,
    "GroupNormalization<num_groups=1>(x, s, s)": 2,
    "MeanVarianceNormalization<axes=[2]>(x)": 1,
}


@pytest.mark.parametrize("node", NORMS)
def test_a_large_mean_masks_nothing_in_a_normalisation(node):
    expectation = expect(f"y = {node}", x=OFF_CENTRE, s=np.ones(NORMS[node], np.float32))
    y = expectation.outputs[0].copy()
    assert compare(expectation, [y]).masked == 0
    assert compare(expectation, [y * np.float32(1.2)]).verdict == "mismatch"
    y[0, 0] = NAN
    assert compare(expectation, [y]).verdict == "mismatch"


def test_epsilon_keeps_a_constant_row_finite():
    x = np.vstack([np.full(16, 12345.678, np.float32), OFF_CENTRE[0]])
    expectation = expect("y = LayerNormalization<epsilon=1e-12>(x, s)", x=x, s=x[0] * 0 + 1)
    assert not expectation.masks[0].any()


@pytest.mark.parametrize("wrong", [NAN, INF])
@pytest.mark.parametrize(
    "rest",
    [
        "y = Where(e, x, r)",
        "w = Where(e, x, r) y = Transpose(w)",
        "w = Where(e, x, r) a = Add(w, x) y = Tanh(a)",
        "c = Cast<to=1>(e) y = Mul(c, x)",
        "i = Cast<to=7>(s) y = Gather(x, i)",
        "y = Hardmax(s)",
    ],
)
def test_what_only_a_flip_leaves_open_is_still_a_number(rest, wrong):
    expectation = expect(f"{TIED} e = Equal(s, x) {rest}", x=floats(2, 2, 0))
    y = expectation.outputs[0].copy()
    assert expectation.masks[0][0]
    assert not compare(expectation, [y]).difference
    y[0] = wrong
    assert compare(expectation, [y]).verdict == "mismatch"


def test_all_nan_fails_although_there_is_no_reference():
    ordinary, odd = (expect("y = NoSuchOperator(x)", x=floats(x, 2)) for x in (1, NAN))
    assert "y is all NaN" in compare(ordinary, [floats(NAN, NAN)]).difference.message
    assert compare(ordinary, [floats(NAN, 1)]).verdict == "disputed"
    assert compare(odd, [floats(NAN, NAN)]).verdict == "disputed"


def test_what_may_be_nan_may_be_cast_to_any_integer():
    expectation = expect("h = HardSigmoid(x) y = Cast<to=6>(h)", x=floats(NAN, 9))
    assert compare(expectation, [np.int32([-(2**31), 1])]).difference is None


def test_an_infinite_scale_leaves_open_only_the_elements_whose_sign_is_in_doubt():
    graph = "g (float[1,3] x, float[3] s) => (float[1,3] y) { y = LayerNormalization(x, s) }"
    case, inputs = case_of(graph, x=[[9990, 10000.001, 10010]], s=[np.inf] * 3)
    assert case.expect(inputs).masks[0].tolist() == [[False, True, False]]


@pytest.mark.parametrize(("got", "verdict"), [(0, "match"), (-np.inf, "match"), (-1, "mismatch")])
def test_gelu_of_minus_infinity_may_keep_it(got, verdict):
    graph = 'g (float[2] x) => (float[2] y) { y = Gelu<approximate = "tanh">(x) }'
    case, inputs = case_of(graph, x=[-np.inf, 20])
    assert compare(case.expect(inputs), [np.float32([got, 20])]).verdict == verdict
