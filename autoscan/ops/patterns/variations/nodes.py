"""Variations of one node. Its operator's spec says what it could have been."""

from collections.abc import Sequence
from typing import Any

import onnx

from autoscan.ops.choices import Choices
from autoscan.ops.graph import DoesNotFit, Tensor
from autoscan.ops.inference import has_subgraph
from autoscan.ops.patterns.draft import Draft, one_of
from autoscan.ops.patterns.fitting import is_checked
from autoscan.ops.registry import find_spec
from autoscan.programs.config import OpConfig
from autoscan.programs.nodes import operand_names

_DRAWS_FOR_ANOTHER = 6  # a spec leaves about half of its attributes at their defaults
# An optimiser that knows one operator of a row often has code for the others too.
_RELATIVES = (
    "Add Sub Mul Div Sum Max Min",
    "Relu Sigmoid Tanh Erf Abs Neg LeakyRelu HardSigmoid Sqrt Clip Softplus HardSwish Reciprocal",
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2 ArgMax",
    "Softmax LogSoftmax",
    "MaxPool AveragePool GlobalAveragePool GlobalMaxPool Resize",
    "Conv ConvTranspose",
    "MatMul Gemm",
    "BatchNormalization InstanceNormalization LayerNormalization",
    "Reshape Flatten Squeeze Unsqueeze Transpose Expand",
    "Slice Gather Pad Tile Concat Split",
)


def relatives_of(op_type: str) -> list[str]:
    """With the operator itself."""
    return next((row.split() for row in _RELATIVES if op_type in row.split()), [op_type])


def drawn_node(draft: Draft, draw: Choices, op_type: str, x: Tensor) -> OpConfig:
    """Adds a node that starts from `x`, with weights for its other operands."""
    if not find_spec(op_type) or not x.shape or 0 in x.shape:
        raise DoesNotFit(f"no {op_type} is drawn from {x}")
    draft.builder(draw, x).add_drawn(op_type, x)
    if has_subgraph(new := draft.ops[-1]) or new.type != op_type:
        raise DoesNotFit(f"the spec of {op_type} draws more than a node")
    schema = draft.schema(new)
    new.inputs = operand_names(new.inputs, schema.inputs, op_type)
    new.outputs = operand_names(new.outputs, schema.outputs, op_type)
    return new


def _with_settings(draft: Draft) -> list[OpConfig]:
    def has_settings(op: OpConfig) -> bool:
        schema = draft.schema(op)
        is_index = (len(f.dtypes) <= 2 or f.optional for f in schema.inputs[1:])
        return bool(op.inputs and not op.domain and (schema.attributes or any(is_index)))

    return [op for op in draft.ops if has_settings(op) and not has_subgraph(op)]


def another_attribute(draft: Draft, draw: Choices) -> None:
    """On one node, or on all of its kind. Axes count also where they are an input."""
    op = one_of(draw, _with_settings(draft))
    schema, trial = draft.schema(op), draft.copy()
    alike = [other for other in draft.ops if other.type == op.type] if draw.chance() else [op]
    names = [
        name
        for name, attribute in schema.attributes.items()
        if is_checked(op, schema) or attribute.type == onnx.AttributeProto.FLOAT
    ]
    name = one_of(draw, names + ["axes"] * bool(_axes(draft, op)))
    for _ in range(_DRAWS_FOR_ANOTHER):
        new = drawn_node(trial, draw, op.type, draft.tensors[next(iter(op.inputs))])
        axes = _axes(trial, new)
        if _differs(op, new, schema.attributes[name]) if name in names else axes:
            break
    else:
        raise DoesNotFit(f"the spec gives no other {name}")
    for each in alike:
        if name in schema.attributes:
            each.attrs[name] = new.attrs.get(name)
        elif old := _axes(draft, each):
            draft.weights[given := draft.fresh_name("axes")] = trial.weights[axes]
            each.inputs = [given if read == old else read for read in each.inputs]


def _differs(old: OpConfig, new: OpConfig, attribute: Any) -> bool:
    default = attribute.default_value
    usual = onnx.helper.get_attribute_value(default) if default.type else None
    usual = usual.decode() if isinstance(usual, bytes) else usual
    was, now = (op.attrs.get(attribute.name) for op in (old, new))
    return repr(usual if was is None else was) != repr(usual if now is None else now)


def _axes(draft: Draft, op: OpConfig) -> str:
    """The operand that is the only list beside the data."""
    formals = [formal.name for formal in draft.schema(op).inputs]
    return list(op.inputs)[1] if formals[1:] == ["axes"] and len(op.inputs) > 1 else ""


def a_redrawn_node(draft: Draft, draw: Choices) -> None:
    """All its attributes and optional operands."""
    op = one_of(draw, _with_settings(draft))
    _replace(draft, draw, op, op.type)


def another_operator(draft: Draft, draw: Choices) -> None:
    op = one_of(draw, [op for op in draft.ops if len(relatives_of(op.type)) > 1])
    other = draw.one_of([each for each in relatives_of(op.type) if each != op.type])
    if "Add" in relatives_of(op.type) or not (draft.schema(op).attributes or op.inputs[1:]):  # type: ignore[index]
        op.type = other
    else:
        _replace(draft, draw, op, other)


def _replace(draft: Draft, draw: Choices, old: OpConfig, op_type: str) -> None:
    operands: Sequence[str] = list(old.inputs)
    new = drawn_node(draft, draw, op_type, draft.tensors[operands[0]])
    inputs, (result, *others) = list(new.inputs), old.outputs
    if any(map(draft.edges, filter(None, others))):
        raise DoesNotFit("its other results are in use")
    for position, (name, former) in enumerate(zip(inputs, operands, strict=False)):
        leaf, kept = draft.weights.get(name), draft.tensors.get(former)
        if not (position and leaf and kept and leaf.is_generated and not leaf.values.sampler):
            continue
        # What fed the old node feeds the new one, where it fits.
        is_same = (tuple(leaf.shape), leaf.dtype) == (kept.shape, kept.dtype)
        if is_same and leaf.dtype.kind == "f" and op_type == old.type:
            inputs[position] = former
        elif former in draft.inputs:
            draft.inputs[name] = draft.weights.pop(name)
    new.inputs, new.outputs = inputs, [result, *list(new.outputs)[1:]]
    draft.ops.remove(old)
    del draft.operands[result]
