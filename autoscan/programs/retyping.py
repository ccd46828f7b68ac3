"""A float32 model at another float precision."""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from autoscan.programs.models import opset_in, subgraphs, with_inferred_outputs
from autoscan.programs.schemas import schema_of
from autoscan.programs.weights import convert_on_reading, is_on_disk
from autoscan.values import Feeds

_FLOAT = onnx.TensorProto.FLOAT
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def retyped(model: onnx.ModelProto, dtype: np.dtype[Any]) -> onnx.ModelProto:
    """Raises InvalidProgram if one of its operators is not defined for that type."""
    if dtype == np.float32:
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    _retype(result.graph, dtype, opset_in(model))
    return with_inferred_outputs(result)


def retyped_inputs(model: onnx.ModelProto, inputs: Feeds) -> Feeds:
    """The inputs in the types that `model` declares."""
    result = dict(inputs)
    for info in model.graph.input:
        value = inputs.get(info.name)
        if isinstance(value, np.ndarray) and value.dtype == np.float32:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
            with np.errstate(over="ignore"):
                result[info.name] = value.astype(dtype, copy=False)
    return result


def _retype(graph: onnx.GraphProto, dtype: np.dtype[Any], opset: int) -> None:
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    staying = _float32_only(graph, opset)
    del graph.value_info[:]
    for info in (*graph.input, *graph.output):
        if info.type.tensor_type.elem_type == _FLOAT and info.name not in staying:
            info.type.tensor_type.elem_type = code
    for weight in graph.initializer:
        if weight.name not in staying:
            retype_tensor(weight, dtype)
    for node in graph.node:
        for inner in subgraphs(node):
            _retype(inner, dtype, opset)
        if not staying.intersection(node.output):
            retype_node(node, dtype)


def retype_node(node: onnx.NodeProto, dtype: np.dtype[Any]) -> None:
    """Changes the attributes that make its result float32."""
    if node.op_type == "ConstantOfShape" and not node.attribute:
        zero = numpy_helper.from_array(np.zeros(1, np.float32))
        node.attribute.append(onnx.helper.make_attribute("value", zero))
    for attribute in node.attribute:
        if attribute.name in ("value_float", "value_floats"):
            value = np.array(onnx.helper.get_attribute_value(attribute), np.float32)
            attribute.CopyFrom(onnx.helper.make_attribute("value", numpy_helper.from_array(value)))
        if attribute.HasField("t"):
            retype_tensor(attribute.t, dtype)
        elif attribute.name in _TYPE_ATTRIBUTES and attribute.i == _FLOAT:
            attribute.i = onnx.helper.np_dtype_to_tensor_dtype(dtype)


def _float32_only(graph: onnx.GraphProto, opset: int) -> set[str]:
    """Operands that are float32 at every precision, such as Resize's scales."""
    return {
        name
        for node in graph.node
        if (schema := schema_of(node.op_type, opset))
        for position, name in enumerate(node.input)
        if schema.input_at(position).dtypes == (np.float32,)
    }


def retype_tensor(tensor: onnx.TensorProto, dtype: np.dtype[Any]) -> None:
    if tensor.data_type == _FLOAT and is_on_disk(tensor):
        convert_on_reading(tensor, dtype)
    elif tensor.data_type == _FLOAT:
        with np.errstate(over="ignore"):
            converted = numpy_helper.to_array(tensor).astype(dtype)
        tensor.CopyFrom(numpy_helper.from_array(converted, tensor.name))
