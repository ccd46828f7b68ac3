"""Programs that are large in all axes together, and those with long lists."""

from random import Random

import pytest

from autoscan import DataLayoutType, PrecisionType
from autoscan.generate.drawing import draw_random
from autoscan.ops import spec_of
from autoscan.ops.large import draw_long_lists, draw_tiled_program

FP32 = PrecisionType.FP32


def programs(sample, count=30):
    random = Random(0)
    return [each.value for each in (draw_random(sample, random) for _ in range(count)) if each]


def tiled_shapes(op):
    drawn = programs(lambda draw: draw_tiled_program(spec_of(op), FP32, DataLayoutType.NCHW, draw))
    return [{name: tensor.shape for name, tensor in each.tensors.items()} for each in drawn]


@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_a_product_is_large_in_all_three_sizes_on_and_beside_multiples(op):
    sizes = [size for shapes in tiled_shapes(op) for n in "AB" for size in shapes[n][-2:]]
    assert min(sizes) >= 32 and max(sizes) > 256
    assert {size % 4 for size in sizes} == {0, 1, 3}


def test_a_convolution_has_many_channels_on_both_sides():
    assert all(min(each["X"][1], each["W"][0]) >= 32 for each in tiled_shapes("Conv"))


def test_lists_are_long():
    splits = programs(lambda draw: draw_long_lists(spec_of("Split"), FP32, draw))
    assert max(len(each.outputs) for each in splits) == 33
    transposes = programs(lambda draw: draw_long_lists(spec_of("Transpose"), FP32, draw))
    assert max(len(each.ops[0].attrs.get("perm", ())) for each in transposes) == 8
