"""Weights in blocks, of 4 bits or float8, as language models store them."""

from typing import Any

import ml_dtypes
import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.families.quantisation import allowed_types, codes, scales, zero_points
from autoscan.ops.operands import replaced
from autoscan.ops.registry import OWN_SIZES
from autoscan.places import PrecisionType
from autoscan.programs.data import Shape, Values
from autoscan.values import is_float

_NAMES = ("int4", "uint4", "int4", "uint4", "float8_e4m3fn", "float8_e4m3fn", "float8_e5m2")
_RARER = ("float8_e4m3fnuz", "float8_e5m2fnuz", "int2", "uint2")
_TYPES = [np.dtype(getattr(ml_dtypes, name)) for name in (*_NAMES, *_RARER)]
_OPTIONS: dict[str, Any] = {
    "since": 21,
    "stays_small": OWN_SIZES,
    "only": (PrecisionType.FP32, PrecisionType.FP16),
}


def _code_type(node: NodeBuilder, formal: str) -> np.dtype[Any]:
    return node.type_of(formal, [each for each in _TYPES if each in allowed_types(node, formal)])


def _blocks(node: NodeBuilder) -> tuple[Shape, Shape]:
    """The shapes of the data and of its scales. With odd sizes, two rows share a byte."""
    draw = node.draw
    others = [draw.size(1, 33), *draw.integers(draw.one_of((1, 1, 2)), 1, 5)]
    axis, block = draw.integer(0, len(others) - 1), draw.one_of((2, 3, 16, 16, 32, 32, 128))
    count = draw.integer(1, 4)
    length = block * count - (draw.integer(1, block - 1) if draw.chance(0.4) else 0)
    shape = replaced(draw.permutation(others), axis, length)
    node.set("block_size", block)
    node.set_or_default("axis", draw.signed(axis, len(shape)), 1)
    node.note("a last block that is not full", length % block > 0)
    node.note("blocks along the last axis", axis == len(shape) - 1)
    node.note("rows of an odd length", shape[-1] % 2 == 1)
    return shape, replaced(shape, axis, count)


def _largest(dtype: np.dtype[Any]) -> float:
    return float((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).max)


@spec("QuantizeLinear", use="BlockedQuantizeLinear", **_OPTIONS)
def quantize(node: NodeBuilder) -> None:
    (shape, blocks), dtype = _blocks(node), _code_type(node, "y")
    node.input("x", shape)
    typical = 2 / min(_largest(dtype), 448)  # a few elements saturate
    node.input("y_scale", blocks, dtype=node.dtype, values=scales(node, node.dtype, typical))
    if node.draw.chance(0.6):
        node.input("y_zero_point", blocks, values=zero_points(dtype))
    else:
        node.set("output_dtype", dtype)
    node.maybe("saturate", (1, 0) if is_float(dtype) else (1,), 1)


@spec("DequantizeLinear", use="BlockedDequantizeLinear", typed_by="x_scale", **_OPTIONS)
def dequantize(node: NodeBuilder) -> list[str] | None:
    """At times the result is the right operand of a MatMul, which optimisers fuse with it."""
    shape, blocks = _blocks(node)
    dtype = _code_type(node, "x")
    values = Values(deviation=30) if is_float(dtype) else codes(dtype)
    node.input("x", shape, values=values, is_weight=True)
    node.input("x_scale", blocks, values=scales(node, node.dtype, 0.05), is_weight=True)
    if node.draw.chance(0.6):
        node.input("x_zero_point", blocks, values=zero_points(dtype), is_weight=True)
    if len(shape) > 2 or not node.draw.chance(0.6):
        return None
    (weights,) = node.finish()
    a = node.graph.input((node.draw.size(1, 9), shape[0]), name="A")
    return [node.graph.op("MatMul", a, weights)]
