"""Cutting nodes out of a graph, with the values that really flowed there."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from autoscan.errors import UsageError
from autoscan.programs.models import (
    lacks_rank,
    names_read_by,
    runtime_inputs,
    subgraphs,
    tensor_info,
)
from autoscan.programs.weights import array_of
from autoscan.values import Feeds, Value


def constant_names(model: onnx.ModelProto) -> set[str]:
    """The weights, and all that is computed from weights alone."""
    names = {weight.name for weight in model.graph.initializer}
    for node in model.graph.node:
        if not node.op_type.startswith("Random") and names.issuperset(names_read_by(node)):
            names.update(node.output)
    return names


def keep_nodes(
    model: onnx.ModelProto, kept: Collection[int], trace: Mapping[str, Value]
) -> tuple[onnx.ModelProto, Feeds]:
    """The graph of the nodes at these positions, and its inputs.

    What the other nodes gave them comes from `trace`; what they gave the others is an output.
    """
    graph = model.graph
    nodes = [node for position, node in enumerate(graph.node) if position in kept]
    written = [name for node in nodes for name in node.output if name]
    read = dict.fromkeys(name for node in nodes for name in names_read_by(node))
    wanted = {output.name for output in graph.output}
    for position, node in enumerate(graph.node):
        if position not in kept:
            wanted.update(names_read_by(node))
    constants = constant_names(model)
    declared = {info.name: info for info in graph.input}
    feeds: Feeds = {}
    weights = []
    inside = set(written)
    for name in (name for name in read if name not in inside):
        value = trace[name]
        # A computed shape was static for the backend, and many accept it in no other way.
        is_static = name in constants or (name not in declared and looks_like_a_shape(value))
        if is_static and isinstance(value, np.ndarray):
            weights.append(onnx.numpy_helper.from_array(value, name))
        else:
            feeds[name] = value
    info_of = functools.partial(_info_in, model, trace)
    inputs = [declared.get(name) or info_of(name) for name in feeds]
    outputs = [info_of(name) for name in written if name in wanted or name not in read]
    if any(dim.dim_param for info in inputs for dim in info.type.tensor_type.shape.dim):
        for output in outputs:
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
    part = helper.make_model(
        helper.make_graph(nodes, graph.name, inputs, outputs, weights),
        opset_imports=model.opset_import,
        ir_version=max(model.ir_version, 4),
        functions=_called_by(nodes, model.functions),
    )
    return part, feeds


def _info_in(model: onnx.ModelProto, trace: Mapping[str, Value], name: str) -> onnx.ValueInfoProto:
    """A value does not tell that it is an optional, nor an empty sequence its elements' type."""
    value = trace[name]
    is_empty = isinstance(value, list) and not value
    if is_empty or any(node.op_type == "Optional" for node in model.graph.node):
        graph = onnx.shape_inference.infer_shapes(model).graph
        for info in (*graph.output, *graph.value_info):
            if info.name == name and (is_empty or info.type.HasField("optional_type")):
                return onnx.ValueInfoProto(name=name, type=info.type)
    return value_info(name, value)


def _called_by(
    nodes: Iterable[onnx.NodeProto], functions: Sequence[onnx.FunctionProto]
) -> list[onnx.FunctionProto]:
    by_name = {(each.domain, each.name, each.overload): each for each in functions}
    called, waiting = set(), list(nodes) if functions else []
    while waiting:
        node = waiting.pop()
        waiting += [inner for graph in subgraphs(node) for inner in graph.node]
        if (name := (node.domain, node.op_type, node.overload)) in by_name and name not in called:
            called.add(name)
            waiting += by_name[name].node
    return [each for name, each in by_name.items() if name in called]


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
