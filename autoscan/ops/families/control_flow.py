"""Operators with subgraphs. The bodies are small, and read tensors of the enclosing graph too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from autoscan.ops import NodeBuilder, Tensor, spec
from autoscan.ops.families.containers import NO_CONSTANT_SEQUENCE, members, unpacked
from autoscan.ops.operands import scalar, signed_axes
from autoscan.ops.patterns import PatternBuilder
from autoscan.ops.registry import NO_KERNEL
from autoscan.programs.config import as_dtype
from autoscan.programs.data import Shape
from autoscan.programs.models import tensor_info
from autoscan.programs.nodes import required_schema, to_node

Info = onnx.ValueInfoProto
_READING_X = ("mix", "mix", "mix", "copy", "local")


class Body:
    """Collects the nodes that are added to the graph from now on, and makes them a subgraph."""

    def __init__(self, node: NodeBuilder | PatternBuilder) -> None:
        self._node, self._graph = node, node.graph
        self._start = len(node.graph.ops)
        self._inputs: list[Info] = []
        self._outputs: list[Info] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, stem: str, shape: Sequence[Any] | None, dtype: Any = None) -> str:
        self._inputs.append(self._info(self._graph.fresh_name(stem), shape, dtype))
        return self._inputs[-1].name

    def output(self, name: str, shape: Sequence[Any] | None, dtype: Any = None) -> None:
        self._outputs.append(self._info(name, shape, dtype))

    def constant(self, array: Any) -> str:
        """An initializer of the subgraph itself."""
        name = self._graph.fresh_name("local")
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def mix(self, left: str, right: str) -> str:
        """A result that depends on both, by an operator that this opset has for the type."""
        graph, dtype = self._graph, self._node.dtype
        ops = ("Sub", "Add", "Xor")
        fitting = [op for op in ops if dtype in required_schema(op, graph.opset).inputs[0].dtypes]
        if fitting:
            return graph.op(graph.draw.one_of(fitting), left, right)
        return graph.op("Where", graph.input((), name="pick", dtype=bool), left, right)

    def close(self) -> onnx.GraphProto:
        graph = self._graph
        nodes = [to_node(op, graph.opset) for op in graph.ops[self._start :]]
        del graph.ops[self._start :]
        name = graph.fresh_name("body")
        return onnx.helper.make_graph(nodes, name, self._inputs, self._outputs, self._constants)

    def _info(self, name: str, shape: Any, dtype: Any) -> Info:
        return tensor_info(name, self._node.dtype if dtype is None else as_dtype(dtype), shape)


def _condition(node: NodeBuilder, shape: Shape = ()) -> Tensor:
    return node.graph.input(shape, name="cond", dtype=bool, constant=node.draw.chance(0.2))


@spec("If", typed_by="outputs", stays_small=NO_KERNEL)
def if_(node: NodeBuilder) -> None:
    x = node.input("x", max_elements=512, loose=True)
    count = node.draw.one_of((1, 1, 1, 2, 3))
    shape = node.draw.one_of(((1,), (1, 1))) if node.draw.chance(0.25) else ()
    node.connect("cond", _condition(node, shape))
    reading_x, other = node.draw.permutation(("then_branch", "else_branch"))
    node.set(reading_x, _branch(node, x, count, _READING_X))
    node.set(other, _branch(node, x, count, (*_READING_X, "constant", "nested")))
    node.outputs(*["outputs"] * count)


def _branch(node: NodeBuilder, x: Tensor, count: int, kinds: Sequence[str]) -> onnx.GraphProto:
    graph, body = node.graph, Body(node)
    if "nested" in kinds and x.rank and node.version >= 11:
        kinds = (*kinds, "longer")  # since then, the branches may differ in shape
    for _ in range(count):
        kind, shape = node.draw.one_of(kinds), x.shape
        if kind == "mix":
            result = body.mix(x.name, node.input("y", x.shape, loose=True).name)
        elif kind == "copy":
            result = graph.op("Identity", x)
        elif kind == "constant":
            result = graph.op("Constant", value=np.full(shape, scalar(node, x.dtype), x.dtype))
        elif kind == "local":
            result = body.mix(x.name, body.constant(np.ones((), x.dtype)))
        elif kind == "longer":
            result, shape = graph.op("Concat", x, x, axis=0), (2 * shape[0], *shape[1:])
        else:
            then, otherwise = (_branch(node, x, 1, _READING_X) for _ in range(2))
            result = graph.op("If", _condition(node), then_branch=then, else_branch=otherwise)
        node.note(f"a branch of the kind {kind}", kind != "mix")
        body.output(result, shape)
    return body.close()


@spec("Loop", typed_by="v_initial", stays_small=NO_KERNEL)
def loop(node: NodeBuilder) -> None:
    draw = node.draw
    x = node.input("x", rank=(0, 4), max_elements=256, loose=True)
    carried = draw.one_of((1, 1, 1, 2, 0) if node.version >= 11 else (1, 1, 2))
    scanned = draw.integer(int(not carried), 2)
    grows = bool(carried and x.rank) and draw.chance(0.15)
    node.note("a carried value grows", grows)
    body = Body(node)
    _end_loop(node, body, needs_cond=not carried)
    latest = x.name
    for index in range(carried):
        node.connect("v_initial", node.input("v", x.shape, loose=True))
        if grows and index == 0:
            shape = [None, *x.shape[1:]]
            body.output(node.graph.op("Concat", body.input("state", shape), x, axis=0), shape)
        else:
            latest = body.mix(latest, body.input("state", x.shape))
            body.output(latest, x.shape)
    for _ in range(scanned):
        latest = body.mix(latest, node.input("y", x.shape, loose=True).name)
        body.output(latest, x.shape)
    node.note("scan outputs", scanned > 0)
    node.set("body", body.close())
    node.outputs(*["v_final_and_scan_outputs"] * (carried + scanned))


def _end_loop(node: NodeBuilder, body: Body, *, needs_cond: bool) -> None:
    """The trip count, the condition, or both; and the body's part in them."""
    draw, graph = node.draw, node.graph
    iteration, going = body.input("iteration", (), np.int64), body.input("going", (), bool)
    has_count = draw.chance(0.75)
    has_cond = needs_cond or not has_count or draw.chance()
    if has_count:
        trips = 0 if draw.chance(0.1) else draw.integer(1, 5)
        node.literal("M", trips)
        node.note("no iteration", trips == 0)
    if has_cond:
        node.literal("cond", not draw.chance(0.1))
    if not has_count or draw.chance(0.5 if has_cond else 0.15):
        going = graph.op("Less", iteration, body.constant(np.int64(draw.integer(0, 4))))
        node.note("the body ends the loop" if has_cond else "the body's condition is ignored")
    else:
        going = graph.op("Identity", going)
    body.output(going, (), bool)


@spec("Scan", stays_small=NO_KERNEL)
def scan(node: NodeBuilder) -> None:
    draw, formal = node.draw, "initial_state_and_scan_inputs"
    x = node.input("x", rank=(1, 4), max_elements=256, loose=True)
    first_axis = draw.integer(0, x.rank - 1) if draw.chance() else 0
    length, shape = x.shape[first_axis], x.shape[:first_axis] + x.shape[first_axis + 1 :]
    node.note("no iteration", length == 0)
    carried = draw.one_of((1, 1, 2, 0))
    scanned = draw.integer(int(not carried), 2)
    axes = [first_axis, *draw.integers(draw.integer(0, 1), 0, x.rank - 1)]
    body = Body(node)
    states = []
    for _ in range(carried):
        node.connect(formal, node.input("initial", shape, loose=True))
        states.append(body.input("state", shape))
    node.connect(formal, x)
    latest = body.input("element", shape)
    for axis in axes[1:]:
        node.connect(formal, node.input("x", (*shape[:axis], length, *shape[axis:]), loose=True))
        latest = body.mix(latest, body.input("element", shape))
    others = states + [node.input("y", shape, loose=True).name for _ in range(scanned)]
    for other in others:
        latest = body.mix(latest, other)
        body.output(latest, shape)
    node.set("body", body.close())
    node.set("num_scan_inputs", len(axes))
    node.set_or_default("scan_input_axes", signed_axes(node, axes, x.rank), [0] * len(axes))
    node.maybe("scan_input_directions", [draw.integers(len(axes), 0, 1)], [])
    if scanned:
        output_axes = signed_axes(node, draw.integers(scanned, 0, x.rank - 1), x.rank)
        node.maybe("scan_output_axes", [output_axes], [])
        node.maybe("scan_output_directions", [draw.integers(scanned, 0, 1)], [])
    node.outputs(*["final_state_and_scan_outputs"] * len(others))


@spec("SequenceMap", omits=NO_CONSTANT_SEQUENCE, stays_small=NO_KERNEL)
def sequence_map(node: NodeBuilder) -> list[str]:
    tensors = members(node, alike=True)
    shape = tensors[0].shape
    node.connect("input_sequence", node.graph.op("SequenceConstruct", *tensors))
    extra = node.draw.integer(0, 2)
    for _ in range(extra):
        if node.draw.chance():
            others = [node.input("y", shape, loose=True) for _ in tensors]
            node.connect("additional_inputs", node.graph.op("SequenceConstruct", *others))
            node.note("a further sequence")
        else:
            node.connect("additional_inputs", node.input("y", shape, loose=True))
    body = Body(node)
    latest = body.input("element", shape)
    for _ in range(extra):
        latest = body.mix(latest, body.input("element", shape))
    count = node.draw.integer(1, 2)
    for _ in range(count):
        latest = body.mix(latest, node.input("z", shape, loose=True).name)
        body.output(latest, shape)
    node.set("body", body.close())
    node.outputs(*["out_sequence"] * count)
    return [name for result in node.finish() for name in unpacked(node, result, len(tensors))]
