"""The types and shapes of custom operators' results, which ONNX cannot infer.

Backends need them to build. The reference is tried on stand-in operands, and what comes out the
same every time is declared.
"""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from autoscan.programs.custom import (
    CustomOperator,
    FaultyReference,
    attribute_value,
    find_custom,
    result_type,
)
from autoscan.values import Array, is_float

# The least and the most of the stand-in data, and the size of a symbolic dimension.
_TRIES = ((0.5, 1.5, 4), (0, 0, 6), (-2, 2, 16))


def declare_custom_results(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Fills in those that have no type, and returns the entries of `value_info` for them all."""
    graph, results = model.graph, set[str]()
    weights = {weight.name: weight for weight in graph.initializer}
    for node in graph.node:
        if (operator := find_custom(node.domain, node.op_type)) is None:
            continue
        results.update(node.output)
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        infos = (*inferred.input, *inferred.value_info, *inferred.output)
        types = {i.name: i.type.tensor_type for i in infos if i.type.tensor_type.elem_type}
        if any(name and name not in weights and name not in types for name in node.input):
            continue
        operands = [weights.get(name, types.get(name)) for name in node.input]
        for name, kind in zip(node.output, _result_types(operator, node, operands), strict=True):
            if name and name not in types:
                outputs = [output for output in graph.output if output.name == name]
                for info in outputs or [graph.value_info.add(name=name)]:
                    info.type.CopyFrom(kind)
    return [info for info in graph.value_info if info.name in results]


def _result_types(
    operator: CustomOperator, node: onnx.NodeProto, operands: Sequence[Any]
) -> list[onnx.TypeProto]:
    attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    dtypes = [None if each is None else _dtype_of(each) for each in operands]
    tries = []
    for low, high, size in _TRIES:
        arrays = [_stand_in(each, low, high, size) for each in operands]
        # Its real operands will show whether that was the reference's fault.
        with (
            contextlib.suppress(FaultyReference),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            tries.append(operator.results(arrays, attributes, len(node.output)))
    if not tries:
        guess = helper.np_dtype_to_tensor_dtype(result_type(np.dtype(np.float64), dtypes))
        return [helper.make_tensor_type_proto(guess, None)] * len(node.output)
    tensor_types = (each for each in operands if isinstance(each, onnx.TypeProto.Tensor))
    are_ranked = all(each.HasField("shape") for each in tensor_types)
    return [
        helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(result_type(results[0].dtype, dtypes)),
            _common_shape(results) if are_ranked else None,
        )
        for results in zip(*tries, strict=True)
    ]


def _common_shape(results: Sequence[Array]) -> list[int | None] | None:
    if len({result.ndim for result in results}) > 1:
        return None
    is_sure = len(results) == len(_TRIES)
    axes = zip(*(result.shape for result in results), strict=True)
    return [sizes[0] if is_sure and len(set(sizes)) == 1 else None for sizes in axes]


def _dtype_of(operand: onnx.TensorProto | onnx.TypeProto.Tensor) -> np.dtype[Any]:
    is_weight = isinstance(operand, onnx.TensorProto)
    return helper.tensor_dtype_to_np_dtype(operand.data_type if is_weight else operand.elem_type)


def _stand_in(operand: Any, low: float, high: float, size: int) -> Array | None:
    if operand is None:
        return None
    dtype = _dtype_of(operand)
    if isinstance(operand, onnx.TensorProto):
        array = numpy_helper.to_array(operand)
        return array.astype(np.float64) if is_float(dtype) else array
    shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in operand.shape.dim]
    array = np.asarray(np.random.default_rng(0).uniform(low, high, shape))
    return array if is_float(dtype) else np.asarray(np.ceil(np.abs(array))).astype(dtype)
