"""What breaks in a model at a narrow precision, and a small set of nodes to keep in float32."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoscan.errors import UsageError
from autoscan.oracle.accuracy import relative_error, true_values
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import magnitude, precision_of
from autoscan.oracle.walk import Walk
from autoscan.programs.dataflow import Dataflow, label_of
from autoscan.programs.mixed import Mixer
from autoscan.programs.segments import is_jump
from autoscan.triage.reduce import fewest
from autoscan.values import Array, Feeds, Value

# A huge operand may come out of these as it went in, even if it does not with today's data.
_PASSING_ON = frozenset(
    {"Add", "Sub", "Mul", "Neg", "Where", "Min", "Cast", "Identity", "Reshape", "Expand", "Slice"}
    | {"Unsqueeze", "Squeeze", "Transpose", "Concat", "Trilu", "ConstantOfShape"}
)
_NOTABLE_ROUNDINGS = 16  # a node that errs by more loses accuracy
_MAX_TRIALS = 48  # for dropping nodes from a set that is enough


@dataclass(frozen=True)
class Problem:
    name: str
    op: str  # "constant" or "input" if it is no node's result
    kind: str  # "overflow", "underflow" or "accuracy"
    size: float  # the largest magnitude, or the relative error


class Narrowing:
    """The analysis is the reference's, on one set of inputs, with each node's result rounded."""

    def __init__(self, flow: Dataflow, inputs: Feeds, dtype: np.dtype[Any]) -> None:
        self._flow, self._inputs, self._dtype = flow, inputs, dtype
        names = [*inputs, *flow.weights, *flow.producers]
        self._trace = true_values(flow, inputs, set(names), rounded=True)
        for position in flow.order:
            if not self._trace.keys() >= set(flow.writes[position]):
                node = flow.nodes[position]
                raise UsageError(
                    f"The reference cannot compute {label_of(node)} ({node.op_type}). "
                    "autoscan check says why."
                )
        self.mixer = Mixer(flow, self._trace, dtype)
        self.problems: list[Problem] = []
        self.required: set[int] = set()  # whatever the tolerance
        self._find_range_problems(names)
        self.required |= self._size_arithmetic() & self.mixer.narrowable.keys()
        self._errors: dict[int, float] = {}  # of each node alone, from true operands
        self._bounds: dict[int, float] = {}  # the same, at worst, on a device that sums narrowly
        self._measure_nodes()

    @property
    def outputs(self) -> list[Value]:
        return [self._trace[name] for name in self._flow.outputs]

    def _narrow(self, value: Any) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(self._dtype)

    def _find_range_problems(self, names: Sequence[str]) -> None:
        flow = self._flow
        for name in names:
            value = self._trace.get(name)
            if not isinstance(value, np.ndarray) or value.dtype != np.float32:
                continue
            largest = float(np.abs(value).max(initial=0.0, where=np.isfinite(value)))
            is_constant = name in flow.weights or flow.is_literal(name)
            if np.isinf(self._narrow(largest)):
                kind, reached = "overflow", list(self._reached_by(name, is_constant))
            elif largest and not self._narrow(largest) and name in flow.constants:
                # An epsilon keeps a zero from the next node, such as a root or a division.
                sums = [n for reader in flow.readers[name] for n in flow.writes[reader]]
                kind, reached = "underflow", [name, *sums]
            else:
                continue
            for tensor in reached:
                self.required.update(flow.readers[tensor], [flow.producers.get(tensor, -1)])
            if is_constant or name not in flow.producers:
                self.problems.append(
                    Problem(name, "constant" if is_constant else "input", kind, largest)
                )
            else:
                node = flow.nodes[flow.producers[name]]
                self.problems.append(Problem(label_of(node), node.op_type, kind, largest))
        self.required &= self.mixer.narrowable.keys()

    def _size_arithmetic(self) -> set[int]:
        """The nodes that compute sizes in floats. A narrow type holds few whole numbers."""
        flow = self._flow
        casts = (
            p for p in flow.order if flow.nodes[p].op_type == "Cast" and is_jump(flow.nodes[p])
        )
        sizes = [name for position in casts for name in flow.writes[position]]
        resizes = (node for node in flow.nodes if node.op_type in ("Resize", "Upsample"))
        sizes += [name for node in resizes for name in node.input[1:]]
        return flow.sources_of(flow.fixed.intersection(sizes))

    def _reached_by(self, name: str, is_constant: bool) -> Iterator[str]:
        """The tensors that a huge constant may make huge, such as an attention mask's."""
        flow, pending, seen = self._flow, [name], {name}
        while pending:
            yield (tensor := pending.pop())
            for reader in flow.readers[tensor] if is_constant else ():
                op, results = flow.nodes[reader].op_type, flow.writes[reader]
                # A sum of it is judged by its values, or a residual stream would all be kept.
                if op in _PASSING_ON and not self._is_sum(tensor):
                    pending += set(results) - seen
                    seen.update(results)

    def _is_sum(self, name: str) -> bool:
        flow = self._flow
        return name not in flow.fixed and flow.nodes[flow.producers[name]].op_type in ("Add", "Sub")

    def _measure_nodes(self) -> None:
        flow, unit = self._flow, precision_of(self._dtype).unit
        for position, narrow in self.mixer.narrowable.items():
            if position in self.required:
                continue
            operands = {n: self._trace[n] for n in flow.reads[position]}
            walk = Walk(
                flow, {n: self._narrow(v) if n in narrow else v for n, v in operands.items()}
            )
            walk.step(position)
            name = flow.writes[position][0]
            result = walk.datum(name) if walk.has(name) else None
            error = bound = math.inf
            if isinstance(result, Estimate):
                value = self._narrow(result.value) if name in narrow else result.value
                error = relative_error(value, self._trace[name])  # type: ignore[assignment]
                error = math.inf if error is None else error
                bound = float(result.radius.sum()) / (float(magnitude(value).sum()) or 1.0)
            self._errors[position], self._bounds[position] = error, max(bound, error)
            if error > _NOTABLE_ROUNDINGS * unit:
                node = flow.nodes[position]
                self.problems.append(Problem(label_of(node), node.op_type, "accuracy", error))

    def error_of(self, outputs: Sequence[Value]) -> float:
        """The worst output's, relative to the RMS of the float32 model's."""
        pairs = zip(outputs, self.outputs, strict=True)
        errors = [relative_error(got, want) for got, want in pairs if _is_numeric(want)]
        return max((math.inf if error is None else error for error in errors), default=0.0)

    def emulated_error(self, kept: set[int]) -> float:
        flow = Dataflow(self.mixer.model(kept))
        values = true_values(flow, self._inputs, flow.outputs, rounded=True)
        return self.error_of([values.get(name) for name in flow.outputs])

    def ranking(self, *, at_worst: bool) -> list[int]:
        """The most harmful first. A node's rounding does its harm in the nodes that read it."""
        flow, harm = self._flow, dict(self._bounds if at_worst else self._errors)
        for position in reversed(list(harm)):
            readers = (reader for name in flow.writes[position] for reader in flow.readers[name])
            harm[position] = max(harm[position], *(harm.get(r, 0.0) / 2 for r in readers), 0.0)
        return sorted(harm, key=harm.__getitem__, reverse=True)


def _is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUSc"


def small_set(
    start: set[int], ranking: Sequence[int], is_enough: Callable[[set[int]], bool]
) -> set[int]:
    """`start`, and few of the ranked nodes. All of them, if nothing is enough."""
    candidates, count = [p for p in ranking if p not in start], 0
    while not is_enough(start | set(candidates[:count])):
        if count >= len(candidates):
            return start | set(candidates)
        count = 2 * count or 1
    trials = itertools.count()
    return start | set(
        fewest(candidates[:count], lambda r: next(trials) < _MAX_TRIALS and is_enough({*start, *r}))
    )
