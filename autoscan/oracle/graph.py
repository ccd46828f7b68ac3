"""Evaluates a graph node by node, with its branches and loops."""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from autoscan.limits import LOOP_ITERATIONS
from autoscan.oracle.contrib import Composite, has_body
from autoscan.oracle.errors import OverLimit, ReferenceFailure
from autoscan.oracle.estimate import Datum, Estimate, exact, is_exact
from autoscan.oracle.inference import Inferred, read_type
from autoscan.oracle.precision import FLOAT32
from autoscan.oracle.step import Evaluation, Step

Scope = Mapping[str, Datum]


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from all_nodes(attribute.g)


class Graph:
    def __init__(self, proto: onnx.GraphProto, opsets: dict[str, int]) -> None:
        self.inputs = [info.name for info in proto.input]
        self.outputs = [info.name for info in proto.output]
        self.output_types = [read_type(info.type) for info in proto.output]
        self._constants = {t.name: exact(numpy_helper.to_array(t)) for t in proto.initializer}
        self._nodes = [
            (list(node.input), list(node.output), prepare(node, opsets)) for node in proto.node
        ]
        last_use: dict[str, int] = {}
        for index, (inputs, outputs, step) in enumerate(self._nodes):
            inner = step.reads if isinstance(step, Control) else ()
            last_use.update(dict.fromkeys((*inputs, *outputs, *inner), index))
        self.reads: set[str] = {*last_use, *self.outputs}
        self._spent: list[list[str]] = [[] for _ in self._nodes]
        for name in last_use.keys() - set(self.outputs):
            self._spent[last_use[name]].append(name)

    def evaluate(
        self,
        feeds: Scope,
        run: Evaluation,
        outer: Scope | None = None,
        observe: Callable[[str, Datum], None] | None = None,
    ) -> list[Datum]:
        local = {**self._constants, **feeds}
        scope: Scope = local if outer is None else ChainMap(local, outer)  # type: ignore[arg-type]
        if observe:
            for name, datum in local.items():
                observe(name, datum)
        for (inputs, outputs, step), spent in zip(self._nodes, self._spent, strict=True):
            operands = [_read(scope, name) if name else None for name in inputs]
            for index, name in enumerate(inputs if run.errors else ()):
                if name in run.errors and isinstance(operand := operands[index], Estimate):
                    operands[index] = operand.widened(run.errors[name])
            if isinstance(step, Control):
                results = step(operands, run, scope)
            else:
                results = step(operands, run)
            for name, datum in zip(outputs, results, strict=False):
                if name:
                    local[name] = datum
                    if observe:
                        observe(name, datum)
            for name in spent:
                local.pop(name, None)
        return [_read(scope, name) for name in self.outputs]

    def passes_on(self, source: int, target: int) -> bool:
        """Whether the output at `target` is always the input at `source`."""
        names = set(self.inputs[source : source + 1])
        for inputs, outputs, step in self._nodes:
            if isinstance(step, Step) and step.kernel.op_type == "Identity" and inputs[0] in names:
                names.update(outputs)
        return self.outputs[target] in names

    def call(self, operands: Sequence[Datum], run: Evaluation, outer: Scope) -> list[Datum]:
        return self.evaluate(dict(zip(self.inputs, operands, strict=False)), run, outer)


def _read(scope: Scope, name: str) -> Datum:
    try:
        return scope[name]
    except KeyError:
        raise ReferenceFailure(f"{name!r} is read before anything gives it a value") from None


def prepare(node: onnx.NodeProto, opsets: dict[str, int]) -> "Step | Composite | Control":
    if node.op_type in _CONTROL and node.domain in ("", "ai.onnx"):
        return Control(node, opsets)
    return Composite(node, opsets) if has_body(node, opsets) else Step(node, opsets)


class Control:
    """A node with subgraphs. Bounds pass through them as through any other nodes."""

    def __init__(self, node: onnx.NodeProto, opsets: dict[str, int]) -> None:
        self._evaluate = _CONTROL[node.op_type]
        self.attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        self.graphs = {a.name: Graph(a.g, opsets) for a in node.attribute if a.type == a.GRAPH}
        self.reads: set[str] = {name for graph in self.graphs.values() for name in graph.reads}

    def __call__(self, operands: list[Datum], run: Evaluation, scope: Scope) -> list[Datum]:
        return self._evaluate(self, operands, run, scope)


def _decision(datum: Any, run: Evaluation) -> Any:
    if datum.value.size != 1:
        raise ReferenceFailure(f"a condition or a trip count has {datum.value.size} elements")
    if not is_exact(datum):
        run.doubts.append("rounding or chance decides which way the control flow goes")
    return datum.value.item()


def _if(node: Control, operands: list[Any], run: Evaluation, scope: Scope) -> list[Datum]:
    branch = "then_branch" if _decision(operands[0], run) else "else_branch"
    return node.graphs[branch].call([], run, scope)


def _loop(node: Control, operands: list[Any], run: Evaluation, scope: Scope) -> list[Datum]:
    body = node.graphs["body"]
    limit, condition, *state = [*operands, None][: max(2, len(operands))]
    trips = math.inf if limit is None else _decision(limit, run)
    may_stop = condition is not None and not body.passes_on(1, 0)
    going = exact(np.array(True)) if condition is None else condition
    rows = []
    for count in itertools.takewhile(lambda count: count < trips, itertools.count()):
        run.budget.require_time()
        # Without a condition it is a plain for loop: the spec ignores what the body says.
        if condition is not None and not _decision(going, run):
            break
        if count >= LOOP_ITERATIONS or (trips > LOOP_ITERATIONS and not may_stop):
            raise OverLimit(f"a Loop runs for more than the limit of {LOOP_ITERATIONS:,} trips")
        going, *results = body.call([exact(np.array(count, np.int64)), going, *state], run, scope)
        rows.append(results[len(state) :])
        state = results[: len(state)]
    kinds = body.output_types[1 + len(state) :]
    return state + [_stack([row[i] for row in rows], 0, kind, run) for i, kind in enumerate(kinds)]


def _scan(node: Control, operands: list[Any], run: Evaluation, scope: Scope) -> list[Datum]:
    def setting(name: str, index: int) -> int:
        return node.attributes[name][index] if name in node.attributes else 0

    body = node.graphs["body"]
    if len(operands) != len(body.inputs):
        raise ReferenceFailure("the reference lacks Scan before opset 9")
    split = len(operands) - node.attributes["num_scan_inputs"]
    state, rows, columns = operands[:split], [], []
    for index, scanned in enumerate(operands[split:]):
        items = _unstack(scanned, setting("scan_input_axes", index))
        columns.append(items[::-1] if setting("scan_input_directions", index) else items)
    if len(set(map(len, columns))) > 1:
        raise ReferenceFailure("the inputs of a Scan differ in length")
    for items in map(list, zip(*columns, strict=True)):
        results = body.call([*state, *items], run, scope)
        state = results[:split]
        rows.append(results[split:])
    for index, kind in enumerate(body.output_types[split:]):
        ordered = rows[::-1] if setting("scan_output_directions", index) else rows
        axis = setting("scan_output_axes", index)
        state.append(_stack([row[index] for row in ordered], axis, kind, run))
    return state


def _sequence_map(node: Control, operands: list[Any], run: Evaluation, scope: Scope) -> list[Datum]:
    body = node.graphs["body"]
    if len({len(operand) for operand in operands if isinstance(operand, list)}) > 1:
        raise ReferenceFailure("the sequences of a SequenceMap differ in length")
    rows: list[Any] = [
        body.call([o[index] if isinstance(o, list) else o for o in operands], run, scope)
        for index in range(len(operands[0]))
    ]
    return [[row[index] for row in rows] for index in range(len(body.outputs))]


def _unstack(whole: Estimate, axis: int) -> list[Estimate]:
    def part(array: Any, index: int) -> Any:
        return None if array is None else np.moveaxis(array, axis, 0)[index, ...]

    return [
        Estimate(part(whole.value, index), whole.dtype, part(whole.error, index))
        for index in range(whole.value.shape[axis])
    ]


def _stack(items: list[Any], axis: int, kind: Inferred, run: Evaluation) -> Estimate:
    if len({item.value.shape for item in items}) > 1:
        raise ReferenceFailure("a scan output changes its shape from one iteration to the next")
    if items:
        value = np.stack([item.value for item in items], axis)
        error = None if is_exact(items) else np.stack([item.radius for item in items], axis)
        return Estimate(value, items[0].dtype, error)
    if kind.shape is None or None in kind.shape:
        run.doubts.append("the shape of a scan output is open after no iterations")
    shape = [size or 0 for size in kind.shape or ()]
    shape.insert(axis % (len(shape) + 1), 0)
    dtype = FLOAT32 if kind.dtype is None else kind.dtype
    return Estimate(np.zeros(shape, dtype), dtype)


_CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}
