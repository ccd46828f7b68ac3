"""Variations of a whole program: the settings in which a real model has it."""

import copy
from dataclasses import replace

import numpy as np
import onnx

from autoscan.ops.choices import Choices
from autoscan.ops.graph import DoesNotFit, Tensor
from autoscan.ops.inference import has_subgraph
from autoscan.ops.patterns.builder import PatternBuilder
from autoscan.ops.patterns.draft import Draft, Edge, one_of
from autoscan.ops.patterns.symbols import leading_axes
from autoscan.ops.patterns.variations.leaves import float_type, retype
from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.programs.data import Values, generate
from autoscan.programs.models import tensor_info
from autoscan.programs.nodes import to_node

_OPSETS = (21, 11, 12, 13, 14, 16, 17, 18, 19, 20, 22, 23, 24)
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_PER_CHANNEL_OPSET = 13
_GAUSSIAN = Values(deviation=1.0)  # one grid cannot serve values of all sizes


def another_opset(draft: Draft, draw: Choices) -> None:
    """What was an attribute may have become an input, or the other way round."""
    olds = [draft.schema(op) for op in draft.ops]
    draft.opset = draw.one_of([opset for opset in _OPSETS if opset != draft.opset])
    for op, old in zip(list(draft.ops), olds, strict=True):
        axes = op.attrs.get("axes")
        if axes is not None and draft.has(op) and "axes" not in draft.schema(op).attributes:
            p = draft.builder(draw, draft.tensors[next(iter(op.inputs))])
            op.inputs = [*op.inputs, p.integers(op.attrs.pop("axes")).name]
        elif has_subgraph(op) or (draft.has(op) and old.version < 11 <= draft.schema(op).version):
            raise DoesNotFit(f"{op.type} may mean something else there")


def a_repeat(draft: Draft, draw: Choices) -> None:
    """A second layer, after the first or beside it. Optimisers merge what the two have equal."""
    if any(map(has_subgraph, draft.ops)):
        raise DoesNotFit("its subgraphs name their tensors")
    names = {name: draft.fresh_name(name) for op in draft.ops for name in op.outputs if name}
    x, y = draft.tensors[next(iter(draft.inputs), "")], draft.tensors[draft.outputs[0]]
    may_follow = (x.shape, x.dtype) == (y.shape, y.dtype)
    may_follow &= all(map(draft.carries_data, draft.edges(x.name)))
    follows = may_follow and draw.chance()
    if follows:
        names[x.name] = y.name
    elif draw.chance():
        draft.inputs[names.setdefault(x.name, draft.fresh_name(x.name))] = copy.copy(
            draft.inputs[x.name]
        )
    kind = draw.one_of(("shared", "equal", "one of its own"))
    own = one_of(draw, list(draft.weights)) if kind == "one of its own" else ""
    for name in list(draft.weights) if kind != "shared" else ():
        leaf = draft.weights[name]
        if leaf.is_generated and name != own:  # its name would seed other data
            rng = np.random.default_rng(len(names))
            leaf.data = generate(leaf.values, tuple(leaf.shape), leaf.dtype, "plain", rng)
        twin = draft.weights[names.setdefault(name, draft.fresh_name(name))] = copy.copy(leaf)
        if name == own and twin.data is not None and twin.dtype.kind == "f":
            twin.data = twin.data * twin.dtype.type(2)
    for op in list(draft.ops):
        inputs, outputs = ([names.get(n, n) for n in each] for each in (op.inputs, op.outputs))
        draft.ops.append(replace(op, inputs=inputs, outputs=outputs))
        draft.operands[outputs[0]] = draft.operands[next(iter(op.outputs))]
    second = [names[name] for name in draft.outputs if name in names]
    draft.outputs = [*draft.outputs[follows:], *second]


def _as_a_body(draft: Draft) -> tuple[list[onnx.NodeProto], list[onnx.ValueInfoProto]]:
    """Takes the nodes out. The inputs and weights stay outside."""
    if not all(map(draft.producer, draft.outputs)):
        raise DoesNotFit("an output is no result")
    results = [draft.tensors[name] for name in draft.outputs]
    nodes = [to_node(op, draft.opset) for op in draft.ops]
    draft.ops, draft.outputs = [], [draft.fresh_name("result") for _ in results]
    return nodes, [tensor_info(y.name, y.dtype, [None] * y.rank) for y in results]


def in_a_branch(draft: Draft, draw: Choices) -> None:
    """In both, as in a decoder that was merged with its form for the first step."""
    nodes, outputs = _as_a_body(draft)
    kinds = ("then_branch", "else_branch")
    branches = {kind: onnx.helper.make_graph(nodes, kind, [], outputs) for kind in kinds}
    condition = draft.fresh_name("condition")
    (draft.weights if draw.chance(0.3) else draft.inputs)[condition] = TensorConfig([], np.bool_)
    draft.ops.append(OpConfig("If", [condition], list(draft.outputs), branches))


def in_a_loop(draft: Draft, draw: Choices) -> None:
    """Two iterations, whose results are stacked."""
    nodes, outputs = _as_a_body(draft)
    number, going, still, count = map(draft.fresh_name, ("number", "going", "going", "count"))
    scalars = ((number, np.int64), (going, bool), (still, bool))
    *inputs, goes_on = (tensor_info(name, np.dtype(dtype), []) for name, dtype in scalars)
    nodes.append(onnx.helper.make_node("Identity", [going], [still]))
    body = onnx.helper.make_graph(nodes, "body", inputs, [goes_on, *outputs])
    draft.weights[count] = TensorConfig(dtype=np.int64, data=np.array(2))
    draft.weights[start := draft.fresh_name("start")] = TensorConfig(
        dtype=bool, data=np.array(True)
    )
    draft.ops.append(OpConfig("Loop", [count, start], list(draft.outputs), {"body": body}))


def in_half_precision(draft: Draft, draw: Choices) -> None:
    """As converters write it: the inputs and outputs, or one node, may stay in float32."""
    if float_type(draft, draw) != _SINGLE:
        raise DoesNotFit("it is not in float32")
    retype(draft, draw, _SINGLE, _HALF)
    draft.require_valid()
    kept = draw.one_of(("nothing", "its ends", "a node"))
    if kept == "a node":
        op = draw.one_of(draft.ops)
        for edge in [edge for edge in draft.edges() if edge.reader is op]:
            _cast(draft, draw, [edge], _HALF, _SINGLE)
        for name in filter(None, op.outputs):
            _cast(draft, draw, draft.edges(name), _HALF, _HALF)
    elif kept == "its ends":
        for edge in [edge for edge in draft.edges() if not edge.reader]:
            _cast(draft, draw, [edge], _HALF, _SINGLE)
        for name, leaf in draft.inputs.items():
            if leaf.dtype == _HALF and leaf.is_generated:
                _cast(draft, draw, draft.edges(name), _HALF, _HALF)
                leaf.dtype = _SINGLE


def _cast(draft: Draft, draw: Choices, edges: list[Edge], old: np.dtype, new: np.dtype) -> None:
    if edges and (x := draft.tensors[edges[0].name]).dtype == old:
        draft.reroute(edges, draft.builder(draw, x).op("Cast", x, to=new).name)


def between_transposes(draft: Draft, draw: Choices) -> None:
    """The inputs and outputs have their axes in another order, as in a model from NHWC."""
    inputs = {n: t for n, t in draft.inputs.items() if t.is_generated and not t.values.sampler}
    rank = max((len(leaf.shape) for leaf in inputs.values()), default=0)
    if rank < 2:
        raise DoesNotFit("no input has two axes")
    order = draw.one_of(([0, *range(2, rank), 1], draw.permutation(range(rank))))
    order = order[::-1] if order == sorted(order) else order
    for name, leaf in inputs.items():
        if len(leaf.shape) == rank and not draw.chance(0.15):
            x, edges = draft.tensors[name], draft.edges(name)
            leaf.shape = [x.shape[axis] for axis in order]
            stored = replace(x, shape=tuple(leaf.shape))
            y = draft.builder(draw, x).op("Transpose", stored, perm=np.argsort(order).tolist())
            draft.reroute(edges, y.name)
    for edge in [edge for edge in draft.edges() if not edge.reader]:
        y = draft.tensors[edge.name]
        if y.rank > 1 and not draw.chance(0.15):
            perm = order if y.rank == rank else draw.permutation(range(y.rank))
            draft.reroute([edge], draft.builder(draw, y).op("Transpose", y, perm=perm).name)


def quantised(draft: Draft, draw: Choices) -> None:
    """A Q/DQ pair on each activation, and integer weights. Any of them may be left out."""
    if draft.opset < _PER_CHANNEL_OPSET or any("uantize" in op.type for op in draft.ops):
        raise DoesNotFit("it cannot be quantised")
    sampled = (name for name, leaf in draft.leaves.items() if leaf.values.sampler)
    if any(draft.carries_data(edge) for name in sampled for edge in draft.edges(name)):
        raise DoesNotFit("a grid would not keep what its values have in common")
    left_out, dtype = draw.one_of((0.0, 0.15, 0.5)), np.dtype(draw.one_of(("uint8", "int8")))
    has_one_grid, count = draw.chance(), len(draft.ops)
    grid: list[Tensor] = []
    zero, is_zero_implied = 0, False
    for name, x in draft.tensors.items():
        edges = list(filter(draft.carries_data, draft.edges(name)))
        if x.dtype != _SINGLE or x.data is not None or not edges or draw.chance(left_out):
            continue
        p, leaf = draft.builder(draw, x), draft.leaves.get(name)
        if name in draft.weights:
            edges = [
                e for e in edges if e.reader and (e.position < 2 or e.reader.type not in _PRODUCTS)
            ]
            draft.reroute(edges, _stored(p, x, edges[0]).name if edges else name)
            continue
        if leaf and leaf.values == Values():
            leaf.values = _GAUSSIAN
        if not (grid and has_one_grid):
            zero = draw.one_of((128, 128, 0, 100)) + np.iinfo(dtype).min
            grid = [p.constant(draw.one_of((0.03125, 0.02, 0.11))), p.constant(zero, dtype)]
            is_zero_implied = not zero and draw.chance()
        if leaf and leaf.values == _GAUSSIAN and draw.chance(0.3):  # it arrives as integers
            steps = p.input(
                x.shape, name="steps", dtype=dtype, values=Values(mean=zero, deviation=30)
            )
        else:
            steps = p.op(
                "QuantizeLinear", x, *grid[: 1 if is_zero_implied and dtype == np.uint8 else 2]
            )
        draft.reroute(edges, p.op("DequantizeLinear", steps, *grid[: 2 - is_zero_implied]).name)
    if len(draft.ops) == count:
        raise DoesNotFit("all pairs are left out")


def _stored(p: PatternBuilder, x: Tensor, edge: Edge) -> Tensor:
    assert edge.reader
    is_flipped = edge.reader.type == "Conv" or edge.reader.attrs.get("transB")
    has_channels = edge.reader.type in _PRODUCTS and edge.position == 1 and x.rank > 1
    axis = 0 if is_flipped else x.rank - 1 if edge.reader.type == "MatMul" else 1
    return p.quantised_weight(x.shape, axis if has_channels else None)


def symbolic_sizes(draft: Draft, draw: Choices) -> None:
    sizes = sorted({size for leaf in draft.inputs.values() for size in leaf.shape} - {0})
    if not sizes or draft.naming:
        raise DoesNotFit("no size can be left open")
    chosen, is_shared = draw.subset(sizes, 1), draw.chance()

    def by_size(name: str, axis: int, size: int) -> str | None:
        return None if size not in chosen else f"n{size}" if is_shared else f"{name}_axis{axis}"

    draft.naming = leading_axes(draw) if draw.chance() else by_size
