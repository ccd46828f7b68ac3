"""The reference and the generators of reductions, image, recurrent and attention operators."""

from random import Random

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from autoscan import PrecisionType
from autoscan.generate.drawing import draw_random
from autoscan.generate.features import features_of, labels
from autoscan.ops import spec_of
from autoscan.oracle import Reference, compare
from autoscan.programs.instance import Instance


def expect(text, opset, **inputs):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {text}')
    expectation = Reference(model).expect(inputs)
    assert not expectation.disputed
    return expectation


def instances(op, count):
    random = Random(0)
    for seed in range(count):
        drawn = draw_random(lambda draw: spec_of(op).draw_program(draw, PrecisionType.FP32), random)
        yield Instance(drawn.value, PrecisionType.FP32, seed)


def resized(attributes, x, scale):
    text = f"""(float[{len(x)}] x) => (float[?] y) <float[1] s = {{{scale}}}>
        {{ y = Resize<{attributes}>(x, , s) }}"""
    return expect(text, 19, x=np.float32(x))


def test_resize_takes_positions_from_the_scale_and_not_from_the_size():
    expectation = resized('mode = "linear"', [0, 1, 2], 1.5)
    np.testing.assert_allclose(expectation.outputs[0], [0, 1 / 2, 7 / 6, 11 / 6], rtol=1e-6)
    assert compare(expectation, [np.float32([0, 0.5, 1.1667, 1.8333])]).difference


def test_resize_checks_ties_that_are_exact_and_leaves_the_others_open():
    exact = resized('nearest_mode = "round_prefer_ceil"', [0, 1, 2, 3], 0.5)
    assert exact.outputs[0].tolist() == [1, 3]
    assert not exact.masks[0].any()
    rounded = resized('nearest_mode = "round_prefer_ceil"', [0, 1], 1.5)
    assert rounded.masks[0].tolist() == [False, True, False]


def test_a_nan_must_show_where_it_has_weight_and_must_not_show_far_away():
    expectation = resized('mode = "linear"', [np.nan, 1, 1, 1], 2)
    assert not compare(expectation, [np.float32([np.nan] * 3 + [1] * 5)]).difference
    assert compare(expectation, [np.float32([1] * 8)]).difference
    assert compare(expectation, [np.float32([np.nan] * 3 + [1] * 4 + [np.nan])]).difference


def test_roi_align_takes_the_maximum_of_interpolated_samples():
    expectation = expect(
        """(float[1,1,2,2] x) => (float[1,1,1,1] y) <float[1,4] r = {0, 0, 2, 2}, int64[1] b = {0}>
        { y = RoiAlign<mode = "max", sampling_ratio = 1>(x, r, b) }""",
        16,
        x=np.float32([[[[1, 2], [3, 6]]]]),
    )
    assert expectation.outputs[0].item() == 3


def test_a_reversed_rnn_starts_at_the_end_of_each_sequence():
    expectation = expect(
        """(float[3,2,1] x) => (float[3,1,2,1] y) <float[1,1,1] w = {1}, int32[2] n = {3, 2}>
        { y = RNN<hidden_size = 1, direction = "reverse", activations = ["Relu"]>(x, w, w, , n) }
        """,
        14,
        x=np.float32([[1, 10], [2, 20], [4, 40]])[..., None],
    )
    assert expectation.outputs[0].reshape(3, 2).tolist() == [[7, 30], [6, 20], [4, 0]]
    assert np.flatnonzero(expectation.masks[0]).tolist() == [5]


def test_only_integer_sums_that_may_overflow_are_open():
    most = 2**31 - 1
    expectation = expect(
        "(int32[3,2] x) => (int32[3] y) { y = ReduceSum<axes = [1], keepdims = 0>(x) }",
        11,
        x=np.int32([[most, 1], [most, -1], [most - 1, 1]]),
    )
    assert expectation.masks[0].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("op", "feature"),
    [
        ("Col2Im", "dilations has > 1"),
        ("Resize", "antialias = 1"),
        ("Resize", "keep_aspect_ratio_policy = not_larger"),
        ("Resize", "crop reaches outside"),
        ("GridSample", "padding_mode = reflection"),
        ("Attention", "left_window_size > 1"),
    ],
)
def test_corrections_agree_with_onnx_reference_where_it_is_right(op, feature):
    """It is slow, so the programs are small."""
    compared = 0
    for instance in instances(op, 400):
        if instance.opset < 18 or f"{op}: {feature}" not in labels(features_of(instance)):
            continue
        model, inputs = instance.model(), instance.data_set(0)
        expectation = Reference(model).expect(inputs)
        if not 0 < expectation.outputs[0].size <= 100 or len(expectation.outputs) > 1:
            continue
        if op == "GridSample" and 1 in instance.program.tensors["X"].shape[2:]:
            continue  # it divides by 0 to reflect a lone pixel
        outputs = ReferenceEvaluator(model).run(None, inputs)
        assert not compare(expectation, outputs).difference, onnx.printer.to_text(model)
        if (compared := compared + 1) == 2:
            break
    assert compared


@pytest.mark.parametrize(
    ("op", "feature"),
    [
        ("ReduceProd", "over an empty axis"),
        ("ReduceL1", "over no axis"),
        ("CumSum", "several long rows"),
        ("Resize", "extent times scale is not whole"),
    ],
)
def test_edge_cases_come_within_a_hundred_draws(op, feature):
    assert any(f"{op}: {feature}" in instance.program.tags for instance in instances(op, 100))
