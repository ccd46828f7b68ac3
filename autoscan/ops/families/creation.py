"""Operators that make a tensor out of a description."""

import math
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.operands import diagonal, scalar, set_shape
from autoscan.programs.data import Values, generate
from autoscan.values import Array, is_float

_SHORT_FORMS = {"float": np.float32, "int": np.int64, "string": object}


@spec("Constant")
def constant(node: NodeBuilder) -> None:
    others = [name for name in sorted(node.schema.attributes) if name != "value"]
    if node.dtype != np.float32:  # the short forms have types of their own
        others = [name for name in others if name == "sparse_value"]
    form = node.draw.one_of(others) if others and node.draw.chance(0.4) else "value"
    if form == "value":
        node.set(form, _content(node, node.rank(0, 5), node.dtype))
    elif form == "sparse_value":
        node.set(form, _sparse(node, _content(node, node.rank(1, 3), node.dtype, min_size=1)))
    else:
        dtype = _SHORT_FORMS[form.removeprefix("value_").removesuffix("s")]
        node.set(form, _content(node, int(form.endswith("s")), dtype, min_size=1).tolist())


def _content(node: NodeBuilder, rank: int, dtype: Any, min_size: int = 0) -> Array:
    shape = node.draw.shape(rank, min_size=min_size, max_elements=300)
    rng = np.random.default_rng(node.draw.integer(0, 99))
    return generate(
        Values(), shape, np.dtype(dtype), "special" if node.draw.chance(0.25) else "plain", rng
    )


def _sparse(node: NodeBuilder, dense: Array) -> onnx.SparseTensorProto:
    positions = np.arange(0, dense.size, node.draw.integer(1, 3))
    values = from_array(dense.reshape(-1)[positions], "values")
    if node.draw.chance():
        positions = np.stack(np.unravel_index(positions, dense.shape), axis=-1)
        node.note("sparse_value by coordinates")
    return onnx.helper.make_sparse_tensor(values, from_array(positions), dense.shape)


@spec("ConstantOfShape", typed_by="output")
def constant_of_shape(node: NodeBuilder) -> None:
    shape = node.draw.shape(node.rank(0, 5))
    set_shape(node, "input", shape)
    if node.dtype != np.float32 or node.draw.chance(0.75):
        node.set("value", np.array([scalar(node, node.dtype)], node.dtype))


@spec("Range")
def range_(node: NodeBuilder) -> None:
    draw = node.draw
    count = draw.integer(-2, 0) if draw.chance(0.1) else draw.size()
    start: float = draw.integer(-9, 9)
    delta: float = draw.one_of((1, 2, 3, 7, -1, -2, -5))
    # How far the limit falls short of a whole number of steps.
    short: float = draw.integer(0, int(abs(delta)) - 1) * (1 if delta > 0 else -1)
    if is_float(node.dtype):
        # Rounding must not decide the count: the numbers are exact, or the limit is mid-step.
        count = min(count, 17) if node.dtype.itemsize == 2 else count
        unit = draw.one_of((1, 0.5, 0.25, 0.1))
        if unit == 0.1:
            short = delta / 2
        start, delta, short = start * unit, delta * unit, short * unit
    elif draw.chance(0.2):
        most = int(np.iinfo(node.dtype).max)
        if draw.chance():
            start = (most - 4000) * (1 if delta > 0 else -1) - 30 * delta
            node.note("near the type's limit")
        else:
            count = draw.integer(3, 9)
            start, delta = (-(most // 4 * 3), most // 2 * 3 // count)
            short = delta // 2
            node.note("limit - start overflows")
    node.note("nothing in the range", count <= 0)
    node.note("a last step that is cut short", not math.isclose(short, 0))
    node.literal("start", start)
    node.literal("limit", start + count * delta - short)
    node.literal("delta", delta)
    node.maybe("stash_type", (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE), 1)


@spec("EyeLike")
def eye_like(node: NodeBuilder) -> None:
    x = node.input("input", rank=2)
    if node.draw.chance(0.7):
        node.set("k", diagonal(node, x))
    if node.draw.chance(0.4):
        node.set("dtype", node.type_of("output") if node.draw.chance(0.6) else x.dtype)
