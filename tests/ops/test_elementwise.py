"""Worked values for the reference's elementwise operators, and the reach of their data."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from autoscan.ops.elementwise import every_magnitude
from autoscan.oracle import Reference

OPEN = "open"
INF = np.inf


def expected(node, opset, result_type, **inputs):
    """The reference's result as a list, with OPEN where any value is right."""
    names = {name: onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    graph = onnx.helper.make_graph(
        [onnx.parser.parse_node(f"y = {node}")],
        "worked",
        [onnx.helper.make_tensor_value_info(n, code, inputs[n].shape) for n, code in names.items()],
        [onnx.helper.make_empty_tensor_value_info("y")],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    expectation = Reference(model).expect(inputs)
    assert expectation.disputed is None
    (values,), (mask,) = expectation.outputs, expectation.masks
    assert values.dtype == result_type
    pairs = zip(values.ravel().tolist(), mask.ravel(), strict=True)
    return [OPEN if is_open else value for value, is_open in pairs]


def test_an_integer_power_is_exact_or_open():
    x, e = np.array([3159, -1, 2, 2, 2]), np.array([5, 1001, -1, 0.5, 64])
    assert expected("Pow(x, e)", 15, np.int64, x=x, e=e) == [3159**5, -1, OPEN, OPEN, OPEN]


def test_only_signed_overflow_is_open():
    a = np.array([2**63 - 2, 2**63 - 1])
    assert expected("Add(a, b)", 14, np.int64, a=a, b=np.array(1)) == [2**63 - 1, OPEN]
    assert expected("Add(a, a)", 14, np.uint8, a=np.uint8([200])) == [144]


def test_the_least_integer_modulo_minus_one_is_zero():
    assert expected("Mod(a, b)", 13, np.int8, a=np.int8([-128]), b=np.int8([-1])) == [0]


def test_shrink_keeps_every_digit_of_an_integer():
    x = np.array([2**60 + 3, -1, -2])
    assert expected("Shrink<lambd=1.5, bias=1.0>(x)", 9, np.int64, x=x) == [2**60 + 2, 0, -1]


def test_clip_is_open_only_towards_its_missing_bound():
    x, low = np.float32([-INF, 1, INF]), np.float32(0)
    assert expected("Clip(x, low)", 13, np.float32, x=x, low=np.array(low)) == [0, 1, OPEN]


def test_an_activation_is_open_where_its_formula_has_no_value_but_a_limit():
    x = np.float32([-INF, -3, 3, INF])
    assert expected("HardSwish(x)", 14, np.float32, x=x) == [OPEN, 0, 3, INF]


@pytest.mark.parametrize(
    ("mode", "powers"),
    [("up", [4, 8, 8, OPEN]), ("down", [4, 4, 4, OPEN]), ("nearest", [4, 4, 8, OPEN])],
)
def test_castlike_rounds_to_a_power_of_two_as_asked(mode, powers):
    x, like = np.float32([4, 5, 6, -1]), np.ones(1, ml_dtypes.float8_e8m0fnu)
    node = f'CastLike<round_mode="{mode}">(x, like)'
    assert expected(node, 24, like.dtype, x=x, like=like) == powers


def test_bitcast_reads_the_declared_type():
    assert expected("BitCast<to=6>(x)", 26, np.int32, x=np.float32([1])) == [0x3F800000]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_every_magnitude_spans_the_normal_numbers(dtype):
    info = ml_dtypes.finfo(dtype)
    data = every_magnitude(np.dtype(dtype)).sampler(np.random.default_rng(0), (4096,))
    sizes = np.abs(data.astype(dtype).astype(np.float64))
    assert float(info.smallest_normal) <= sizes.min() < float(info.smallest_normal) ** 0.9
    assert sizes.max() == float(info.max)
