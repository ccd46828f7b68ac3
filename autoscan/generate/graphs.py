"""Random graphs, grown from the operator specs and the patterns.

Each step runs on the reference, with the very data that the program will carry, and stays only if
its results are defined, finite and tightly bounded.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from autoscan.errors import UsageError
from autoscan.generate.graph_glue import SHAPE_COMPUTATIONS, join_with
from autoscan.generate.graph_parts import Flow, Part
from autoscan.ops import (
    CHANNEL_LAYOUTS,
    IMAGE_LAYOUTS,
    Choices,
    DoesNotFit,
    GraphBuilder,
    Tensor,
    all_specs,
    spec_of,
)
from autoscan.ops.choices import Draw
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.ops.patterns import all_patterns
from autoscan.places import DataLayoutType, PrecisionType
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig, TensorConfig, as_dtype
from autoscan.programs.data import Fill, Values
from autoscan.programs.schemas import NEWEST_OPSET, schema_of
from autoscan.programs.views import GraphView
from autoscan.values import is_float

MAX_OPS = 20
SPECIAL_VALUES = "graph: special values"
# Repeats are weights, and shrinking tends to the first.
_ALL_OPSETS = (21, 21, 17, 17, 17, 18, 18, 13, 13, 19, 22, 23, 24, 14, 16, 20, 11, 12, 25, 28)
_OPSETS = tuple(min(opset, NEWEST_OPSET) for opset in _ALL_OPSETS)  # for an older onnx
_OTHER_PRECISIONS = tuple(
    map(PrecisionType.parse, ("fp64", "fp64", "fp64", "int32", "int32", "int64", "int64"))
) + tuple(map(PrecisionType.parse, ("fp16", "int8", "uint8", "int16", "bool")))
_FILLS: tuple[Fill, ...] = ("plain", "plain", "edges")
# What models are mostly made of, and optimisers rewrite. The others get fewer turns.
_COMMON = (
    *("Relu", "Add", "Mul", "Sub", "Div", "Neg", "Abs", "Exp", "Sqrt", "Pow", "Tanh", "Sigmoid"),
    *("Clip", "LeakyRelu", "Erf", "Max", "Min", "Where", "Cast", "Identity", "Softmax"),
    *("Reshape", "Transpose", "Concat", "Split", "Slice", "Squeeze", "Unsqueeze", "Flatten"),
    *("Expand", "Gather", "Pad", "Tile", "ReduceSum", "ReduceMean", "ReduceMax", "MatMul", "Gemm"),
    *("Conv", "MaxPool", "AveragePool", "BatchNormalization", "LayerNormalization"),
)
_ATTEMPTS_PER_NODE, _MAX_SPECIAL_OPS = 6, 6


@dataclass(frozen=True, kw_only=True)
class GraphOptions:
    precision: PrecisionType = PrecisionType.FP32
    layout: DataLayoutType = DataLayoutType.NCHW
    max_ops: int = MAX_OPS
    ops: tuple[str, ...] = ()  # by default, all operators and all patterns
    other_types: bool = True
    # Says of a step that it is better left out. It still gets in at times.
    avoid: Callable[[GraphView], bool] | None = None

    def __post_init__(self) -> None:
        if type(self.max_ops) is not int or self.max_ops < 1:
            raise UsageError(f"max_ops must be a whole number from 1 up, not {self.max_ops!r}.")
        for op in self.ops:
            spec_of(op)

    @property
    def precisions(self) -> list[PrecisionType]:
        """Those that a graph may start in, the likeliest first."""
        is_mixed = self.other_types and self.precision is PrecisionType.FP32
        candidates = (self.precision, *(_OTHER_PRECISIONS if is_mixed else ()))
        return [precision for precision in candidates if _opsets(self.ops, precision)]


def random_graphs(
    *,
    precision: PrecisionType = PrecisionType.FP32,
    layout: DataLayoutType = DataLayoutType.NCHW,
    max_ops: int = MAX_OPS,
    ops: Iterable[str] = (),
    other_types: bool = True,
) -> st.SearchStrategy[ProgramConfig]:
    """A strategy of valid graphs of 1 to `max_ops` nodes, made of `ops` or of all operators.

    With `other_types`, some of the graphs for fp32 start in another type.
    """
    options = GraphOptions(
        precision=PrecisionType.parse(precision),
        layout=DataLayoutType.parse(layout),
        max_ops=max_ops,
        ops=(ops,) if isinstance(ops, str) else tuple(ops),
        other_types=other_types,
    )
    for op in options.ops:
        if spec_of(op).is_further:
            raise UsageError(f"Graphs are made of ONNX's default domain, so not of {op}.")
    if not options.precisions:
        raise UsageError(f"ONNX defines none of {', '.join(options.ops)} for {precision}.")
    return st.composite(lambda draw: draw_graph(draw, options))()


def draw_graph(draw: Draw, options: GraphOptions) -> ProgramConfig:
    choices = Choices(draw)
    own, *others = options.precisions
    others = [other for other in others if choices.claims.has_dtype(as_dtype(other))]
    precision = choices.one_of(others) if others and choices.chance(0.3) else own
    rank = 4 if options.layout in CHANNEL_LAYOUTS + IMAGE_LAYOUTS or choices.chance(0.3) else None
    opset = choices.one_of(choices.claims.nearest_opsets(_opsets(options.ops, precision)))
    return _Growth(GraphBuilder(draw, precision, opset, prefer_rank=rank), options).grow()


@cache
def _opsets(ops: tuple[str, ...], precision: PrecisionType) -> list[int]:
    own = [opset for op in ops for opset in spec_of(op).schemas]
    return [o for o in (*_OPSETS, *own) if _operators(ops, o, as_dtype(precision))]


@cache
def _operators(ops: tuple[str, ...], opset: int, dtype: np.dtype) -> list[str]:
    """Those among `ops`, or among all, that take this type."""
    return [
        op
        for op in ops or sorted(all_specs())
        if op in all_specs()  # ONNX cannot infer the shapes of the others
        if (schema := schema_of(op, opset)) and dtype in spec_of(op).main_parameter(schema).dtypes
    ]


class _Growth:
    def __init__(self, graph: GraphBuilder, options: GraphOptions) -> None:
        self.graph, self.options, self.draw = graph, options, graph.draw
        is_special = is_float(graph.dtype) and self.draw.chance(0.1)
        self.flow = Flow(self.draw.integer(0, 1023), self.draw.one_of(_FILLS), is_special)
        # Most compilers refuse a shape or an axis that arrives at run time, and with it the graph.
        self.is_static = not self.draw.chance(0.1)
        self.room = min(options.max_ops, _MAX_SPECIAL_OPS) if is_special else options.max_ops
        self.tensors: list[Tensor] = []  # those that a step can start from
        self.ends: dict[str, None] = {}  # results that nothing reads

    def grow(self) -> ProgramConfig:
        graph, draw = self.graph, self.draw
        wanted = draw.integer(1, self.room if draw.chance(0.4) else (self.room + 1) // 2)
        for _ in range(_ATTEMPTS_PER_NODE * (wanted + 2)):
            with contextlib.suppress(DoesNotFit):
                self._step()
            if len(graph.ops) >= wanted:
                break
        if not graph.ops:
            reject()
        leaves = graph.inputs | graph.weights
        inner = [t.name for t in self.tensors if t.name not in self.ends and t.name not in leaves]
        if inner and draw.chance(0.25):
            self.ends[draw.one_of(inner)] = None
            graph.tags.append("graph: an intermediate is an output")
        graph.tags += ["graph: several outputs"] * (len(self.ends) > 1)
        graph.tags.append(CUT_TO_SHRINK)
        graph.tags += [SPECIAL_VALUES] * self.flow.is_open
        return graph.program(list(self.ends))

    def _step(self) -> None:
        part = Part(self.graph, self.flow)
        first = self._start()
        if first:
            part.borrow(first)
        outputs = self._build(part, first)
        if len(self.graph.ops) + len(part.ops) > self.room:
            raise DoesNotFit("there is no room for it")
        if not all(self.draw.claims.has_operator(op.type) for op in part.ops):
            raise DoesNotFit("the device does not claim it")
        self._share(part)
        if self.is_static:
            for name in [name for name, leaf in part.inputs.items() if leaf.data is not None]:
                part.weights[name] = part.inputs.pop(name)
        part.evaluate()
        avoid = self.options.avoid
        if avoid and avoid(part.view()) and not self.draw.chance(0.03):
            raise DoesNotFit("it is better left out")
        self._take(part, outputs)

    def _start(self) -> Tensor | None:
        """Mostly the latest result. An earlier one makes a branch, and None a new root."""
        draw, tensors = self.draw, self.tensors
        if not tensors or draw.chance(0.06):
            return None
        # Comparisons, indices and empty tensors would otherwise be all that the rest works on.
        usual = [t for t in tensors if t.dtype == self.graph.dtype and 0 not in t.shape]
        if usual and not draw.chance(0.3):
            tensors = usual
        return draw.one_of(tensors[::-1]) if draw.chance(0.25) else tensors[-1]

    def _build(self, part: Part, first: Tensor | None) -> list[str]:
        draw, ops = self.draw, self.options.ops
        if not ops and draw.chance(0.1):
            name = draw.one_of(sorted(all_patterns()))
            part.tags.append(f"graph: the pattern {name}")
            return all_patterns()[name].apply(part, first, near=draw.chance())
        if not ops and first and draw.chance(0.06):
            part.tags.append("graph: a computation on shapes")
            return draw.one_of(SHAPE_COMPUTATIONS).apply(part, first)
        if not ops and first and draw.chance(0.2) and (others := self._partners(first)):
            part.tags.append("graph: branches join")
            return join_with(part.borrow(draw.one_of(others))).apply(part, first)
        among = ops or (() if draw.chance(0.35) else _COMMON)
        fitting = _operators(among, part.opset, first.dtype if first else part.dtype)
        if not (fitting := list(filter(draw.claims.has_operator, fitting))):
            raise DoesNotFit("no operator takes this type")
        return spec_of(draw.one_of(fitting)).apply(part, first)

    def _partners(self, first: Tensor) -> list[Tensor]:
        return [
            other
            for other in self.tensors
            if other != first and other.dtype == first.dtype
            if all(a == b or 1 in (a, b) for a, b in _aligned(other.shape, first.shape))
        ]

    def _share(self, part: Part) -> None:
        """Let tensors that the graph has already stand in for new ones."""
        for name, leaf in part.leaves.items():
            is_plain = replace(leaf.values, low=-np.inf, high=np.inf, special=True) == Values()
            alike = [
                tensor
                for tensor in self.tensors
                if is_plain and leaf.data is None and name in part.inputs
                if (tensor.shape, tensor.dtype) == (tuple(leaf.shape), leaf.dtype)
                and self.flow.admits(tensor, leaf.values)
            ]
            if alike and self.draw.chance(0.6):
                part.substitute(name, self.draw.one_of(alike))

    def _take(self, part: Part, outputs: Sequence[str]) -> None:
        graph, flow, reads, leaves = self.graph, self.flow, part.reads, part.leaves
        static = part.static_results(outputs)
        if any(name in flow.data and name not in self.ends for name in reads):
            graph.tags.append("graph: a tensor has several readers")
        flow.data |= part.data
        flow.constants.update(part.weights)
        if flow.constants.issuperset(name for name in reads if name in part.inputs):
            flow.constants.update(outputs)
        for name in reads:
            self.ends.pop(name, None)
            if leaf := leaves.get(name):
                self._add_leaf(name, leaf, is_input=name in part.inputs)
        graph.ops += part.ops
        graph.tags += part.tags
        self.ends |= dict.fromkeys(outputs)
        # The first output goes last, as the likeliest to be read next.
        self.tensors += [tensor for tensor in static[::-1] if tensor.dtype in ORDINARY_DTYPES]

    def _add_leaf(self, name: str, leaf: TensorConfig, *, is_input: bool) -> None:
        is_data = is_input and leaf.data is None and leaf.dtype in ORDINARY_DTYPES
        if not (is_data and self.flow.is_open and is_float(leaf.dtype)):
            leaf = TensorConfig(dtype=leaf.dtype, data=self.flow.array(name))
        (self.graph.inputs if is_input else self.graph.weights)[name] = leaf
        if is_data:
            self.tensors.append(Tensor(name, tuple(leaf.shape), leaf.dtype))


def _aligned(one: Sequence[int], other: Sequence[int]) -> Iterable[tuple[int, int]]:
    return zip(one[::-1], other[::-1], strict=False)
