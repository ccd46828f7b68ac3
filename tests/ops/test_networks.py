"""Worked values for products and normalisations, and the edge cases that windows reach."""

import random

import numpy as np
import onnx
import pytest

from autoscan.generate.drawing import draw_random
from autoscan.ops import spec_of
from autoscan.oracle import Reference
from autoscan.places import PrecisionType

OPEN = "open"
INF, NAN = np.inf, np.nan


def result(call, opset, **inputs):
    """The reference's result as a flat list, with OPEN where any value is right."""
    infos = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in inputs.items()
    ]
    node = onnx.parser.parse_node(f"y = {call}")
    graph = onnx.helper.make_graph([node], "worked", infos, [onnx.ValueInfoProto(name="y")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    expectation = Reference(model).expect(inputs)
    assert expectation.disputed is None
    return (
        np.where(expectation.masks[0], OPEN, expectation.outputs[0].astype(object)).ravel().tolist()
    )


def test_integer_gemm_keeps_its_low_bits():
    a, b = np.array([[2**55 + 1]]), np.array([[1]])
    assert result("Gemm<alpha = 3.0>(a, b)", 13, a=a, b=b) == [3 * 2**55 + 3]


@pytest.mark.parametrize(("opset", "second"), [(13, OPEN), (29, 3)])
def test_only_the_newest_gemm_says_that_beta_zero_hides_nan(opset, second):
    operands = {"a": np.ones((1, 1)), "b": np.array([[2.0, 3.0]]), "c": np.array([1, NAN])}
    assert result("Gemm<beta = 0.0>(a, b, c)", opset, **operands) == [2, second]


def test_zero_times_infinity_in_a_matmul_is_nan():
    assert np.isnan(result("MatMul(a, b)", 13, a=np.zeros(1), b=np.full((1, 2), INF))).all()


def test_an_einsum_of_infinity_is_open_where_the_order_matters():
    a, b = np.array([INF, INF, 1]), np.array([[2.0, -1], [-2, -1], [2, -1]])
    assert result('Einsum<equation = "i,ij->i">(a, b)', 12, a=a, b=b) == [OPEN, -INF, 1]


def test_a_vector_of_zero_points_goes_by_row_on_the_left_and_by_column_on_the_right():
    a, b = np.uint8([[5, 5], [5, 5]]), np.uint8([[3, 3], [3, 3]])
    zeros = {"za": np.uint8([1, 2]), "zb": np.uint8([0, 1])}
    assert result("MatMulInteger(a, b, za, zb)", 10, a=a, b=b, **zeros) == [24, 16, 18, 12]


def test_qlinear_conv_rounds_before_it_adds_the_zero_point():
    operands = {
        "x": np.uint8([[[3, 5]]]),
        "w": np.uint8([[[1]], [[2]]]),
        "one": np.float32(1),
        "zero": np.uint8(0),
        "scales": np.float32([0.5, 1]),
        "zeros": np.uint8([0, 1]),
        "offset": np.uint8(1),
    }
    call = "QLinearConv(x, one, zero, w, scales, zeros, one, offset)"
    assert result(call, 10, **operands) == [3, 3, 4, 6]


def test_layer_normalization_covers_all_axes_from_axis_on_whatever_the_scale():
    x, scale = np.array([[1.0, 1], [3, 3]]), np.array([1.0, 2])
    call = "LayerNormalization<axis = 0, epsilon = 3.0>(x, scale)"
    assert result(call, 17, x=x, scale=scale) == [-0.5, -1, 0.5, 1]


def test_group_normalization_scales_each_channel():
    operands = {"x": np.array([[1.0, 3, 0, 4]]), "s": np.arange(1.0, 5), "b": np.zeros(4)}
    call = "GroupNormalization<num_groups = 2, epsilon = 0.0>(x, s, b)"
    assert result(call, 21, **operands) == [-1, 2, -3, 4]


def test_mean_variance_normalization_adds_its_epsilon_after_the_root():
    call = "MeanVarianceNormalization<axes = [0], epsilon = 2.0>(x)"
    assert result(call, 29, x=np.array([-2.0, 2])) == [-0.5, 0.5]


@pytest.mark.parametrize(
    ("op", "edge"),
    [
        ("MaxPool", "SAME_LOWER with a stride that does not divide"),
        ("MaxPool", "ceil_mode would start a window in the padding"),
        ("AveragePool", "SAME_UPPER with a dilated window"),
        ("ConvTranspose", "output_shape beyond the full result"),
        ("Conv", "a window wholly in the padding"),
        ("Conv", "depthwise with a multiplier"),
    ],
)
def test_the_spec_reaches(op, edge):
    def sample(draw):
        return spec_of(op).draw_program(draw, PrecisionType.FP32)

    programs = (draw_random(sample, random.Random(seed)).value for seed in range(2000))
    assert any(f"{op}: {edge}" in program.tags for program in programs)
