"""A program that is being varied, and whether it is still valid."""

import copy
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import onnx

from autoscan.ops.choices import Choices
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.inference import has_subgraph, names_read, results_of
from autoscan.ops.patterns.builder import PatternBuilder
from autoscan.ops.patterns.fitting import BROADCASTING, still_fits
from autoscan.ops.patterns.symbols import Naming, with_open_sizes
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig
from autoscan.programs.data import Values
from autoscan.programs.dataflow import nested_nodes
from autoscan.programs.instance import Instance
from autoscan.programs.models import InvalidProgram, tensor_info
from autoscan.programs.nodes import operand_names, schema_for, to_node
from autoscan.programs.schemas import Schema, schema_of
from autoscan.values import is_float

T = TypeVar("T")
_MAX_ELEMENTS = 1 << 16  # beyond this, the reference takes longer than several other programs
# Any number is valid for all their operands. A scale or a variance, say, must stay positive.
TAKES_ANY_NUMBER = BROADCASTING | {"MatMul", "Gemm", "Conv", "Concat"}


def one_of(draw: Choices, options: Sequence[T]) -> T:
    if not options:
        raise DoesNotFit("there is nothing of the kind to vary")
    return draw.one_of(options)


class Edge(NamedTuple):
    """An operand of a node. Without a node, an output of the program."""

    name: str
    reader: OpConfig | None
    position: int


class _Tensors(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        raise DoesNotFit(f"{name} is no tensor of a static shape")


class _Addition(GraphBuilder):
    """It adds to a draft."""

    def __init__(self, draft: "Draft", draw: Choices) -> None:
        super().__init__(draw.strategy, draft.precision, draft.opset)
        self.inputs, self.weights, self.ops = draft.inputs, draft.weights, draft.ops
        self._draft = draft

    def fresh_name(self, stem: str) -> str:
        return self._draft.fresh_name(stem)

    def admits(self, tensor: Tensor, values: Values) -> bool:
        return not values.sampler and (values.low, values.high) == (-math.inf, math.inf)


@dataclass
class Draft:
    ops: list[OpConfig]  # a variation may leave them in any order
    inputs: dict[str, TensorConfig]
    weights: dict[str, TensorConfig]
    outputs: list[str]
    opset: int
    precision: PrecisionType
    within: GraphBuilder | None
    fixed: frozenset[str]
    # As the draft was when it was last found valid: every tensor, and by the name of each node's
    # first result, its operands.
    tensors: dict[str, Tensor] = field(default_factory=_Tensors)
    operands: dict[str, list[Tensor]] = field(default_factory=dict)
    naming: Naming | None = None
    names: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls,
        program: ProgramConfig,
        precision: PrecisionType,
        within: GraphBuilder | None,
        fixed: frozenset[str],
    ) -> "Draft":
        instance = Instance(program, precision, 0)
        program, names = instance.program, list(program.outputs)
        leaves = program.inputs, program.weights
        ops = [replace(op) for op in program.ops]
        draft = cls(ops, *leaves, names, instance.opset, precision, within, fixed)
        try:
            draft.require_valid()
        except DoesNotFit:
            draft.tensors = _Tensors()  # and so no variation will fit
        draft.names = {*draft.inputs, *draft.weights, *(n for op in ops for n in op.outputs)}
        for node in nested_nodes(to_node(op, draft.opset) for op in ops if has_subgraph(op)):
            draft.names.update(node.input, node.output)
        return draft

    def copy(self) -> "Draft":
        if not self.tensors:
            raise DoesNotFit("its shapes are not static")
        return replace(
            self,
            ops=[replace(op, inputs=list(op.inputs)) for op in self.ops],
            inputs={name: copy.copy(tensor) for name, tensor in self.inputs.items()},
            weights={name: copy.copy(tensor) for name, tensor in self.weights.items()},
            outputs=list(self.outputs),
            operands=dict(self.operands),
            names=set(self.names),
        )

    @property
    def leaves(self) -> dict[str, TensorConfig]:
        """The inputs and weights that may change."""
        tensors = self.inputs | self.weights
        return {name: tensor for name, tensor in tensors.items() if name not in self.fixed}

    @property
    def results(self) -> list[str]:
        return [name for op in self.ops for name in op.outputs if name in self.tensors]

    def has(self, op: OpConfig) -> bool:
        return bool(op.domain or schema_of(op.type, self.opset))

    def schema(self, op: OpConfig) -> Schema:
        return schema_for(op, self.opset)

    def edges(self, name: str | None = None) -> list[Edge]:
        """Of one tensor, or of all."""
        edges = [Edge(read, op, i) for op in self.ops for i, read in enumerate(op.inputs)]
        edges += [Edge(output, None, i) for i, output in enumerate(self.outputs)]
        return [e for e in edges if (e.name == name if name else e.name in self.tensors)]

    def readers(self, name: str) -> list[tuple[OpConfig, int]]:
        return [(edge.reader, edge.position) for edge in self.edges(name) if edge.reader]

    def producer(self, name: str) -> OpConfig | None:
        return next((op for op in self.ops if name in op.outputs), None)

    def carries_data(self, edge: Edge) -> bool:
        """Whether any other numbers could flow there."""
        is_free = not edge.reader or edge.position == 0 or edge.reader.type in TAKES_ANY_NUMBER
        return is_free and is_float(self.tensors[edge.name].dtype)

    def reroute(self, edges: Iterable[Edge], name: str) -> None:
        for edge in edges:
            names = self.outputs if edge.reader is None else edge.reader.inputs
            assert isinstance(names, list)
            names[edge.position] = name

    def builder(self, draw: Choices, like: Tensor) -> PatternBuilder:
        """What it builds is added to the draft, in the type of `like`."""
        graph = _Addition(self, draw)
        graph.dtype = like.dtype
        return PatternBuilder(graph, None, near=False)

    def fresh_name(self, stem: str) -> str:
        if self.within:
            return self.within.fresh_name(stem)
        names = (f"{stem}_{count}" for count in range(1, len(self.names) + 2))
        self.names.add(name := next(name for name in names if name not in self.names))
        return name

    def require_valid(self) -> None:
        """A node whose operand has changed its size gets weights of that size."""
        if len(set(self.outputs)) < len(self.outputs):
            raise DoesNotFit("an output is repeated")
        tensors = _Tensors({n: _tensor(n, t) for n, t in (self.inputs | self.weights).items()})
        operands = {}
        self._sort()
        for op in self.ops:
            try:
                tensors |= self._results(op, tensors)
            except DoesNotFit:
                tensors |= self._refitted(op, tensors)
                tensors |= self._results(op, tensors)
            operands[next(iter(op.outputs))] = [tensors[n] for n in names_read(op, self.opset)]
        largest = max((math.prod(t.shape) for t in self.tensors.values()), default=math.inf)
        if any(math.prod(t.shape) > max(_MAX_ELEMENTS, largest) for t in tensors.values()):
            raise DoesNotFit("it has grown too large")
        self.tensors, self.operands = tensors, operands

    def _sort(self) -> None:
        waiting, done, known = self.ops, list[OpConfig](), {*self.inputs, *self.weights}
        for op in waiting:
            if not self.has(op):
                raise DoesNotFit(f"opset {self.opset} has no {op.type}")
            if not (isinstance(op.inputs, list) and isinstance(op.outputs, list)):
                op.inputs = operand_names(op.inputs, self.schema(op).inputs, op.type)
                op.outputs = operand_names(op.outputs, self.schema(op).outputs, op.type)
        while waiting:
            later: list[OpConfig] = []
            for op in waiting:
                is_ready = known.issuperset(names_read(op, self.opset))
                (done if is_ready else later).append(op)
                known.update(op.outputs if is_ready else ())
            if len(later) == len(waiting):
                raise DoesNotFit("it has a cycle")
            waiting = later
        self.ops = done

    def _results(self, op: OpConfig, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        results, name = results_of(op, self.opset, tensors), next(iter(op.outputs))
        if (was := self.operands.get(name)) is not None:  # a new node was made for its operands
            now = [tensors[read] for read in names_read(op, self.opset)]
            shape = results[name].shape if name in results else ()
            is_lost = name in self.tensors and name not in results
            if is_lost or not still_fits(op, self.schema(op), was, now, shape):
                raise DoesNotFit(f"{op.type} may not take these shapes")
        return results

    def _refitted(self, op: OpConfig, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        names, leaves = names_read(op, self.opset), self.leaves
        sizes = {
            old: new
            for was, name in zip(self.operands.get(next(iter(op.outputs)), ()), names, strict=False)
            if name not in leaves and was.rank == tensors[name].rank
            for old, new in zip(was.shape, tensors[name].shape, strict=True)
            if old not in (new, 1)
        }
        own = [name for name in names if name in leaves and len(self.edges(name)) == 1]
        for name in (name for name in own if sizes and is_float(leaves[name].dtype)):
            reshape(leaves[name], [sizes.get(size, size) for size in leaves[name].shape])
        return {name: _tensor(name, leaves[name]) for name in own}

    def program(self, tags: tuple[str, ...]) -> ProgramConfig:
        read = {*self.outputs, *(name for op in self.ops for name in names_read(op, self.opset))}
        inputs, weights = (
            {name: tensor for name, tensor in tensors.items() if name in read}
            for tensors in (self.inputs, self.weights)
        )
        program = ProgramConfig(self.ops, weights, inputs, self.outputs, self.opset, tags=tags)
        if any(self.tensors[name].dtype == np.int64 for name in self.results):
            # In a whole model ONNX knows less of a computed shape, and at times misjudges it.
            try:
                Instance(program, self.precision, 0).result_shapes()
            except InvalidProgram as error:
                raise DoesNotFit(str(error)) from None
        if self.naming:
            return with_open_sizes(program, self.naming)
        if any(t.data is not None and t.dtype.kind == "i" for t in inputs.values()):
            # Inference cannot follow a shape that arrives at run time, but an exporter declares it.
            known = [self.tensors[name] for name in self.outputs if name in self.tensors]
            program.rewrites, program.sizes = [functools.partial(_declare, known)], [{}]
        return program


def _declare(outputs: Sequence[Tensor], model: onnx.ModelProto) -> None:
    infos = {each.name: tensor_info(each.name, each.dtype, each.shape) for each in outputs}
    for output in model.graph.output:
        output.CopyFrom(infos.get(output.name, output))


def reshape(leaf: TensorConfig, shape: Sequence[int]) -> None:
    if list(shape) == leaf.shape:
        return
    if leaf.data_gen or leaf.values.sampler or leaf.lod:
        raise DoesNotFit("its data has a shape of its own")
    leaf.shape = list(shape)
    if leaf.data is not None:
        leaf.data = np.resize(leaf.data, leaf.shape)


def _tensor(name: str, leaf: TensorConfig) -> Tensor:
    if any(isinstance(size, str) for size in leaf.shape):
        raise DoesNotFit(f"{name} has a symbolic shape")
    data = leaf.data
    if data is not None and data.dtype != leaf.dtype:
        with np.errstate(all="ignore"):
            data = data.astype(leaf.dtype)
    return Tensor(name, tuple(leaf.shape), leaf.dtype, data)
