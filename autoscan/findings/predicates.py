"""The `when` of a known issue: a Python expression about one node, its data and its place."""

import ast
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import simpleeval

from autoscan.errors import UsageError, suggest
from autoscan.places import Place
from autoscan.places.claims import ML
from autoscan.programs.custom import custom_named, find_custom
from autoscan.programs.domains import first_opset, operator_of
from autoscan.programs.models import names_read_by, opset_in, subgraphs
from autoscan.programs.schemas import Schema, custom_schema, operator_names, schema_of, versions_of
from autoscan.programs.surgery import constant_names
from autoscan.values import Array, Value, is_float, tensors_in

# Its own limit of 10,000 would make a condition on `values` fail for any large tensor.
simpleeval.MAX_COMPREHENSION_LENGTH = 1 << 24

_BUILTINS = (abs, all, any, bool, enumerate, float, int, len, max, min, range, round, sorted, sum)
_FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (
        *_BUILTINS,
        *(list, set, tuple, zip, math.ceil, math.floor, math.prod),
        *(np.isinf, np.isnan, np.isfinite, np.signbit),
    )
}
_NODE_NAMES = ("op", "opset", "version", "inputs", "outputs", "dtype", "function", "unread_inputs")
_NODE_FUNCTIONS = ("attr", "given")
_PLACE_NAMES = ("target", "variant", "precision", "layout", "threads")


class GraphView:
    def __init__(self, model: onnx.ModelProto, trace: Mapping[str, Value]) -> None:
        self._model, self.trace = model, trace
        self.opset = opset_in(model)
        self.constants = constant_names(model)
        self.output_names = {output.name for output in model.graph.output}
        self.nodes = [NodeView(node, self) for node in model.graph.node]
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cached_property
    def ml_opset(self) -> int:
        """The opset that goes with its version of ai.onnx.ml, which need not be its own."""
        imports = self._model.opset_import
        return first_opset(ML, next((each.version for each in imports if each.domain == ML), 1))

    @cached_property
    def symbolic_inputs(self) -> set[str]:
        return {
            info.name
            for info in self._model.graph.input
            if not all(dim.HasField("dim_value") for dim in info.type.tensor_type.shape.dim)
        }

    @cached_property
    def unread_inputs(self) -> list[str]:
        read = {name for node in self._model.graph.node for name in names_read_by(node)}
        return [each.name for each in self._model.graph.input if each.name not in read]

    @cached_property
    def symbolic_axes(self) -> dict[str, list[int]]:
        graph = onnx.shape_inference.infer_shapes(self._model).graph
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
        self.name = name
        self._graph = graph
        self.constant = name in graph.constants
        self.is_output = name in graph.output_names
        value = graph.trace.get(name)
        self.is_sequence = isinstance(value, list)
        self.tensors = tensors_in(value)
        self.data: Array = self.tensors[0] if self.tensors else np.zeros(0, np.float32)
        self.shape, self.rank, self.size = list(self.data.shape), self.data.ndim, self.data.size
        self.dtype, self.is_float = self.data.dtype.name, is_float(self.data.dtype)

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
        return next((node for node in self._graph.nodes if self.name in node.proto.output), None)

    @property
    def consumers(self) -> list["NodeView"]:
        return [node for node in self._graph.nodes if self.name in names_read_by(node.proto)]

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
        if custom := find_custom(proto.domain, self.op):
            self._schema = custom_schema(custom, (each.name for each in proto.attribute))
        self.version = self._schema.version if self._schema else self.opset

    @property
    def packaged_schema(self) -> Schema | None:
        """None for a custom operator, and for one of an unknown domain."""
        return None if self.proto.domain and self.op == self.proto.op_type else self._schema

    @cached_property
    def inner(self) -> list["NodeView"]:
        """The nodes of its subgraphs that read only outer tensors, whose values are known."""
        protos = (node for graph in subgraphs(self.proto) for node in graph.node)
        known = {"", *self._graph.trace}
        views = [NodeView(node, self._graph) for node in protos if known.issuperset(node.input)]
        return [node for view in views for node in (view, *view.inner)]

    @cached_property
    def inputs(self) -> list[TensorView]:
        return [TensorView(name, self._graph) for name in self.proto.input if name]

    @cached_property
    def outputs(self) -> list[TensorView]:
        return [TensorView(name, self._graph) for name in self.proto.output if name]

    @property
    def dtype(self) -> str:
        return (self.inputs or self.outputs)[0].dtype

    @property
    def function(self) -> onnx.FunctionProto | None:
        """The local function that it calls."""
        return self._graph.functions.get((self.proto.domain, self.op, self.proto.overload))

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


class Predicate:
    def __init__(self, text: str, ops: Iterable[str]) -> None:
        self.text = text
        try:
            self._tree = ast.parse(f"({text}\n)", mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise UsageError(f"when is no Python expression: {error}") from None
        names = [node for node in ast.walk(self._tree) if isinstance(node, ast.Name)]
        defined = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        defined.update(_FUNCTIONS, _NODE_NAMES, _NODE_FUNCTIONS, _PLACE_NAMES)
        self._operands = {name.id for name in names} - defined
        if self._operands:
            formals = formal_names(list(ops) or operator_names())
            for name in self._operands - formals:
                raise UsageError(
                    f"when: {name!r} is not defined. {suggest(name, formals | defined)}"
                )
        self._operands |= {"min", "max"}  # Clip's operands; a call still finds the functions

    def holds(self, node: NodeView, place: Place) -> bool:
        return bool(self.value(node, place))

    def value(self, node: NodeView, place: Place) -> Any:
        names: dict[str, Any] = {name: node.operands.get(name) for name in self._operands}
        names |= {name: getattr(node, name) for name in _NODE_NAMES}
        names |= {name: str(getattr(place, name) or "") for name in _PLACE_NAMES}
        names["threads"] = place.threads
        functions = _FUNCTIONS | {name: getattr(node, name) for name in _NODE_FUNCTIONS}
        evaluator = simpleeval.EvalWithCompoundTypes(names=names, functions=functions)
        with np.errstate(all="ignore"):
            return evaluator.eval(self.text, self._tree)


def formal_names(ops: Iterable[str]) -> set[str]:
    ops = list(ops)
    schemas = [schema_of(op, version) for op in ops for version in versions_of(op)]
    schemas += map(custom_schema, filter(None, map(custom_named, ops)))
    return {f.name for schema in schemas if schema for f in (*schema.inputs, *schema.outputs)}
