"""A float32 model with some of its nodes in a narrower type."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from autoscan.programs.dataflow import Dataflow, is_random
from autoscan.programs.models import opset_in, subgraphs
from autoscan.programs.retyping import retype_node, retype_tensor
from autoscan.programs.schemas import Parameter, schema_of
from autoscan.values import Value

# ONNX Runtime's own operators whose float operands may all be narrow.
_NARROW_WITHOUT_SCHEMA = (
    "Attention",
    "Gelu",
    "LayerNormalization",
    "FusedMatMul",
    "MatMulNBits",
    "RotaryEmbedding",
)
_TAKE_ANY_TYPE = ("Shape", "Size")


class Mixer:
    """`trace` has every tensor's value, and so its type."""

    def __init__(self, flow: Dataflow, trace: Mapping[str, Value], dtype: np.dtype[Any]) -> None:
        self.flow, self.dtype, self._trace = flow, dtype, trace
        self._opset = opset_in(flow.model)
        # For each node that may be narrow, the operands and results that then change their type.
        self.narrowable = {p: names for p in flow.order if (names := self._changing(p))}

    def _is_float32(self, name: str) -> bool:
        value = self._trace.get(name)
        return isinstance(value, np.ndarray) and value.dtype == np.float32

    def _changing(self, position: int) -> set[str]:
        flow, node = self.flow, self.flow.nodes[position]
        names = [*flow.reads[position], *flow.writes[position]]
        is_plain = all(isinstance(self._trace.get(name), np.ndarray) for name in names)
        is_a_size = all(n in flow.fixed and n not in flow.constants for n in flow.writes[position])
        if not is_plain or is_a_size or is_random(node) or any(subgraphs(node)):
            return set()
        if node.op_type == "Constant":
            return set()
        if node.domain or not (schema := schema_of(node.op_type, self._opset)):
            is_known = node.op_type.endswith(_NARROW_WITHOUT_SCHEMA)
            is_quantised = node.op_type in ("QAttention", "QEmbedLayerNormalization")
            return set(filter(self._is_float32, names)) if is_known and not is_quantised else set()
        formals: list[tuple[str, Parameter]] = [
            (name, side[min(index, len(side) - 1)])
            for side, own in ((schema.inputs, node.input), (schema.outputs, node.output))
            for index, name in enumerate(own)
            if self._is_float32(name)
        ]
        staying = {name for name, formal in formals if self.dtype not in formal.dtypes}
        changing = {name for name, _ in formals}
        # Later operands and results may be float32 at every precision, such as Resize's scales.
        return set() if staying & {*node.input[:1], *node.output[:1]} else changing - staying

    def model(self, kept: Collection[int]) -> onnx.ModelProto:
        """All is narrow but the `kept` nodes. The inputs and outputs keep their types."""
        source = self.flow.model
        model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        model.metadata_props.extend(source.metadata_props)
        writer = _Writer(self.flow, model.graph, self.dtype)
        for position in self.flow.order:
            if self.flow.nodes[position].op_type != "Constant":
                writer.add(
                    position, set() if position in kept else self.narrowable.get(position, set())
                )
        for info in source.graph.output:
            writer.operand(info.name, is_narrow=False)
        model.graph.output.extend(source.graph.output)
        return model


class _Writer:
    """A tensor keeps its name in float32, and has another in the narrow type."""

    def __init__(self, flow: Dataflow, graph: onnx.GraphProto, dtype: np.dtype[Any]) -> None:
        self._flow, self._graph, self._dtype = flow, graph, dtype
        source = flow.model.graph
        graph.name = source.name
        graph.input.extend(source.input)
        self._written = {info.name for info in source.input}
        graph.initializer.extend(w for w in source.initializer if w.name in self._written)
        self._suffix = f"_{dtype.name}"
        while any(
            n.endswith(self._suffix) for n in (*flow.producers, *flow.weights, *self._written)
        ):
            self._suffix += "_"

    def add(self, position: int, narrow: set[str]) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(self._flow.nodes[position])
        if node.op_type in _TAKE_ANY_TYPE and node.input[0] + self._suffix in self._written:
            narrow = {node.input[0]}
        names = {n: self.operand(n, is_narrow=n in narrow) for n in self._flow.reads[position]}
        node.input[:] = [names.get(name, name) for name in node.input]
        if narrow.intersection(node.output):
            retype_node(node, self._dtype)
        node.output[:] = [name + self._suffix * (name in narrow) for name in node.output]
        self._written.update(node.output)
        self._graph.node.append(node)

    def operand(self, name: str, *, is_narrow: bool) -> str:
        """Its name in that type, once a constant or a Cast gives it."""
        flow, graph, wanted = self._flow, self._graph, name + self._suffix * is_narrow
        if wanted in self._written:
            return wanted
        self._written.add(wanted)
        if name in flow.weights and all(info.name != name for info in graph.input):
            weight = graph.initializer.add()
            weight.CopyFrom(flow.weights[name])
            weight.name = wanted
            if is_narrow:
                retype_tensor(weight, self._dtype)
        elif flow.is_literal(name):
            constant = graph.node.add(op_type="Constant", output=[wanted])
            constant.attribute.extend(flow.nodes[flow.producers[name]].attribute)
            if is_narrow:
                retype_node(constant, self._dtype)
        else:
            to = helper.np_dtype_to_tensor_dtype(self._dtype if is_narrow else np.dtype("float32"))
            other = name if is_narrow else name + self._suffix
            graph.node.append(helper.make_node("Cast", [other], [wanted], to=to))
        return wanted
