"""Inlines a model's local functions."""

import itertools
from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

from autoscan import limits
from autoscan.oracle.errors import OverLimit, ReferenceFailure
from autoscan.programs.models import subgraphs


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """`onnx.inliner` drops attributes' defaults, so each call gets a copy with them filled in."""
    if not model.functions:
        return model
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    result = onnx.ModelProto()
    result.CopyFrom(model)
    del result.functions[:]
    counter = itertools.count(1)

    def specialise(nodes: Iterable[onnx.NodeProto], depth: int) -> None:
        for node in _with_inner(nodes):
            if (number := next(counter)) > limits.NODES:
                raise OverLimit(f"its functions hold more than the limit of {limits.NODES:,} nodes")
            if function := functions.get((node.domain, node.op_type, node.overload)):
                if depth >= len(functions):
                    raise ReferenceFailure(f"the local function {function.name} calls itself")
                copy = result.functions.add()
                copy.CopyFrom(function)
                copy.name = node.op_type = f"{function.name}_{number}"
                _bind(copy, node)
                specialise(copy.node, depth + 1)

    specialise(result.graph.node, 0)
    try:
        return onnx.inliner.inline_local_functions(result)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ReferenceFailure(f"its local functions cannot be inlined: {error}") from error


def _bind(function: onnx.FunctionProto, call: onnx.NodeProto) -> None:
    values = {value.name: value for value in (*function.attribute_proto, *call.attribute)}
    for node in _with_inner(function.node):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            name, value = attribute.name, values.get(attribute.ref_attr_name)
            if value is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(value)
                attribute.name = name


def _with_inner(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _with_inner(graph.node)
