"""Who reads and writes each tensor of a model, and builds of its parts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from autoscan.programs.models import names_read_by
from autoscan.programs.surgery import looks_like_a_shape, value_info
from autoscan.programs.weights import array_of, in_memory, is_on_disk, size_of, without_weights
from autoscan.values import Feeds, Value

# They read the shape of their operand, and none of its values.
SHAPE_READERS = frozenset({"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"})
# A build holds several copies of each initializer, so a larger weight is fed as an input.
_LARGEST_INITIALIZER_BYTES = 256 << 20


def is_random(node: onnx.NodeProto) -> bool:
    if node.op_type == "Dropout":
        return len(node.input) > 2
    return node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")


def label_of(node: onnx.NodeProto) -> str:
    """Nodes need no names, but their outputs have unique ones."""
    return node.name or next(filter(None, node.output), "")


class Dataflow:
    """Nodes go by their positions in the graph."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.reads = [list(dict.fromkeys(names_read_by(node))) for node in self.nodes]
        self.writes = [[name for name in node.output if name] for node in self.nodes]
        self.outputs = [info.name for info in model.graph.output]
        self.weights = {weight.name: weight for weight in model.graph.initializer}
        self.producers = {name: p for p, names in enumerate(self.writes) for name in names}
        self.constants = set(self.weights)  # and what follows from them alone
        self.fixed = set(self.weights)  # what follows from constants and shapes alone
        for position, node in enumerate(self.nodes):
            if not is_random(node):
                if self.constants.issuperset(self.reads[position]):
                    self.constants.update(self.writes[position])
                if self.fixed.issuperset(self.values_read(position)):
                    self.fixed.update(self.writes[position])
        self.order = self._live_order()
        self.readers: dict[str, list[int]] = defaultdict(list)  # in that order
        for position in self.order:
            for name in self.reads[position]:
                self.readers[name].append(position)

    def values_read(self, position: int) -> list[str]:
        return [] if self.nodes[position].op_type in SHAPE_READERS else self.reads[position]

    def _live_order(self) -> list[int]:
        """The nodes that the outputs need. A constant comes just before its first use."""
        live = self.sources_of(self.outputs, reads=self.reads.__getitem__)
        order: dict[int, None] = {}
        for position in sorted(live):
            if not self.constants.issuperset(self.writes[position]):
                constants = self.constants.intersection(self.reads[position])
                order |= dict.fromkeys([*sorted(self.sources_of(constants, (), order)), position])
        return list(order | dict.fromkeys(sorted(live)))

    def sources_of(
        self,
        names: Iterable[str],
        stops: Container[str] = (),
        seen: Container[int] = (),
        reads: Callable[[int], list[str]] | None = None,
    ) -> set[int]:
        """The nodes whose values flow into these tensors, back to `stops` and to `seen` nodes."""
        found: set[int] = set()
        pending, reads = list(names), reads or self.values_read
        while pending:
            position = self.producers.get(pending.pop())
            if position is not None and position not in found and position not in seen:
                found.add(position)
                pending += [name for name in reads(position) if name not in stops]
        return found

    def is_literal(self, name: str) -> bool:
        return name in self.producers and self.nodes[self.producers[name]].op_type == "Constant"

    @cached_property
    def is_too_large(self) -> bool:
        """For one protobuf message."""
        return any(map(is_on_disk, self.weights.values()))

    @cached_property
    def _types(self) -> dict[str, onnx.ValueInfoProto]:
        try:
            graph = onnx.shape_inference.infer_shapes(without_weights(self.model)).graph
        except onnx.shape_inference.InferenceError:
            graph = self.model.graph
        return {info.name: info for info in (*graph.value_info, *graph.output)}

    def _output(self, name: str) -> onnx.ValueInfoProto:
        """With its type and rank where those are known, and sizes left to the backend."""
        info = onnx.ValueInfoProto(name=name)
        if name in self._types:
            info.CopyFrom(self._types[name])
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
        return info

    def exposing(self, names: Collection[str]) -> onnx.ModelProto:
        """The model with these tensors as further outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        more = set(names) - set(self.outputs)
        ordered = (name for position in self.order for name in self.writes[position])
        model.graph.output.extend(self._output(name) for name in ordered if name in more)
        return model

    def part(
        self, positions: Collection[int], outputs: Sequence[str], value_of: Callable[[str], Value]
    ) -> tuple[onnx.ModelProto, Feeds]:
        """The model of these nodes and the Constant nodes that they read, and its inputs."""
        read = dict.fromkeys(name for p in sorted(positions) for name in self.reads[p])
        kept = sorted({*positions, *(self.producers[n] for n in read if self.is_literal(n))})
        inside = {name for position in kept for name in self.writes[position]}
        declared = {info.name: info for info in self.model.graph.input}
        feeds: Feeds = {}
        weights = []
        for name in (name for name in read if name not in inside):
            weight = self.weights.get(name)
            if weight and size_of(weight) <= _LARGEST_INITIALIZER_BYTES:
                weights.append(in_memory(weight))
                continue
            value = array_of(weight) if weight else value_of(name)
            # A computed shape was static for the backend, and many accept it in no other way.
            is_static = name in self.fixed or (name not in declared and looks_like_a_shape(value))
            if is_static and not weight and isinstance(value, np.ndarray):
                weights.append(onnx.numpy_helper.from_array(value, name))
            else:
                feeds[name] = value
        inputs = [
            declared[name]
            if name in declared and not isinstance(value, np.ndarray)
            else value_info(name, value)
            for name, value in feeds.items()
        ]
        part = onnx.ModelProto(
            ir_version=max(self.model.ir_version, 4), opset_import=self.model.opset_import
        )
        nodes = [self.nodes[position] for position in kept]
        ends = list(map(self._output, outputs))
        part.graph.CopyFrom(helper.make_graph(nodes, self.model.graph.name, inputs, ends))
        part.graph.initializer.extend(weights)
        return part, feeds
