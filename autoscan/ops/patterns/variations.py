"""The ways in which a near miss differs from its pattern. Each raises DoesNotFit if it cannot."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from autoscan.ops.choices import Choices
from autoscan.ops.graph import DoesNotFit
from autoscan.ops.patterns.draft import BROADCASTING, Draft
from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.programs.models import tensor_info
from autoscan.values import is_float

T = TypeVar("T")
Variation: TypeAlias = Callable[[Draft, Choices], None]

_DTYPES = ("float64", "float64", "float16", "float32", "int32", "int64")
_OPSETS = (21, 11, 12, 13, 14, 16, 17, 18, 19, 20, 22, 23, 24)
_FACTORS = (1.0, 0.5, 2.0, -1.0, 0.0)
_ATTRIBUTES: dict[str, Sequence[Any]] = {
    **dict.fromkeys(("keepdims", "transA", "transB", "count_include_pad", "allowzero"), (0, 1)),
    **dict.fromkeys(("alpha", "beta"), _FACTORS),
    "epsilon": (1e-5, 0.1, 2.0),
    "approximate": ("none", "tanh"),
    "to": tuple(map(np.dtype, ("float32", "float16", "float64", "int32", "bool"))),
}
_RELATIVES = (
    ("Add", "Sub", "Mul", "Div", "Sum", "Max"),
    ("Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "LeakyRelu", "HardSigmoid", "Sqrt"),
    ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"),
    ("Softmax", "LogSoftmax"),
)
# Any number is valid for these operands; a scale or a variance, say, must stay positive.
_TAKES_ANY_NUMBER = BROADCASTING | {"Clip", "Pad", "MatMul", "Gemm"}


def _one_of(draw: Choices, options: Sequence[T]) -> T:
    if not options:
        raise DoesNotFit("there is nothing of the kind to vary")
    return draw.one_of(options)


def _reshape(leaf: TensorConfig, shape: Sequence[int]) -> None:
    if leaf.data_gen or leaf.values.sampler or leaf.lod:
        raise DoesNotFit("its data has a shape of its own")
    leaf.shape = list(shape)
    if leaf.data is not None:
        leaf.data = np.resize(leaf.data, leaf.shape)


def _set_operand(op: OpConfig, position: int, name: str) -> None:
    op.inputs = [name if i == position else old for i, old in enumerate(op.inputs)]


def _resize(draft: Draft, change: Callable[[int], int]) -> None:
    leaves = [leaf for leaf in draft.leaves.values() if leaf.data is None]
    if all(change(size) == size for leaf in leaves for size in leaf.shape):
        raise DoesNotFit("no size changes")
    for leaf in leaves:
        _reshape(leaf, [change(size) for size in leaf.shape])


def equal_sizes(draft: Draft, draw: Choices) -> None:
    common = draw.one_of((2, 3, 4))
    _resize(draft, lambda size: common if size > 1 else size)


def another_size(draft: Draft, draw: Choices) -> None:
    old = _one_of(draw, sorted({size for leaf in draft.leaves.values() for size in leaf.shape}))
    new = draw.one_of((1, 1, 1, 0))
    _resize(draft, lambda size: new if size == old else size)


def another_constant(draft: Draft, draw: Choices) -> None:
    literals = {
        name: leaf.data
        for name, leaf in draft.leaves.items()
        if leaf.data is not None and leaf.data.size and is_float(leaf.dtype)
    }
    name = _one_of(draw, list(literals))
    data = literals[name].astype(np.float64)
    position = draw.integer(0, data.size - 1)
    old = float(data.flat[position])
    options = [old * 2, old * 1.01, old / 4]
    if all(op.type in _TAKES_ANY_NUMBER for op, _ in draft.readers(name)):
        options += [old + 1, -old, 0, 1, -1, 3, old + 1e-3, math.inf]
    data.flat[position] = _one_of(draw, [number for number in options if number != old])
    with np.errstate(over="ignore"):
        draft.leaves[name].data = data.astype(draft.leaves[name].dtype)


def another_attribute(draft: Draft, draw: Choices) -> None:
    """On one node, or on all that have it. Axes count also where they are an input."""
    varied = (*_ATTRIBUTES, "axis", "axes", "perm")
    sites = [
        (op, name)
        for op in draft.ops
        for name in varied
        if name in draft.schema(op).attributes or (name == "axes" and _axes_of(draft, op))
        if op.type not in ("QuantizeLinear", "DequantizeLinear", "LayerNormalization", "Gather")
    ]
    op, name = _one_of(draw, sites)
    rank = draft.tensors[next(iter(op.inputs))].rank
    if name in _ATTRIBUTES:
        value = _one_of(draw, [each for each in _ATTRIBUTES[name] if each != op.attrs.get(name)])
    elif name == "perm":
        value = draw.permutation(range(rank)) if rank and draw.chance(0.8) else None
    else:
        axes = [draw.signed(axis, rank) for axis in draw.subset(range(rank), min(rank, 1))]
        value = _one_of(draw, axes) if name == "axis" or not axes else axes
    alike = [other for other, its in sites if its == name and other.type == op.type]
    for each in alike if draw.chance() else [op]:
        if name == "axes" and (leaf := _axes_of(draft, each)):
            leaf.data, leaf.shape = np.array(value, leaf.dtype), [len(value)]
        else:
            each.attrs[name] = value


def _axes_of(draft: Draft, op: OpConfig) -> TensorConfig | None:
    names = dict(zip((formal.name for formal in draft.schema(op).inputs), op.inputs, strict=False))
    is_lone = op.type.startswith("Reduce") or op.type in ("Squeeze", "Unsqueeze")
    return draft.leaves.get(names.get("axes", "")) if is_lone else None


def another_type(draft: Draft, draw: Choices) -> None:
    old = _one_of(draw, [leaf.dtype for leaf in draft.leaves.values() if is_float(leaf.dtype)][:1])
    new = np.dtype(draw.one_of([name for name in _DTYPES if name != old.name]))
    is_scaled = any(op.attrs.get(name, 1) % 1 for op in draft.ops for name in ("alpha", "beta"))
    if is_scaled and not is_float(new):
        raise DoesNotFit("how an integer is rounded after scaling is not defined")
    for leaf in draft.leaves.values():
        if leaf.dtype == old:
            leaf.dtype = new
            if leaf.data is not None:
                if not is_float(new) and not np.isfinite(leaf.data).all():
                    raise DoesNotFit("no integer is infinite")
                with np.errstate(over="ignore"):
                    leaf.data = leaf.data.astype(new)


def another_opset(draft: Draft, draw: Choices) -> None:
    if draft.within:
        raise DoesNotFit("the opset is the whole graph's")
    draft.opset = draw.one_of([opset for opset in _OPSETS if opset != draft.opset])


def another_rank(draft: Draft, draw: Choices) -> None:
    leaf, _ = _operand_of_any_shape(draft, draw)
    shape = leaf.shape
    longer = [
        [1, *shape],
        [*shape, 1],
        [1] * (4 - len(shape)) + shape,
        [1] * (5 - len(shape)) + shape,
    ]
    options = [*longer, [2, *shape], shape[1:], shape[:-1]]
    _reshape(leaf, _one_of(draw, [each for each in options if each != shape and len(each) < 6]))


def another_broadcast(draft: Draft, draw: Choices) -> None:
    leaf, op = _operand_of_any_shape(draft, draw)
    result = draft.tensors[next(iter(op.outputs))].shape
    shape = [size if draw.chance() else 1 for size in result[draw.integer(0, len(result)) :]]
    if 1 in result and draw.chance(0.3):
        shape = [3 if size == 1 else 1 for size in result]
    if shape == leaf.shape:
        raise DoesNotFit("it has this shape already")
    _reshape(leaf, shape)
    if leaf.data is not None and leaf.data.size > 1 and draw.chance():
        leaf.data.flat[-1] = not leaf.data.flat[0]  # for a pass that reads the first alone


def _operand_of_any_shape(draft: Draft, draw: Choices) -> tuple[TensorConfig, OpConfig]:
    def is_free(op: OpConfig, position: int) -> bool:
        return position == 0 or op.type in BROADCASTING or op.type in ("MatMul", "Gemm")

    sites = [
        (leaf, readers[0][0])
        for name, leaf in draft.leaves.items()
        if (readers := draft.readers(name)) and all(is_free(*reader) for reader in readers)
    ]
    return _one_of(draw, sites)


def swapped_operands(draft: Draft, draw: Choices) -> None:
    kinds = BROADCASTING | {"MatMul", "Gemm", "Concat"}
    op = _one_of(draw, [op for op in draft.ops if op.type in kinds and len(set(op.inputs)) > 1])
    names, at = list(op.inputs), int(op.type == "Where")
    names[at], names[at + 1] = names[at + 1], names[at]
    op.inputs = names


def another_operand(draft: Draft, draw: Choices) -> None:
    """Another tensor of the program takes an operand's place."""
    kinds = BROADCASTING | {"MatMul", "Gemm", "Concat", *_RELATIVES[1], *_RELATIVES[2]}
    op = _one_of(draw, [op for op in draft.ops if op.type in kinds])
    position = draw.integer(0, len(op.inputs) - 1)
    old = draft.tensors.get(list(op.inputs)[position])
    earlier = [name for each in draft.ops[: draft.ops.index(op)] for name in each.outputs if name]
    others = [
        name
        for name in (*draft.inputs, *earlier)
        if old and name != old.name and draft.tensors[name].dtype == old.dtype
        if is_float(old.dtype) or draft.tensors[name].shape == old.shape
    ]
    _set_operand(op, position, _one_of(draw, others))


def another_operator(draft: Draft, draw: Choices) -> None:
    sites = [(op, family) for op in draft.ops for family in _RELATIVES if op.type in family]
    op, family = _one_of(draw, sites)
    op.type = draw.one_of([other for other in family if other != op.type])


def a_node_between(draft: Draft, draw: Choices) -> None:
    name = _one_of(draw, [name for name in draft.results if draft.readers(name)])
    op, position = draw.one_of(draft.readers(name))
    dtype = draft.tensors[name].dtype
    kinds = ("Identity", "Cast", "Neg", "Relu") if is_float(dtype) and position == 0 else ("Cast",)
    kind = draw.one_of(kinds)
    between = draft.fresh_name("between")
    attrs = {"to": dtype} if kind == "Cast" else {}
    draft.ops.insert(draft.ops.index(op), OpConfig(kind, [name], [between], attrs))
    _set_operand(op, position, between)


def a_weight_at_run_time(draft: Draft, draw: Choices) -> None:
    name = _one_of(draw, [name for name in draft.weights if name not in draft.fixed])
    draft.inputs[name] = draft.weights.pop(name)


def an_input_as_a_weight(draft: Draft, draw: Choices) -> None:
    name = _one_of(draw, [name for name in draft.inputs if name not in draft.fixed])
    draft.weights[name] = draft.inputs.pop(name)


def an_intermediate_as_an_output(draft: Draft, draw: Choices) -> None:
    draft.outputs.append(_one_of(draw, [n for n in draft.results if n not in draft.outputs]))


def a_second_user(draft: Draft, draw: Choices) -> None:
    tensor = draft.tensors[_one_of(draw, [*draft.results, *draft.weights])]
    kind = draw.one_of(("Abs", "Identity", "Shape", "If"))
    draft.outputs.append(user := draft.fresh_name("user"))
    if kind != "If":
        draft.ops.append(OpConfig(kind, [tensor.name], [user]))
        return
    # A use inside a branch is no edge of the graph, so it is easily overlooked.
    branches = {}
    for branch, inner in (("then_branch", "Abs"), ("else_branch", "Identity")):
        result = tensor_info(f"{user}_{branch}", tensor.dtype, tensor.shape)
        node = onnx.helper.make_node(inner, [tensor.name], [result.name])
        branches[branch] = onnx.helper.make_graph([node], branch, [], [result])
    condition = draft.fresh_name("condition")
    draft.inputs[condition] = TensorConfig([], np.bool_)
    draft.ops.append(OpConfig("If", [condition], [user], branches))


# Repeats are weights.
VARIATIONS: tuple[Variation, ...] = (
    an_intermediate_as_an_output,
    a_second_user,
    *[another_attribute] * 3,
    *[another_constant] * 2,
    *[another_type] * 2,
    *[another_rank] * 2,
    *[another_broadcast] * 2,
    *[swapped_operands] * 2,
    another_operand,
    another_operator,
    another_size,
    another_opset,
    a_node_between,
    a_weight_at_run_time,
    an_input_as_a_weight,
)
