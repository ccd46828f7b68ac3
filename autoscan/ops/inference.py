"""The results of one node, by ONNX's inference. Drawn programs repeat their nodes, so they are
remembered."""

import contextlib
import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from autoscan.errors import UsageError
from autoscan.ops.graph import DoesNotFit, Tensor
from autoscan.programs.config import OpConfig
from autoscan.programs.data import Shape
from autoscan.programs.models import (
    make_model,
    names_read_by,
    subgraphs,
    tensor_info,
    with_inferred_outputs,
)
from autoscan.programs.nodes import schema_for, to_node
from autoscan.values import Array

# Shapes, axes, pads and scales are no longer. Their content is followed from node to node.
_KNOWN_ELEMENTS = 16
_REMEMBERED = 50_000  # about 30 MB
_results: dict[Any, list[Tensor | None] | str] = {}


def has_subgraph(op: OpConfig) -> bool:
    return any(isinstance(value, onnx.GraphProto) for value in op.attrs.values())


def names_read(op: OpConfig, opset: int) -> list[str]:
    """For a node whose operands are in a list."""
    return names_read_by(to_node(op, opset)) if has_subgraph(op) else list(filter(None, op.inputs))


def results_of(op: OpConfig, opset: int, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those that have a static shape. The node's operands are in a list, and in `tensors`."""
    operands = [tensors[name] for name in names_read(op, opset)]
    if has_subgraph(op):
        found = _inferred(op, opset, operands)
    else:
        given = tuple(map(bool, op.inputs)), tuple(map(bool, op.outputs))
        key = op.type, op.domain, opset, repr(op.attrs), given, *map(_key, operands)
        if len(_results) > _REMEMBERED:
            _results.clear()
        if key not in _results:
            _results[key] = _inferred(op, opset, operands)
        found = _results[key]
    if isinstance(found, str):
        raise DoesNotFit(found)
    pairs = zip(filter(None, op.outputs), found, strict=True)
    return {name: Tensor(name, t.shape, t.dtype, t.data) for name, t in pairs if t}


def _is_known(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.data.size <= _KNOWN_ELEMENTS


def _key(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, _is_known(tensor) and np.asarray(tensor.data).tobytes()


def _inferred(op: OpConfig, opset: int, operands: list[Tensor]) -> list[Tensor | None] | str:
    """Or why the node is invalid."""
    known = {t.name: np.asarray(t.data) for t in operands if _is_known(t)}
    try:
        node = to_node(op, opset)
        results = list(map(_static, _types(node, opset, operands, known)))
    except (UsageError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    if any(size < 0 for result in results if result for size in result.shape):
        return f"{op.type} gives a negative size"
    if op.type == "ConvTranspose" and results[0] and results[0].rank != operands[0].rank:
        return [None]  # with a small output_shape, inference stops after the channels
    if (first := results[0]) and len(results) == 1 and math.prod(first.shape) <= _KNOWN_ELEMENTS:
        if op.type in ("Shape", "Size"):
            sizes = operands[0].shape[op.attrs.get("start") : op.attrs.get("end")]
            data = np.array(sizes if op.type == "Shape" else math.prod(sizes), np.int64)
            return [replace(first, data=data)]
        if all(map(_is_known, operands)) and "seed" not in schema_for(op, opset).attributes:
            # Whatever onnx.reference cannot compute stays unknown.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                (value,) = ReferenceEvaluator(node, opsets={"": opset}).run(None, known)
                return [replace(first, data=np.asarray(value, first.dtype).reshape(first.shape))]
    return results


def _types(
    node: onnx.NodeProto, opset: int, operands: list[Tensor], known: Mapping[str, Array]
) -> list[onnx.TypeProto]:
    outputs = list(filter(None, node.output))
    literals = {name: onnx.numpy_helper.from_array(data, name) for name, data in known.items()}
    schema = None if node.domain or any(subgraphs(node)) else _schema(node.op_type, opset)
    if schema and schema.has_type_and_shape_inference_function:  # a fifth of a model's time
        types = {t.name: _type(t.dtype, t.shape) for t in operands}
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, literals)
        return [found.get(name, onnx.TypeProto()) for name in outputs]
    inputs = {
        t.name: tensor_info(t.name, t.dtype, t.shape) for t in operands if t.name not in known
    }
    model = make_model([node], list(inputs.values()), outputs, list(literals.values()), opset)
    return [info.type for info in with_inferred_outputs(model).graph.output]


_schema = functools.cache(onnx.defs.get_schema)


@functools.lru_cache(_REMEMBERED)
def _type(dtype: np.dtype[Any], shape: Shape) -> onnx.TypeProto:
    return tensor_info("", dtype, shape).type


def _static(kind: onnx.TypeProto) -> Tensor | None:
    found = kind.tensor_type
    if not found.HasField("shape") or not all(d.HasField("dim_value") for d in found.shape.dim):
        return None
    dtype: Any = onnx.helper.tensor_dtype_to_np_dtype(found.elem_type)
    return Tensor("", tuple(dim.dim_value for dim in found.shape.dim), np.dtype(dtype))
