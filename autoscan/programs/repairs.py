"""Mends what exporters write against the spec and runtimes accept, with a remark for each."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from autoscan import limits
from autoscan.errors import UsageError
from autoscan.programs.models import is_runtime_operator, names_read_by, subgraphs
from autoscan.programs.weights import size_of

_RUNTIME_DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "ai.onnx.ml")
_NO_NAMES = ("?", "-1", "None", "none")
_IR_WITH_CONSTANT_WEIGHTS = 4


def repair(model: onnx.ModelProto) -> list[str]:
    """Changes the model in place."""
    remarks = list(_old_version(model))
    for graph in graphs_in(model.graph):
        graph.name = graph.name or "model"
        for step in (_sparse_weights, _repeated_weights, _unknown_sizes, _unsorted_nodes):
            remarks += step(graph)
    remarks += _foreign_operators(model)
    return list(dict.fromkeys(remarks))


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_in(inner)


def _old_version(model: onnx.ModelProto) -> Iterator[str]:
    if model.ir_version >= _IR_WITH_CONSTANT_WEIGHTS:
        return
    yield f"Its IR version is {model.ir_version}. It was checked as version 4."
    model.ir_version = _IR_WITH_CONSTANT_WEIGHTS
    if not model.opset_import:
        model.opset_import.add(domain="", version=1)
    # Those versions list every weight as an input, and runtimes take it for a constant.
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [info for info in model.graph.input if info.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)


def _sparse_weights(graph: onnx.GraphProto) -> Iterator[str]:
    for sparse in graph.sparse_initializer:
        graph.initializer.append(_dense(sparse))
        yield "Its sparse tensors were made dense."
    del graph.sparse_initializer[:]
    for node in graph.node:
        if node.op_type == "Constant" and [a.name for a in node.attribute] == ["sparse_value"]:
            dense = _dense(node.attribute[0].sparse_tensor)
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", dense))
            yield "Its sparse tensors were made dense."


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    name = sparse.values.name
    size = size_of(onnx.TensorProto(dims=sparse.dims, data_type=sparse.values.data_type))
    limits.require_at_most(size, limits.MODEL_FILE_BYTES, f"The dense size of {name!r} in bytes")
    try:
        values, indices = map(numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(sparse.dims, values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, TypeError) as error:
        raise UsageError(f"The sparse tensor {name!r} is not valid: {error}.") from None
    return numpy_helper.from_array(dense, name)


def _repeated_weights(graph: onnx.GraphProto) -> Iterator[str]:
    last = {weight.name: index for index, weight in enumerate(graph.initializer)}
    for index in sorted(set(range(len(graph.initializer))) - set(last.values()), reverse=True):
        del graph.initializer[index]
        yield "Some initializers are given twice, against the spec. The last one counts."


def _unknown_sizes(graph: onnx.GraphProto) -> Iterator[str]:
    for info in (*graph.input, *graph.output, *graph.value_info):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value < 0 or dim.dim_param in _NO_NAMES:
                written = repr(dim.dim_param) if dim.dim_param else dim.dim_value
                dim.ClearField("value")
                yield f"It has sizes of {written}, against the spec. They were taken as unknown."


def _unsorted_nodes(graph: onnx.GraphProto) -> Iterator[str]:
    """Of the nodes that are ready, the first in the file goes first. A cycle is left as it is."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waiting = [{producers[n] for n in names_read_by(node) if n in producers} for node in nodes]
    if all(max(earlier, default=-1) < index for index, earlier in enumerate(waiting)):
        return
    readers = defaultdict(list)
    for index, earlier in enumerate(waiting):
        for producer in earlier:
            readers[producer].append(index)
    ready, order = [index for index, earlier in enumerate(waiting) if not earlier], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in readers[done]:
            waiting[reader].remove(done)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) == len(nodes):
        del graph.node[:]
        graph.node.extend(nodes[index] for index in order)
        yield "Its nodes are not in topological order, against the spec. They were sorted."


def _foreign_operators(model: onnx.ModelProto) -> Iterator[str]:
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    opset = opsets.get("", opsets.get("ai.onnx", 1))
    for node in (node for graph in graphs_in(model.graph) for node in graph.node):
        if node.domain == "ai.onnx":
            node.domain = ""
        if node.domain in _RUNTIME_DOMAINS and node.domain not in opsets:
            opsets[node.domain] = model.opset_import.add(domain=node.domain, version=1).version
            yield f"It does not import the domain {node.domain}, against the spec."
        if is_runtime_operator(node, opset):
            yield f"ONNX's opset {opset} has no {node.op_type}. It is ONNX Runtime's own."
