"""A program without what hides its nodes from an issue's `when`: local functions, branches, and
nodes that change nothing. Optimisers see through all three."""

import contextlib
from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper

from autoscan.known.traces import view_of
from autoscan.ops.patterns.detours import DETOURS
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.functions import inlined
from autoscan.programs.dataflow import Dataflow, nested_nodes
from autoscan.programs.models import names_read_by
from autoscan.records.checks import Case, Check
from autoscan.values import Value

Trace = Mapping[str, Value]
_MAX_BYTES = 1 << 22  # a larger model is not worth another build for each step


def plainer(check: Check) -> Case | None:
    """One step plainer, with the same inputs. None if there is nothing to take away."""
    case, model = check.case, None
    with contextlib.suppress(ReferenceFailure, KeyError):  # the reference may lack a value
        if case.model.functions:
            model = inlined(case.model)
        elif not case.stored and case.model.ByteSize() <= _MAX_BYTES:
            trace = view_of(check).trace
            model = _without_a_subgraph(case.model, trace) or _without_detours(case.model, trace)
    return Case(model, case.options, case.tolerance) if model and not model.functions else None


def _without_a_subgraph(model: onnx.ModelProto, trace: Trace) -> onnx.ModelProto | None:
    """An If becomes the branch that ran. A Loop whose iterations are all alike becomes one."""
    nodes = list(model.graph.node)
    for position, node in enumerate(nodes):
        graphs = {each.name: each.g for each in node.attribute}
        if node.op_type == "If":
            body = graphs["then_branch" if np.all(trace[node.input[0]]) else "else_branch"]
            inner, results = list(body.node), list(body.output)
        elif node.op_type == "Loop" and len(node.input) == 2:
            body = graphs["body"]
            own = {info.name for info in body.input}
            inner = [each for each in body.node if body.output[0].name not in each.output]
            if any(own.intersection(names_read_by(each)) for each in inner):
                continue
            results = list(body.output[1:])
        else:
            continue
        ends = [
            helper.make_node("Identity", [result.name], [name])
            for result, name in zip(results, node.output, strict=True)
        ]
        others = [*nodes[:position], *nodes[position + 1 :]]
        stacked = set(node.output if node.op_type == "Loop" else ())
        if _written(inner) & _written(others) or any(stacked & {*names_read_by(n)} for n in others):
            continue
        plain = _with_nodes(model, [*nodes[:position], *inner, *ends, *nodes[position + 1 :]])
        plain.graph.initializer.extend(body.initializer)
        for info in (info for info in plain.graph.output if info.name in stacked):
            del info.type.tensor_type.shape.dim[:1]
        return plain
    return None


def _written(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {name for node in nested_nodes(nodes) for name in node.output if name}


def _without_detours(model: onnx.ModelProto, trace: Trace) -> onnx.ModelProto | None:
    """A result that equals a tensor on its way here is read from that tensor."""
    origins: dict[str, list[str]] = {}
    nodes = list(model.graph.node)
    same: dict[str, str] = {}
    for position, node in enumerate(nodes):
        if node.op_type in (*DETOURS, "CastLike") and len(node.output) == 1:
            source, name = node.input[node.op_type == "Where"], node.output[0]
            origins[name] = [*origins.get(source, ()), source]
            if first := next((o for o in origins[name] if _is_same(trace[o], trace[name])), None):
                same[name] = same.get(first, first)
                nodes[position] = helper.make_node("Identity", [same[name]], [name])
    plain = _with_nodes(model, nodes)
    for node in plain.graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
    plain = _with_nodes(model, [plain.graph.node[p] for p in sorted(Dataflow(plain).order)])
    return plain if same and list(plain.graph.node) != list(model.graph.node) else None


def _is_same(a: Value, b: Value) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    return a.dtype == b.dtype and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")


def _with_nodes(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> onnx.ModelProto:
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    del plain.graph.node[:]
    plain.graph.node.extend(nodes)
    return plain
