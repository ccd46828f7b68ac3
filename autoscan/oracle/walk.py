"""Evaluates a model one node at a time, taking a backend's values wherever they are known."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from autoscan.oracle.bounds import SecondLook
from autoscan.oracle.budget import Budget, Limits
from autoscan.oracle.contrib import has_body
from autoscan.oracle.corrections import Undefined
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.estimate import Datum, Estimate, each, exact
from autoscan.oracle.graph import Control, prepare
from autoscan.oracle.origins import Origins
from autoscan.oracle.reference import evaluating, expected_of, opsets_of
from autoscan.oracle.results import Expectation
from autoscan.oracle.step import Evaluation
from autoscan.programs.custom import find_custom
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.weights import array_of
from autoscan.values import Feeds, Value

_LARGE_WEIGHT = 1 << 22  # elements; a larger one is never held in float64 as a whole


def has_reference(node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    domain = "" if node.domain == "ai.onnx" else node.domain
    if find_custom(domain, node.op_type):
        return True
    return onnx.defs.has(node.op_type, opsets.get(domain, 1), domain) or has_body(node, opsets)


class Walk:
    """Call `step` for the nodes in `flow.order`. `settings` are fields of `Evaluation`."""

    def __init__(
        self, flow: Dataflow, inputs: Feeds, limits: Limits | None = None, **settings: Any
    ) -> None:
        self._flow, self._limits, self._settings = flow, limits, settings
        self._opsets = opsets_of(flow.model)
        self._origins = Origins(flow.model.graph, inputs)
        self._data: dict[str, Datum] = {}
        self._closely = False
        self._reach: dict[str, float] = {}  # of a second look, since the last given values
        self.pinned: set[str] = set()  # the tensors whose values were given
        # Why a tensor has no value, or none to trust. It passes on to all that is computed from it.
        self.troubles: dict[str, str] = {}
        self.unreferenced: set[int] = set()  # the nodes for which the reference has no result
        for name, value in inputs.items():
            self.pin(name, value)

    def pin(self, name: str, value: Value) -> None:
        self._store(name, exact(value))
        self.pinned.add(name)
        self.troubles.pop(name, None)

    def has(self, name: str) -> bool:
        return name in self._data or name in self._flow.weights

    def datum(self, name: str) -> Datum:
        if name in self._data:
            return self._data[name]
        weight = exact(array_of(self._flow.weights[name]))
        self._observe(name, weight)
        return weight

    def value(self, name: str) -> Value:
        return each(lambda item: item.value, self.datum(name))

    def expectation(self, name: str) -> Expectation:
        if name in self.troubles:
            blames_nan = not self.has(name) and self._origins.are_ordinary
            return Expectation([name], disputed=self.troubles[name], blames_nan=blames_nan)
        with np.errstate(all="ignore"):
            expected = expected_of(self.datum(name), self._origins.explain(name))
        reach = 0.0 if name in self.pinned else self._reach.get(name, 0.0)
        again = functools.partial(self._look_again, name) if reach else None
        return Expectation([name], [expected], look_again=again, reach=reach)

    def _look_again(self, name: str) -> Expectation:
        """Walks once more from the given values to this one."""
        flow, given = self._flow, self.pinned - {name}
        segment = flow.sources_of([name], given)
        walk = Walk(flow, {}, self._limits, **self._settings)
        walk._closely, walk._origins = True, self._origins
        walk._data = {n: datum for n, datum in self._data.items() if n != name}
        for position in (position for position in flow.order if position in segment):
            walk.step(position)
        return walk.expectation(name)

    def step(self, position: int) -> None:
        flow = self._flow
        node, reads = flow.nodes[position], flow.reads[position]
        trouble = next((self.troubles[name] for name in reads if name in self.troubles), None)
        if all(map(self.has, reads)):
            reach = max((self._reach.get(n, 0.0) for n in reads if n not in self.pinned), default=0)
            look = SecondLook(self._closely, reach)
            run = Evaluation(budget=Budget(self._limits), look=look, **self._settings)
            try:
                if not has_reference(node, self._opsets):
                    op_type = f"{node.domain}.{node.op_type}".lstrip(".")
                    raise ReferenceFailure(f"there is no reference for {op_type}")
                with evaluating(run):
                    results = self._evaluate(node, {name: self.datum(name) for name in reads}, run)
                for name, datum in zip(node.output, results, strict=False):
                    self._store(name, datum)
                    self._reach[name] = look.reach
            except Undefined as error:
                run.doubts.append(f"the spec leaves this run undefined ({error})")
            except ReferenceFailure as error:
                run.doubts.append(str(error))
                self.unreferenced.add(position)
            trouble = trouble or next(iter(run.doubts), None)
        if trouble:
            self.troubles |= dict.fromkeys(flow.writes[position], trouble)

    def release(self, position: int) -> None:
        """Forgets the computed values that no later node reads. Shapes and their sources stay."""
        flow = self._flow
        for name in (*flow.reads[position], *flow.writes[position]):
            is_shape = name in flow.fixed and name not in flow.constants
            is_shape |= any(name not in flow.values_read(reader) for reader in flow.readers[name])
            is_kept = is_shape or name in self.pinned or name in flow.outputs
            if not is_kept and flow.readers[name][-1:] in ([], [position]):
                self._data.pop(name, None)

    def _store(self, name: str, datum: Datum) -> None:
        if name:
            self._data[name] = datum
            self._observe(name, datum)

    def _observe(self, name: str, datum: Datum) -> None:
        if self._settings.get("bounded", True):
            self._origins.observe(name, datum)

    def _evaluate(
        self, node: onnx.NodeProto, scope: Mapping[str, Any], run: Evaluation
    ) -> list[Datum]:
        step, operands = prepare(node, self._opsets), [scope.get(name) for name in node.input]
        if isinstance(step, Control):
            return step(operands, run, scope)
        flags = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type == "Gather" and not flags.get("axis") and _is_large(operands[0]):
            operands = _rows_in_use(*operands)
        if node.op_type in ("MatMul", "Gemm") and _is_large(operands[1]):
            evaluate = functools.partial(step, run=run)
            return [_by_columns(evaluate, operands, transposed=bool(flags.get("transB")))]
        return step(operands, run)


def _is_large(operand: Any) -> bool:
    is_matrix = isinstance(operand, Estimate) and operand.value.ndim == 2
    return is_matrix and operand.value.size > _LARGE_WEIGHT


def _indexed(whole: Estimate, index: Any) -> Estimate:
    error = None if whole.error is None else whole.error[index]
    value = whole.value[index]
    return replace(whole, value=value, error=error, stored_error=None, step=None, possible=None)


def _rows_in_use(table: Any, indices: Any) -> list[Any]:
    rows, places = np.unique(indices.value, return_inverse=True)
    count = len(table.value)
    if indices.error is not None or not ((-count <= rows) & (rows < count)).all():
        return [table, indices]
    return [_indexed(table, rows), exact(places.reshape(indices.value.shape))]


def _by_columns(evaluate: Any, operands: list[Any], *, transposed: bool) -> Estimate:
    a, b, addend = operands[0], operands[1], operands[2] if operands[2:] else None
    inner, count = b.value.shape[:: -1 if transposed else 1]
    width, parts = max(1, _LARGE_WEIGHT // inner), []
    for start in range(0, count, width):
        columns = np.s_[start : start + width]
        own = [a, _indexed(b, columns if transposed else np.s_[:, columns]), addend]
        if addend and addend.value.shape[-1:] == (count,):
            own[2] = _indexed(addend, np.s_[..., columns])
        parts += evaluate(own[: len(operands)])
    value = np.concatenate([part.value for part in parts], -1)
    is_exact = all(part.error is None for part in parts)
    error = None if is_exact else np.concatenate([part.radius for part in parts], -1)
    scattered = all(part.scattered for part in parts)
    return Estimate(value, parts[0].dtype, error, terms=parts[0].terms, scattered=scattered)
