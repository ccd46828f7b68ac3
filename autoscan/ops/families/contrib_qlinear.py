"""com.microsoft: the QLinear operators, which read and write 8-bit codes."""

import numpy as np

from autoscan.ops import NodeBuilder, Tensor, spec, windows
from autoscan.ops.families.pooling import pool_window
from autoscan.ops.families.quantisation import codes, scales
from autoscan.ops.operands import joinable

_FLOAT32 = np.dtype("float32")
_STEP = 0.03  # so that the codes span the range in which activations bend


def _parameters(node: NodeBuilder, position: int, typical: float = _STEP) -> None:
    """The scale at this position, and the zero point after it."""
    scale, zero = node.schema.inputs[position : position + 2]
    node.input(scale.name, (), values=scales(node, _FLOAT32, typical), is_weight=True)
    if not zero.optional or node.draw.chance(0.88):
        node.input(zero.name, (), values=codes(node.dtype), is_weight=True)


def _codes(node: NodeBuilder, formal: str, *shape: tuple[int, ...], low: int = 0) -> Tensor:
    return node.input(formal, *shape, rank=(low, 5), dtype=node.dtype, values=codes(node.dtype))


@spec("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def binary(node: NodeBuilder) -> None:
    _codes(node, "B", node.draw.broadcastable(_codes(node, "A").shape))
    for position, typical in ((1, _STEP), (4, _STEP), (6, 3 * _STEP)):
        _parameters(node, position, typical)


@spec("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu")
def activation(node: NodeBuilder) -> None:
    _codes(node, "X")
    _parameters(node, 1)
    _parameters(node, 3, _STEP if node.has("alpha") else 1 / 200)
    node.maybe("alpha", (0.01, 0.5, 2.0, 0.0, -0.5), None)


@spec("com.microsoft.QLinearSoftmax")
def softmax(node: NodeBuilder) -> None:
    draw = node.draw
    x = _codes(node, "X", low=1)
    node.set_or_default("axis", draw.signed(draw.integer(0, x.rank - 1), x.rank), -1)
    node.set("opset", draw.one_of((13, 11)))
    _parameters(node, 1, draw.one_of((_STEP, 0.25)))
    if draw.chance():
        node.note("the result's usual scale")
        node.literal("y_scale", 1 / 256)
        node.literal("y_zero_point", np.iinfo(node.dtype).min)
    else:
        _parameters(node, 3, 1 / 200)


@spec("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def average_pool(node: NodeBuilder) -> None:
    x = windows.images(node, "X", values=codes(node.dtype))
    if node.has("kernel_shape"):
        pool_window(node, x)
        node.maybe("count_include_pad", (0, 1, 1), 0)
    _parameters(node, 1)
    _parameters(node, 3)


@spec("com.microsoft.NhwcMaxPool")
def max_pool(node: NodeBuilder) -> None:
    pool_window(node, windows.images(node, "x", values=codes(node.dtype), channels_last=True))


@spec(
    "com.microsoft.QLinearConcat",
    typed_by="Y_zero_point",
)
def concat(node: NodeBuilder) -> None:
    draw = node.draw
    first = _codes(node, "inputs", low=1)
    axis = draw.integer(0, first.rank - 1)
    node.set("axis", draw.signed(axis, first.rank))
    # A part that is quantised as the result is needs no arithmetic.
    steps = [(_STEP * draw.one_of((1, 1, 0.5, 1.7)), draw.one_of((0, 0, 7, 100))) for _ in range(4)]
    node.literal("Y_scale", steps[0][0])
    node.literal("Y_zero_point", steps[0][1])
    for index, (scale, zero) in enumerate(steps[1 : draw.integer(2, 4)]):
        if index:
            _codes(node, "inputs", joinable(node, first, axis))
        node.note("a part that is copied", (scale, zero) == steps[0])
        node.literal("inputs", scale, dtype=_FLOAT32)
        node.literal("inputs", zero, dtype=node.dtype)


@spec("com.microsoft.QLinearWhere", typed_by="X")
def where(node: NodeBuilder) -> None:
    shape = node.input("condition").shape
    for formal in ("X", "Y"):
        _codes(node, formal, node.draw.broadcastable(shape, both_ways=False))
    for position in (2, 5, 7):
        _parameters(node, position)
