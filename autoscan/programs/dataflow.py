"""The index of a graph: who reads and writes each tensor, and the models of its parts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from autoscan.programs.models import names_read_by, subgraphs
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


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These, each followed by the nodes of its subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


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

    def values_read(self, position: int) -> list[str]:
        return [] if self.nodes[position].op_type in SHAPE_READERS else self.reads[position]

    @cached_property
    def order(self) -> list[int]:
        """The nodes that the outputs need. A constant comes just before its first use."""
        live = self.sources_of(self.outputs, reads=self.reads.__getitem__)
        order: dict[int, None] = {}
        for position in sorted(live):
            if not self.constants.issuperset(self.writes[position]):
                constants = self.constants.intersection(self.reads[position])
                earlier = self.sources_of(constants, (), order, self.reads.__getitem__)
                order |= dict.fromkeys([*sorted(earlier), position])
        return list(order | dict.fromkeys(sorted(live)))

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        """Among the nodes of `order`, and in that order."""
        readers = defaultdict(list)
        for position in self.order:
            for name in self.reads[position]:
                readers[name].append(position)
        return readers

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
        info = self._types.get(name)
        return _with_open_sizes(info) if info else onnx.ValueInfoProto(name=name)

    def exposing(self, names: Collection[str]) -> onnx.ModelProto:
        """The model with these tensors as further outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        more = set(names) - set(self.outputs)
        ordered = (name for position in self.order for name in self.writes[position])
        model.graph.output.extend(self._output(name) for name in ordered if name in more)
        return model

    def around(self, positions: Collection[int]) -> frozenset[int]:
        """These nodes, and those that feed them or read them."""
        read = {name for position in positions for name in self.reads[position]}
        written = {name for position in positions for name in self.writes[position]}
        before = (self.producers[name] for name in read if name in self.producers)
        after = (p for p, names in enumerate(self.reads) if not written.isdisjoint(names))
        return frozenset((*positions, *before, *after))

    def boundary(self, positions: Collection[int]) -> tuple[list[str], list[str]]:
        """What these nodes read from outside, and their results that they do not use up."""
        inside = set(positions)
        read = dict.fromkeys(name for p in sorted(inside) for name in self.reads[p])
        written = dict.fromkeys(name for p in sorted(inside) for name in self.writes[p])
        wanted = set(self.outputs).union(*(r for p, r in enumerate(self.reads) if p not in inside))
        ends = [name for name in written if name in wanted or name not in read]
        return [name for name in read if name not in written], ends

    def part(
        self, positions: Collection[int], outputs: Sequence[str], value_of: Callable[[str], Value]
    ) -> tuple[onnx.ModelProto, Feeds]:
        """A cut with fixed shapes, and with the Constant nodes that these nodes read."""
        read = (name for position in positions for name in self.reads[position])
        kept = {*positions, *(self.producers[name] for name in read if self.is_literal(name))}
        return self.cut(kept, value_of, outputs, fixed_shapes=True)

    def cut(
        self,
        positions: Collection[int],
        value_of: Callable[[str], Value],
        outputs: Sequence[str] | None = None,
        *,
        fixed_shapes: bool = False,
    ) -> tuple[onnx.ModelProto, Feeds]:
        """The model of these nodes, and its inputs: the values that the others gave them.

        By default its outputs are those of `boundary`, with the types of their values.
        """
        declared = {info.name: info for info in self.model.graph.input}
        read, ends = self.boundary(positions)
        feeds: Feeds = {}
        weights = []
        for name in read:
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
            if name in declared and not (fixed_shapes and isinstance(value, np.ndarray))
            else self._info_of(name, value)
            for name, value in feeds.items()
        ]
        if outputs is None:
            results = [self._info_of(name, value_of(name)) for name in ends]
            if any(dim.dim_param for info in inputs for dim in info.type.tensor_type.shape.dim):
                results = list(map(_with_open_sizes, results))
        else:
            results = list(map(self._output, outputs))
        nodes = [self.nodes[position] for position in sorted(positions)]
        part = onnx.ModelProto(
            ir_version=max(self.model.ir_version, 4),
            opset_import=self.model.opset_import,
            functions=self._functions_called_by(nodes),
            graph=helper.make_graph(nodes, self.model.graph.name, inputs, results),
        )
        part.graph.initializer.extend(weights)
        return part, feeds

    def _info_of(self, name: str, value: Value) -> onnx.ValueInfoProto:
        """A value does not tell that it is an optional, nor an empty sequence its type."""
        is_empty = isinstance(value, list) and not value
        may_differ = is_empty or any(node.op_type == "Optional" for node in self.nodes)
        info = self._types.get(name) if may_differ else None
        if info and (is_empty or info.type.HasField("optional_type")):
            return onnx.ValueInfoProto(name=name, type=info.type)
        return value_info(name, value)

    def _functions_called_by(self, nodes: Sequence[onnx.NodeProto]) -> list[onnx.FunctionProto]:
        uncalled = {(each.domain, each.name, each.overload): each for each in self.model.functions}
        waiting = [nodes] if uncalled else []
        while waiting:
            for node in nested_nodes(waiting.pop()):
                if function := uncalled.pop((node.domain, node.op_type, node.overload), None):
                    waiting.append(function.node)
        return [f for f in self.model.functions if (f.domain, f.name, f.overload) not in uncalled]


def _with_open_sizes(info: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    opened = onnx.ValueInfoProto(name=info.name, type=info.type)
    for dim in opened.type.tensor_type.shape.dim:
        dim.Clear()
    return opened
