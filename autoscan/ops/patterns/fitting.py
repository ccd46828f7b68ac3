"""Whether a node still takes its operands after a variation. ONNX's inference misses much."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from autoscan.ops.graph import Tensor
from autoscan.ops.inference import has_subgraph
from autoscan.programs.config import OpConfig
from autoscan.programs.data import Shape
from autoscan.programs.schemas import Schema

BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Mean", "Max", "Min", "Where"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or"}
)
# Inference finds every misfit of these operators' shapes, as it does with one operand.
_FULLY_INFERRED = BROADCASTING | {"MatMul", "Concat", "Dropout", "Slice", "Expand", "Range"}
_FULLY_INFERRED |= {"Squeeze", "Unsqueeze", "Tile", "Trilu", "CastLike"}

# From a node, its operands, its first operand's former shape, and its first result.
Rule = Callable[[OpConfig, Sequence[Tensor], Shape, Shape], bool]


def _gemm(op: OpConfig, operands: Sequence[Tensor], _: Shape, result: Shape) -> bool:
    a, b, *bias = (each.shape for each in operands)
    depths = a[0 if op.attrs.get("transA") else -1], b[-1 if op.attrs.get("transB") else 0]
    return depths[0] == depths[1] and all(_broadcasts_to(shape, result) for shape in bias)


def _broadcasts_to(shape: Shape, result: Shape) -> bool:
    pairs = zip(shape[::-1], result[::-1], strict=False)
    return len(shape) <= len(result) and all(size in (1, wanted) for size, wanted in pairs)


def _window(op: OpConfig, operands: Sequence[Tensor], was: Shape, _: Shape) -> bool:
    x = operands[0].shape
    return len(x) == len(was) and x[1] > 0 and all(map(int.__ge__, x[2:], was[2:]))


def _conv(op: OpConfig, operands: Sequence[Tensor], was: Shape, result: Shape) -> bool:
    x, w, *bias = (each.shape for each in operands)
    group, kernel = op.attrs.get("group") or 1, op.attrs.get("kernel_shape")
    return (
        _window(op, operands, was, result)
        and len(w) == len(x)
        and (x[1], w[0] % group, bias or [w[:1]]) == (w[1] * group, 0, [w[:1]])
        and (tuple(kernel) == w[2:] if kernel else all(map(int.__le__, w[2:], x[2:])))
        and not (0 in w or op.attrs.get("dilations"))
    )


def _per_channel(op: OpConfig, operands: Sequence[Tensor], _: Shape, result: Shape) -> bool:
    return len(result) > 1 and all(each.shape == result[1:2] for each in operands[1:])


def _layer_norm(op: OpConfig, operands: Sequence[Tensor], _: Shape, result: Shape) -> bool:
    axis = op.attrs.get("axis", -1)
    fits = all(each.shape == result[axis:] for each in operands[1:])
    return fits and -len(result) <= axis < len(result) and 0 not in result


def _grid(op: OpConfig, operands: Sequence[Tensor], _: Shape, result: Shape) -> bool:
    axis = 1 if op.attrs.get("axis") is None else op.attrs["axis"]
    along = (result[axis],) if -len(result) <= axis < len(result) else ()
    shapes = {each.shape for each in operands[1:]}
    return not op.attrs.get("block_size") and shapes in ({()}, {along})


def _gather(op: OpConfig, operands: Sequence[Tensor], was: Shape, _: Shape) -> bool:
    x, indices = operands
    if indices.data is None:
        return x.shape == was
    size = x.shape[op.attrs.get("axis") or 0]
    return bool(((-size <= indices.data) & (indices.data < size)).all())


_RULES: Mapping[str, Rule] = {
    "Reshape": lambda _, operands, __, result: math.prod(operands[0].shape) == math.prod(result),
    "Transpose": lambda _, operands, __, result: operands[0].rank == len(result),
    "Clip": lambda _, operands, __, ___: not any(each.rank for each in operands[1:]),
    "Gemm": _gemm,
    "Conv": _conv,
    "BatchNormalization": _per_channel,
    "LayerNormalization": _layer_norm,
    "Gather": _gather,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalAveragePool"), _window),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _grid),
}


def is_checked(op: OpConfig, schema: Schema) -> bool:
    """Whether any misfit of the node's shapes and attributes would be noticed."""
    has_one_operand = len(schema.inputs) == 1 and "kernel_shape" not in schema.attributes
    has_one_operand &= not has_subgraph(op)
    is_inferred = has_one_operand or op.type in _FULLY_INFERRED or op.type.startswith("Reduce")
    return is_inferred or op.type in ("Gemm", "Reshape")


def still_fits(
    op: OpConfig, schema: Schema, was: Sequence[Tensor], now: Sequence[Tensor], result: Shape
) -> bool:
    """`was` are the operands with which the node was valid. Inference has accepted `now`."""
    is_same = len(was) == len(now) and all(map(_is_same, was, now))
    if now and not _has_distinct_axes(op, schema, now, result):
        return False
    # Inference takes a known shape or a list of axes whatever its rank.
    are_lists = op.type not in ("Gather", "MatMul", "Gemm", "Concat", *BROADCASTING)
    if are_lists and any(a.rank != b.rank for a, b in zip(was[1:], now[1:], strict=False)):
        return False
    if op.type in _RULES and not (is_same and not is_checked(op, schema)):
        return _RULES[op.type](op, now, was[0].shape, result)
    return is_same or is_checked(op, schema)


def _is_same(old: Tensor, new: Tensor) -> bool:
    is_setting = old.dtype.kind == "i" and old.data is not None
    return old.shape == new.shape and (not is_setting or np.array_equal(old.data, new.data))  # type: ignore[arg-type]


def _has_distinct_axes(op: OpConfig, schema: Schema, now: Sequence[Tensor], result: Shape) -> bool:
    """With another rank, an axis from the end may meet one from the front."""
    formals = (schema.input_at(position).name for position, name in enumerate(op.inputs) if name)
    given = dict(zip(formals, now, strict=False)).get("axes")
    axes = op.attrs.get("axes") if given is None else given.data
    if axes is None:
        return True
    count = np.size(axes)
    rank = now[0].rank + count * (op.type == "Unsqueeze")
    is_in_range = all(-rank <= axis < rank for axis in np.ravel(axes))
    return is_in_range and len({axis % rank for axis in np.ravel(axes)}) == count
