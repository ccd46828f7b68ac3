"""Fitting a model's declarations to its data."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from autoscan.errors import UsageError
from autoscan.programs.models import lacks_rank, runtime_inputs, tensor_info
from autoscan.programs.weights import array_of
from autoscan.values import Feeds, Value


def with_fixed_shapes(model: onnx.ModelProto, data_sets: Sequence[Feeds]) -> onnx.ModelProto:
    """The model with the shapes of these inputs in place of its symbolic ones."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    del fixed.graph.value_info[:]
    for info in fixed.graph.input:
        if info.name in data_sets[0] and info.type.HasField("tensor_type"):
            first, *others = (value_info(info.name, inputs[info.name]) for inputs in data_sets)
            if any(other != first for other in others):
                raise UsageError(f"The shape of {info.name!r} differs between the data sets.")
            info.CopyFrom(first)
    return fixed


def fitted_to(model: onnx.ModelProto, data_sets: Sequence[Feeds]) -> list[str]:
    """In place: inputs without a shape get their data's rank, and replaced defaults go.

    A data set that leaves such a default alone gets it as an input. Returns remarks.
    """
    graph, remarks = model.graph, []
    for index, weight in reversed(list(enumerate(graph.initializer))):
        if any(weight.name in inputs for inputs in data_sets):
            for inputs in data_sets:
                inputs.setdefault(weight.name, array_of(weight))
            del graph.initializer[index]
    for info in filter(lacks_rank, runtime_inputs(model)):
        ranks = {np.ndim(inputs[info.name]) for inputs in data_sets}  # type: ignore[arg-type]
        shape = list(np.shape(data_sets[0][info.name]))  # type: ignore[arg-type]
        remarks.append(f"The input {info.name!r} has no shape, against the spec. It got {shape}.")
        if len(ranks) == 1:
            info.type.tensor_type.shape.SetInParent()
            info.type.tensor_type.shape.dim.extend(
                onnx.TensorShapeProto.Dimension(dim_value=size)
                if all(np.shape(inputs[info.name])[axis] == size for inputs in data_sets)  # type: ignore[arg-type]
                else onnx.TensorShapeProto.Dimension()
                for axis, size in enumerate(shape)
            )
    for inputs in data_sets:  # backends that take a list count on the graph's order
        for info in runtime_inputs(model):
            inputs[info.name] = inputs.pop(info.name)
    return remarks


def value_info(name: str, value: Value) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_tensor_sequence_value_info(name, element, None)
    if value is None:
        return onnx.ValueInfoProto(name=name)
    return tensor_info(name, value.dtype, value.shape)


def looks_like_a_shape(value: Value) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype == np.int64 and value.ndim <= 1 and value.size <= 8
