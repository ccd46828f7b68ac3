"""The shape, indexing and sequence families: their edge cases, and worked values."""

from random import Random

import numpy as np
import onnx
import pytest

from autoscan.generate.drawing import draw_random
from autoscan.ops import spec_of
from autoscan.oracle import Reference
from autoscan.places import PrecisionType


def programs(op, count):
    random, spec = Random(0), spec_of(op)
    for _ in range(count):
        yield draw_random(lambda draw: spec.draw_program(draw, PrecisionType.FP32), random).value


def expect(opset, constants, nodes):
    text = f'<ir_version: 10, opset_import: ["" : {opset}]> g () => (y) <{constants}> {{{nodes}}}'
    return Reference(onnx.parser.parse_model(text)).expect({})


def test_reshape_reaches_a_literal_zero_where_the_input_has_another_size():
    def has_it(program):
        data, shape = program.inputs.get("data"), program.weights.get("shape")
        if not (data and shape and program.ops[-1].attrs.get("allowzero")):
            return False
        return any(new == 0 != old for new, old in zip(shape.data, data.shape, strict=False))

    assert any(map(has_it, programs("Reshape", 300)))


@pytest.mark.parametrize(
    ("op", "edge"),
    [
        ("Slice", "backwards from before the axis"),
        ("Slice", "backwards to the largest end"),
        ("Pad", "reflect by the whole axis or more"),
        ("Expand", "1 keeps a size"),
        ("ScatterElements", "indices cover a corner"),
        ("SplitToSequence", "a chunk size that does not divide"),
        ("Loop", "the body's condition is ignored"),
    ],
)
def test_an_edge_case_is_reached(op, edge):
    assert any(f"{op}: {edge}" in program.tags for program in programs(op, 400))


@pytest.mark.parametrize(
    ("opset", "constants", "nodes", "wanted"),
    [
        (13, "float[0,2] x = {}", "y = Flatten(x)", np.zeros((0, 2))),
        (11, "float[1,2,1] x = {3, 4}", "y = Squeeze<axes = [2, 0]>(x)", [3, 4]),
        (11, "float[2] x = {3, 4}", "y = Unsqueeze<axes = [2, 0]>(x)", [[[3], [4]]]),
        (
            13,
            "float[2] x = {1, 2}, int64[2] p = {2, 0}",
            'y = Pad<mode = "reflect">(x, p)',
            [1, 2, 1, 2],
        ),
        (9, "float[3] x = {1, 2, 3}", "y = Pad<pads = [-1, 1], value = 7.0>(x)", [2, 3, 7]),
        (
            11,
            "int64 a = {9223372036854775800}, int64 b = {9223372036854775804}, int64 d = {3}",
            "y = Range(a, b, d)",
            [2**63 - 8, 2**63 - 5],
        ),
        (
            11,
            "float[1] a = {1}, float[1] b = {2}, int64 p = {1}",
            "s = SequenceConstruct(a) t = SequenceInsert(s, b, p)"
            " y = ConcatFromSequence<axis = 0>(t)",
            [1, 2],
        ),
        (18, "float[1] x = {5}", "o = Optional(x) y = OptionalGetElement(o)", [5]),
        (
            11,
            "float[3] i = {1.9, -1.5, 2}, float d = {2.5}, float[2] v = {0, 1}",
            "y = OneHot(i, d, v)",
            [[0, 1], [0, 1], [0, 0]],
        ),
        (
            18,
            "float[2] x = {1, 1}, int64[3] i = {0, -2, 1}, float[3] u = {nan, 5, 3}",
            'y = ScatterElements<reduction = "max">(x, i, u)',
            [np.nan, 3],
        ),
        (
            18,
            "int32[2,2] x = {1, 2, 3, 4}, int64[2,1] i = {1, -1}, int32[2,2] u = {1, 2, 10, 20}",
            'y = ScatterND<reduction = "add">(x, i, u)',
            [[1, 2], [14, 26]],
        ),
    ],
)
def test_worked_values(opset, constants, nodes, wanted):
    expectation = expect(opset, constants, nodes)
    assert expectation.disputed is None
    (result,) = expectation.outputs
    assert result.shape == np.shape(wanted)
    np.testing.assert_array_equal(result, wanted)


def test_an_index_out_of_range_is_undefined():
    assert expect(13, "float[2] x = {1, 2}, int64 i = {2}", "y = Gather(x, i)").undefined


def test_an_element_that_is_written_twice_is_left_open():
    constants = "float[3] x = {0, 0, 0}, int64[3] i = {0, -3, 1}, float[3] u = {1, 2, 3}"
    (mask,) = expect(13, constants, "y = ScatterElements(x, i, u)").masks
    assert mask.tolist() == [True, False, False]
