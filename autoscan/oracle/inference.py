"""ONNX's type and shape inference: the oracle's second voice."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import DType, is_real, is_text
from autoscan.values import Feeds

# Tensors up to this size may be shapes, axes or scales, so inference gets their values.
_SHAPE_LIKE = 64
_SHAPED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot"})
# The last three are what its C++ exceptions become.
_REFUSALS = (
    *(shape_inference.InferenceError, onnx.checker.ValidationError),
    *(RuntimeError, ValueError, IndexError),
)


@dataclass(frozen=True)
class Inferred:
    """What inference knows of a value. None stands for an unknown type, rank or dimension."""

    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None

    def allows(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(known in (None, size) for known, size in zip(self.shape, shape, strict=True))
        )


def read_type(proto: onnx.TypeProto) -> Inferred:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return Inferred(read_type(getattr(proto, kind).elem_type).dtype)
    tensor = proto.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return Inferred(dtype)
    sizes = (dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return Inferred(dtype, tuple(sizes))


def tensor_type(dtype: DType, shape: Sequence[int | None] | None) -> onnx.TypeProto:
    """It is shared, and must not be changed."""
    return _tensor_type(dtype, None if shape is None else tuple(shape))


@functools.lru_cache(1024)
def _tensor_type(dtype: DType, shape: tuple[int | None, ...] | None) -> onnx.TypeProto:
    code = onnx.TensorProto.STRING if is_text(dtype) else helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_type_proto(code, shape)


@functools.cache
def _import(domain: str, version: int) -> onnx.OperatorSetIdProto:
    return helper.make_opsetid(domain, version)


def _is_shape_like(op_type: str, operand: Estimate) -> bool:
    if operand.value.ndim > 1 or operand.value.size > _SHAPE_LIKE:
        return False
    return operand.dtype.kind in "iu" or (op_type in _SHAPED_BY_FLOATS and is_real(operand.dtype))


def signature(op_type: str, operand: Datum) -> object:
    """All that inference reads of an operand."""
    if not isinstance(operand, Estimate):
        return operand[0].dtype if operand else None
    content = operand.value.tobytes() if _is_shape_like(op_type, operand) else None
    return operand.dtype, operand.value.shape, content


def infer_node(
    node: onnx.NodeProto,
    schema: onnx.defs.OpSchema | None,
    opsets: dict[str, int],
    operands: Sequence[Datum],
) -> list[Inferred]:
    """One node's outputs, from its operands' real shapes and, where they are small, values."""
    # Inference refuses some values that the spec allows; it then still knows the types.
    for with_values in (True, False):
        with contextlib.suppress(*_REFUSALS):
            return _infer_node(node, schema, opsets, operands, with_values)
    return [Inferred()] * len(node.output)


def inference_refuses(
    node: onnx.NodeProto,
    schema: onnx.defs.OpSchema | None,
    opsets: dict[str, int],
    operands: Sequence[Datum],
) -> bool:
    with contextlib.suppress(*_REFUSALS):
        _infer_node(node, schema, opsets, operands, True)
        return False
    return True


def _infer_node(
    node: onnx.NodeProto,
    schema: onnx.defs.OpSchema | None,
    opsets: dict[str, int],
    operands: Sequence[Datum],
    with_values: bool,
) -> list[Inferred]:
    unknown = [Inferred()] * len(node.output)
    types, data = {}, {}
    for name, operand in zip(node.input, operands, strict=True):
        if isinstance(operand, Estimate):
            types[name] = tensor_type(operand.dtype, operand.value.shape)
            if with_values and _is_shape_like(node.op_type, operand):
                data[name] = numpy_helper.from_array(operand.value)
        elif operand:
            types[name] = helper.make_sequence_type_proto(tensor_type(operand[0].dtype, None))
        elif name:
            return unknown
    if schema is None:
        return unknown
    imports = [_import(domain, version) for domain, version in opsets.items()]
    found = shape_inference.infer_node_outputs(schema, node, types, data, None, imports)
    found.pop("", None)  # all outputs that are left out have this name
    return [read_type(found[name]) if name in found else Inferred() for name in node.output]


def infer_outputs(model: onnx.ModelProto, inputs: Feeds) -> list[Inferred]:
    """The graph's outputs for these inputs, with no regard to the shapes that it declares."""
    source = model.graph
    graph = helper.make_graph(source.node, source.name, [], [])
    for tensor in source.initializer:
        if tensor.name in inputs:
            continue
        if math.prod(tensor.dims) <= _SHAPE_LIKE:
            graph.initializer.append(tensor)
        else:
            graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    for info in source.input:
        value = inputs.get(info.name)
        if isinstance(value, np.ndarray) and info.type.HasField("tensor_type"):
            graph.input.add(name=info.name, type=tensor_type(value.dtype, value.shape))
            if value.size <= _SHAPE_LIKE and not is_text(value.dtype):
                graph.initializer.append(numpy_helper.from_array(value, info.name))
        elif info.name in inputs:
            graph.input.append(info)
    bare = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    try:
        graph = shape_inference.infer_shapes(bare, data_prop=True).graph
    except _REFUSALS:
        graph = onnx.GraphProto()
    found = {info.name: read_type(info.type) for info in (*graph.input, *graph.value_info)}
    outputs = []
    for info in source.output:
        inferred, dtype = found.get(info.name, Inferred()), read_type(info.type).dtype
        outputs.append(inferred if dtype is None else Inferred(dtype, inferred.shape))
    return outputs
