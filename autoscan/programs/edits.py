"""A small program with its data, in a form in which nodes, types and values can be changed."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx

from autoscan.programs.domains import operator_of
from autoscan.programs.models import make_model, opset_in, subgraphs, with_inferred_outputs
from autoscan.programs.schemas import schema_of
from autoscan.programs.surgery import value_info
from autoscan.values import Array, Feeds, Value

_MAX_NODES, _MAX_BYTES = 20, 1 << 22  # each edit rebuilds the whole model


def leaves_of(model: onnx.ModelProto, inputs: Feeds) -> Feeds:
    return {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer} | inputs


@dataclass(frozen=True)
class EditableProgram:
    nodes: tuple[onnx.NodeProto, ...]
    leaves: Feeds  # its inputs and weights
    constants: frozenset[str]
    outputs: tuple[str, ...]
    opset: int
    # Of each input with symbolic dimensions. Edits keep them, as far as its rank stays.
    declared: tuple[onnx.ValueInfoProto, ...] = ()

    @classmethod
    def of(cls, model: onnx.ModelProto, inputs: Feeds) -> Self | None:
        """None if it is not safe, or not cheap, to edit."""
        nodes = model.graph.node
        if len(nodes) > _MAX_NODES or model.ByteSize() > _MAX_BYTES:
            return None
        if any(node.domain and not _fits_its_schema(node, opset_in(model)) for node in nodes):
            return None
        if any(any(subgraphs(node)) for node in nodes):
            return None  # a Loop that lacks an operand may never end, in the reference too
        return cls(
            tuple(nodes),
            leaves_of(model, inputs),
            frozenset(weight.name for weight in model.graph.initializer),
            tuple(output.name for output in model.graph.output),
            opset_in(model),
            tuple(info for info in model.graph.input if _open_dimensions(info)),
        )

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, np.ndarray)}

    def with_leaves(self, changed: Mapping[str, Value]) -> Self:
        return replace(self, leaves={**self.leaves, **changed})

    def with_other_constness(self, name: str) -> Self:
        return replace(self, constants=self.constants ^ {name})

    def with_node(self, index: int, change: Callable[[onnx.NodeProto], None]) -> Self:
        nodes = list(self.nodes)
        nodes[index] = onnx.NodeProto.FromString(nodes[index].SerializeToString())
        change(nodes[index])
        written = {name for node in nodes for name in node.output}
        outputs = tuple(name for name in self.outputs if name in written)
        return replace(self, nodes=tuple(nodes), outputs=outputs) if outputs else self

    def model_and_inputs(self) -> tuple[onnx.ModelProto, Feeds]:
        read = {name for node in self.nodes for name in node.input}
        leaves = {name: value for name, value in self.leaves.items() if name in read}
        inputs = {name: value for name, value in leaves.items() if name not in self.constants}
        weights = [
            onnx.numpy_helper.from_array(np.asarray(value), name)
            for name, value in leaves.items()
            if name in self.constants
        ]
        infos = [value_info(name, value) for name, value in inputs.items()]
        for info, declared in itertools.product(infos, self.declared):
            dims, old = (each.type.tensor_type.shape.dim for each in (info, declared))
            if (info.name, len(dims)) == (declared.name, len(old)):
                for axis in _open_dimensions(declared):
                    dims[axis].CopyFrom(old[axis])
        model = make_model(self.nodes, infos, self.outputs, weights, self.opset)
        return with_inferred_outputs(model), inputs


def _fits_its_schema(node: onnx.NodeProto, opset: int) -> bool:
    op = operator_of(node)
    schema = schema_of(op, opset) if op != node.op_type else None
    return schema is not None and all(each.name in schema.attributes for each in node.attribute)


def _open_dimensions(info: onnx.ValueInfoProto) -> list[int]:
    dims = info.type.tensor_type.shape.dim
    return [axis for axis, dim in enumerate(dims) if not dim.HasField("dim_value")]
