"""Variations of what lies between a program's nodes."""

import math

import numpy as np
import onnx

from autoscan.ops.choices import MAX_ELEMENTS, Choices
from autoscan.ops.graph import DoesNotFit, Tensor
from autoscan.ops.patterns.builder import PatternBuilder
from autoscan.ops.patterns.detours import DETOURS
from autoscan.ops.patterns.draft import Draft, Edge, one_of, reshape
from autoscan.ops.patterns.fitting import BROADCASTING
from autoscan.ops.patterns.variations.nodes import drawn_node, relatives_of
from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.programs.models import tensor_info
from autoscan.values import is_float

# Exporters leave these anywhere, and optimisers merge them with their neighbours.
_CHAINS = ("Cast", "Reshape", "Transpose")


def _neighbours(draft: Draft, edge: Edge) -> list[str]:
    return [op.type for op in (edge.reader, draft.producer(edge.name)) if op]


def _with_siblings(draft: Draft, draw: Choices, edge: Edge) -> list[Edge]:
    """At times with the tensor's other uses."""
    return draft.edges(edge.name) if draw.chance() else [edge]


def a_detour(draft: Draft, draw: Choices) -> None:
    """Nodes that change nothing, often of the operator before or after them."""
    edge = one_of(draw, draft.edges())
    x, edges = draft.tensors[edge.name], _with_siblings(draft, draw, edge)
    if 0 in x.shape:
        raise DoesNotFit("0 in a shape would mean another size")
    near = [op for op in _neighbours(draft, edge) if op in DETOURS]
    kinds = draw.one_of((_CHAINS, _CHAINS, list(DETOURS), near or _CHAINS))
    draft.reroute(edges, DETOURS[draw.one_of(kinds)](draft.builder(draw, x), x).name)


def a_computed_operand(draft: Draft, draw: Choices) -> None:
    """An input or a weight is stored in another form, and a node restores it."""
    name = one_of(draw, [name for name in draft.leaves if draft.readers(name)])
    leaf, x, edges = draft.leaves[name], draft.tensors[name], draft.edges(name)
    p, kinds = draft.builder(draw, x), (*_CHAINS, "Squeeze", "Unsqueeze", "Constant")
    own = [op.type for op, _ in draft.readers(name) if op.type in kinds]
    kind = draw.one_of(own if own and draw.chance(0.7) else kinds)
    if leaf.data_gen or leaf.values.sampler:
        raise DoesNotFit("its data has a form of its own")
    if kind == "Constant":
        if name not in draft.weights or x.data is None:
            raise DoesNotFit("it is no literal")
        draft.reroute(edges, p.graph.op("Constant", value=x.data))
        return
    stored = TensorConfig(x.shape, x.dtype, data=x.data, values=leaf.values)
    settings = _store_for(kind, stored, draw)
    is_constant = name in draft.weights and not draw.chance(0.6 if kind in own else 0.15)
    (draft.weights if is_constant else draft.inputs)[new := draft.fresh_name(name)] = stored
    y = p.op(kind, Tensor(new, tuple(stored.shape), stored.dtype, stored.data), **settings)
    draft.reroute(edges, y.name)


def _store_for(kind: str, leaf: TensorConfig, draw: Choices) -> dict[str, object]:
    """Changes the leaf. Returns the settings of the node that restores it."""
    shape, dtype = list(leaf.shape), leaf.dtype
    if kind == "Cast":
        if dtype.kind not in "fi" or dtype.itemsize < 2:
            raise DoesNotFit("there is no other type for it")
        others = ("float64", "float16") if is_float(dtype) else ("int32", "int64")
        leaf.dtype = np.dtype(draw.one_of(others))
        ends = (abs(end) for end in (leaf.values.low, leaf.values.high) if math.isfinite(end))
        if leaf.dtype == np.float16 and max(ends, default=0) > 65504:
            raise DoesNotFit("that type cannot hold its range")
        if leaf.data is not None:
            with np.errstate(over="ignore"):
                narrow = leaf.data.astype(leaf.dtype)
            if not np.allclose(narrow, leaf.data, rtol=1e-2, atol=0):
                raise DoesNotFit("that type cannot hold it")
            leaf.data = narrow
        return {"to": dtype}
    if kind == "Transpose":
        order = draw.permutation(range(len(shape)))
        leaf.shape = [shape[axis] for axis in order]
        leaf.data = None if leaf.data is None else leaf.data.transpose(order)
        return {"perm": np.argsort(order).tolist() or None}
    if kind == "Reshape":
        size = math.prod(shape)
        reshape(leaf, draw.one_of(([size], [size, 1], [1, *shape])))
        if shape.count(0) == 1 and draw.chance(0.7):
            return {"shape": [each or -1 for each in shape]}
        return {"shape": shape, "allowzero": None if size else 1}
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    axis = draw.integer(0, len(shape)) if kind == "Squeeze" else one_of(draw, ones)
    rest = [1, *shape[axis:]] if kind == "Squeeze" else shape[axis + 1 :]
    reshape(leaf, [*shape[:axis], *rest])
    return {"axes": [axis]}


def an_operand_from_a_shape(draft: Draft, draw: Choices) -> None:
    """Small whole numbers are read from the sizes of a tensor."""

    def is_sizes(x: Tensor) -> bool:
        if x.data is None or x.rank > 1 or x.dtype.kind not in "fi" or not 0 < x.data.size <= 8:
            return False
        return bool((np.abs(x.data) < MAX_ELEMENTS).all() and not (x.data % 1).any())

    edge = one_of(draw, [e for e in draft.edges() if e.reader and is_sizes(draft.tensors[e.name])])
    x = draft.tensors[edge.name]
    p, numbers = draft.builder(draw, x), [int(number) for number in np.ravel(x.data)]  # type: ignore[arg-type]
    assert edge.reader
    like = draft.tensors[next(iter(edge.reader.inputs))]
    if not set(numbers) & set(like.shape) or like is x or draw.chance(0.3):
        sizes = [number for number in numbers if number > 0] or [1]
        if math.prod(sizes) > MAX_ELEMENTS:
            raise DoesNotFit("no small tensor has these sizes")
        like = p.input(sizes, name="like", dtype=np.float32)
    y = _from_sizes(p, like, numbers)
    y = y if x.rank else p.op("Squeeze", y, axes=[0])
    draft.reroute([edge], (y if y.dtype == x.dtype else p.op("Cast", y, to=x.dtype)).name)


def _from_sizes(p: PatternBuilder, like: Tensor, numbers: list[int]) -> Tensor:
    shape = p.op("Shape", like)
    if tuple(numbers) == like.shape and p.draw.chance():
        return shape
    parts = []
    for number in numbers:
        if number in like.shape:
            parts.append(_one_size(p, like, shape, like.shape.index(number)))
        elif len(numbers) == 1:
            parts.append(
                p.op("Add", p.op("Gather", shape, p.integers([0])), number - like.shape[0])
            )
        else:
            parts.append(p.integers([number]))
    return p.op("Concat", *parts, axis=0) if parts[1:] or p.draw.chance(0.3) else parts[0]


def _one_size(p: PatternBuilder, like: Tensor, shape: Tensor, axis: int) -> Tensor:
    """As a list of one number, in each of the ways that exporters have."""
    way, at = p.draw.one_of(("scalar", "list", "slice", "range")), p.draw.signed(axis, like.rank)
    if way == "scalar":
        return p.op("Unsqueeze", p.op("Gather", shape, p.integers(at)), axes=[0])
    if way == "list":
        return p.op("Gather", shape, p.integers([at]))
    if way == "slice" or p.graph.opset < 15:
        return p.op("Slice", shape, starts=[at], ends=[axis + 1])
    return p.op("Shape", like, start=at, end=axis + 1)


def a_node_between(draft: Draft, draw: Choices) -> None:
    """Of the operator before or after it, a relative of those, or one that only moves data."""
    edge = one_of(draw, list(filter(draft.carries_data, draft.edges())))
    x, edges = draft.tensors[edge.name], _with_siblings(draft, draw, edge)
    near = _neighbours(draft, edge) or ["Relu"]
    related = relatives_of(draw.one_of(near))
    kind = draw.one_of(draw.one_of((near, related, related, (*_CHAINS, "Relu", "Neg"))))
    if kind == "Cast":  # there and back, which loses something
        p, narrow = draft.builder(draw, x), draw.one_of(("float16", "int32", "bool"))
        name = p.op("Cast", p.op("Cast", x, to=np.dtype(narrow)), to=x.dtype).name
    else:
        name = next(iter(drawn_node(draft, draw, kind, x).outputs))
    draft.reroute(edges, name)


def a_node_left_out(draft: Draft, draw: Choices) -> None:
    """Or two, such as a QuantizeLinear with its DequantizeLinear."""

    def sources(op: OpConfig) -> list[Tensor]:
        result = draft.tensors.get(next(iter(op.outputs)))
        before = filter(None, map(draft.producer, filter(None, op.inputs)))
        names = [*op.inputs, *(name for each in before for name in list(each.inputs)[:1])]
        found = [draft.tensors[name] for name in names if name in draft.tensors]
        return [x for x in found if result and is_float(x.dtype) and x.dtype == result.dtype][:1]

    pairs = [op for op in draft.ops if op.type == "QuantizeLinear"]
    if pairs and draw.chance(0.7):
        readers = draft.readers(next(iter((first := draw.one_of(pairs)).outputs)))
        op, x = one_of(draw, readers)[0], draft.tensors[next(iter(first.inputs))]
    else:
        op = one_of(draw, [op for op in draft.ops if len(op.outputs) == 1 and sources(op)])
        (x,) = sources(op)
    edges = draft.edges(next(iter(op.outputs)))
    if not all(map(draft.carries_data, edges)) or (op.type == "DequantizeLinear" and not pairs):
        raise DoesNotFit("its result cannot be any number")
    draft.reroute(edges, x.name)
    draft.ops.remove(op)
    for before in filter(None, map(draft.producer, filter(None, op.inputs))):
        if not any(map(draft.edges, filter(None, before.outputs))) and before in draft.ops:
            draft.ops.remove(before)
    if not draft.ops or not all(map(draft.producer, draft.outputs)):
        raise DoesNotFit("nothing is left")


def swapped_operands(draft: Draft, draw: Choices) -> None:
    kinds = BROADCASTING | {"MatMul", "Gemm", "Concat"}
    op = one_of(draw, [op for op in draft.ops if op.type in kinds and len(set(op.inputs)) > 1])
    names, at = list(op.inputs), int(op.type == "Where")
    names[at], names[at + 1] = names[at + 1], names[at]
    op.inputs = names


def another_operand(draft: Draft, draw: Choices) -> None:
    """Another tensor of the program takes an operand's place."""
    edge = one_of(
        draw, [edge for edge in draft.edges() if edge.reader and draft.carries_data(edge)]
    )
    assert edge.reader
    dtype = draft.tensors[edge.name].dtype
    earlier = [n for op in draft.ops[: draft.ops.index(edge.reader)] for n in op.outputs if n]
    others = [n for n in (*draft.inputs, *earlier) if draft.tensors[n].dtype == dtype]
    draft.reroute([edge], one_of(draw, [name for name in others if name != edge.name]))


def an_intermediate_as_an_output(draft: Draft, draw: Choices) -> None:
    draft.outputs.append(one_of(draw, [n for n in draft.results if n not in draft.outputs]))


def a_second_user(draft: Draft, draw: Choices) -> None:
    tensor = draft.tensors[one_of(draw, [*draft.results, *draft.weights])]
    kind = draw.one_of(("Abs", "Identity", "Shape", "If"))
    draft.outputs.append(user := draft.fresh_name("user"))
    if kind != "If":
        draft.ops.append(OpConfig(kind, [tensor.name], [user]))
        return
    # A use inside a branch is no edge of the graph, so it is easily overlooked.
    branches = {}
    for branch, inner in (("then_branch", "Abs"), ("else_branch", "Identity")):
        result = tensor_info(f"{user}_{branch}", tensor.dtype, tensor.shape)
        node = onnx.helper.make_node(inner, [tensor.name], [result.name])
        branches[branch] = onnx.helper.make_graph([node], branch, [], [result])
    condition = draft.fresh_name("condition")
    draft.inputs[condition] = TensorConfig([], np.bool_)
    draft.ops.append(OpConfig("If", [condition], [user], branches))
