"""A program's nodes and tensors with their values, in the terms of a known issue's `when`."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from autoscan.places.claims import ML
from autoscan.programs.custom import find_custom
from autoscan.programs.dataflow import Dataflow, nested_nodes
from autoscan.programs.domains import first_opset, operator_of
from autoscan.programs.models import is_runtime_operator, opset_in
from autoscan.programs.schemas import Schema, custom_schema, schema_of
from autoscan.values import Array, Value, is_float, tensors_in

_ADOPTED_BY = 17  # this opset has those of ONNX Runtime's own operators that ONNX took over


class GraphView:
    """Nothing is read from `trace` until a value is asked for."""

    def __init__(self, model: onnx.ModelProto, trace: Mapping[str, Value]) -> None:
        self.model, self.trace = model, trace
        self.opset = opset_in(model)
        self.nodes = [NodeView(node, self) for node in model.graph.node]

    @cached_property
    def flow(self) -> Dataflow:
        return Dataflow(self.model)

    @cached_property
    def ml_opset(self) -> int:
        """The opset that goes with its version of ai.onnx.ml, which need not be its own."""
        imports = self.model.opset_import
        return first_opset(ML, next((each.version for each in imports if each.domain == ML), 1))

    @cached_property
    def symbolic_inputs(self) -> set[str]:
        return {
            info.name
            for info in self.model.graph.input
            if not all(dim.HasField("dim_value") for dim in info.type.tensor_type.shape.dim)
        }

    @cached_property
    def unread_inputs(self) -> list[str]:
        read = {name for names in self.flow.reads for name in names}
        return [each.name for each in self.model.graph.input if each.name not in read]

    @cached_property
    def symbolic_axes(self) -> dict[str, list[int]]:
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        return {
            info.name: [
                axis
                for axis, dimension in enumerate(info.type.tensor_type.shape.dim)
                if not dimension.HasField("dim_value")
            ]
            for info in (*graph.input, *graph.value_info, *graph.output)
        }


class TensorView:
    def __init__(self, name: str, graph: GraphView) -> None:
        self.name, self._graph = name, graph

    @property
    def constant(self) -> bool:
        return self.name in self._graph.flow.constants

    @property
    def is_output(self) -> bool:
        return self.name in self._graph.flow.outputs

    @property
    def is_sequence(self) -> bool:
        return isinstance(self._graph.trace.get(self.name), list)

    @property
    def tensors(self) -> list[Array]:
        return tensors_in(self._graph.trace.get(self.name))

    @cached_property
    def data(self) -> Array:
        return next(iter(self.tensors), np.zeros(0, np.float32))

    shape = property(lambda self: list(self.data.shape))
    rank = property(lambda self: self.data.ndim)
    size = property(lambda self: self.data.size)
    dtype = property(lambda self: self.data.dtype.name)
    is_float = property(lambda self: is_float(self.data.dtype))

    @property
    def values(self) -> list[Any]:
        return list(self.data.ravel().tolist())

    @property
    def symbolic(self) -> list[int]:
        return self._graph.symbolic_axes.get(self.name, [])

    @property
    def has_nan(self) -> bool:
        return self.is_float and bool(np.isnan(self.data).any())

    @property
    def has_inf(self) -> bool:
        return self.is_float and bool(np.isinf(self.data).any())

    @property
    def has_zero(self) -> bool:
        return bool((self.data == 0).any())

    @property
    def has_negative_zero(self) -> bool:
        return self.is_float and bool((np.signbit(self.data) & (self.data == 0)).any())

    @property
    def has_negative(self) -> bool:
        return bool((self._finite < 0).any())

    @property
    def largest(self) -> float:
        return float(np.abs(self._finite).max(initial=0.0))

    @property
    def smallest(self) -> float:
        return float(np.abs(self._finite[self._finite != 0]).min(initial=math.inf))

    @cached_property
    def _finite(self) -> Array:
        numbers = np.zeros(0) if self.data.dtype.kind in "OUSc" else self.data.astype(np.float64)
        return numbers[np.isfinite(numbers)]

    @property
    def producer(self) -> "NodeView | None":
        position = self._graph.flow.producers.get(self.name)
        return None if position is None else self._graph.nodes[position]

    @property
    def consumers(self) -> list["NodeView"]:
        pairs = zip(self._graph.nodes, self._graph.flow.reads, strict=True)
        return [node for node, names in pairs if self.name in names]

    @property
    def source(self) -> "NodeView | None":
        """The producer, past nodes that optimisers remove because they do nothing."""
        node = self.producer
        return node.inputs[0].source if node and node.is_idle else node

    def comes_from(self, *ops: str) -> bool:
        """Whether these operators, the nearest first, lead to it. Idle nodes do not count."""
        node = self.source
        if not ops or node is None or node.op != ops[0]:
            return not ops
        return any(tensor.comes_from(*ops[1:]) for tensor in node.inputs)

    def leads_to(self, *ops: str) -> bool:
        """Whether it flows through these operators in turn. Idle nodes do not count."""
        return not ops or any(
            node.outputs[0].leads_to(*ops[not node.is_idle :])
            for node in self.consumers
            if node.is_idle or node.op == ops[0]
        )


class NodeView:
    def __init__(self, proto: onnx.NodeProto, graph: GraphView) -> None:
        self.proto = proto
        self._graph = graph
        self.op, self.opset = operator_of(proto), graph.opset
        self._schema = schema_of(self.op, graph.ml_opset if proto.domain == ML else self.opset)
        if not self._schema and is_runtime_operator(proto, self.opset):
            self._schema = schema_of(self.op, _ADOPTED_BY)
        if custom := find_custom(proto.domain, self.op):
            self._schema = custom_schema(custom, (each.name for each in proto.attribute))
        self.version = self._schema.version if self._schema else self.opset

    @property
    def packaged_schema(self) -> Schema | None:
        """None for a custom operator, and for one of an unknown domain."""
        return None if self.proto.domain and self.op == self.proto.op_type else self._schema

    @cached_property
    def inner(self) -> list["NodeView"]:
        """The nodes of its subgraphs, at any depth."""
        return [NodeView(node, self._graph) for node in list(nested_nodes([self.proto]))[1:]]

    @property
    def has_known_operands(self) -> bool:
        """In a subgraph, only the tensors of the main graph have values."""
        return all(name in self._graph.trace for name in self.proto.input if name)

    @cached_property
    def inputs(self) -> list[TensorView]:
        return [TensorView(name, self._graph) for name in self.proto.input if name]

    @cached_property
    def outputs(self) -> list[TensorView]:
        return [TensorView(name, self._graph) for name in self.proto.output if name]

    @property
    def dtype(self) -> str:
        return str((self.inputs or self.outputs)[0].dtype)

    @property
    def function(self) -> onnx.FunctionProto | None:
        """The local function that it calls."""
        name, functions = (
            (self.proto.domain, self.op, self.proto.overload),
            self._graph.model.functions,
        )
        return next((f for f in functions if (f.domain, f.name, f.overload) == name), None)

    @property
    def unread_inputs(self) -> list[str]:
        return self._graph.unread_inputs

    @property
    def is_idle(self) -> bool:
        return self.op == "Identity" or (self.op == "Cast" and self.dtype == self.outputs[0].dtype)

    @cached_property
    def operands(self) -> dict[str, TensorView]:
        if not self._schema:
            return {}
        pairs = (
            *zip(self._schema.outputs, self.proto.output, strict=False),
            *zip(self._schema.inputs, self.proto.input, strict=False),
        )
        return {formal.name: TensorView(name, self._graph) for formal, name in pairs if name}

    def given(self, name: str) -> bool:
        return name in self.operands or any(a.name == name for a in self.proto.attribute)

    def attr(self, name: str, default: Any = None) -> Any:
        """The attribute, or the input of that name, or `default`, or the schema's default."""
        found = next((a for a in self.proto.attribute if a.name == name), None)
        if found is None and name in self.operands:
            return self.operands[name].data.tolist()
        if found is None and default is None and self._schema and name in self._schema.attributes:
            found = self._schema.attributes[name].default_value
        if found is None or not found.type:
            return default
        value = onnx.helper.get_attribute_value(found)
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        if found.type == onnx.AttributeProto.STRINGS:
            return [item.decode() for item in value]
        return value.decode() if isinstance(value, bytes) else value
