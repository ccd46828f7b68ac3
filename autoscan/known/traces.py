"""The values of a check's tensors. Most conditions need no run of the reference."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from autoscan.programs.views import GraphView
from autoscan.programs.weights import array_of
from autoscan.records.checks import Check
from autoscan.values import Value


def view_of(check: Check) -> GraphView:
    return GraphView(check.case.model, _Trace(check))


class _Trace(Mapping[str, Value]):
    def __init__(self, check: Check) -> None:
        self._check, self._at_hand, expected = check, dict(check.inputs), check.expectation
        self._weights = {weight.name: weight for weight in check.case.model.graph.initializer}
        if expected and expected.outputs and not check.case.stored:
            self._at_hand |= zip(expected.names, expected.outputs, strict=True)

    def __getitem__(self, name: str) -> Value:
        if name not in self._at_hand:
            weight = self._weights.get(name)
            self._at_hand[name] = array_of(weight) if weight else self._traced[name]
        return self._at_hand[name]

    @cached_property
    def _traced(self) -> dict[str, Value]:
        return self._check.case.reference.trace(self._check.inputs)

    def __iter__(self) -> Iterator[str]:
        graph, names = self._check.case.model.graph, self._at_hand | self._weights
        is_whole = all(name in names for node in graph.node for name in node.output if name)
        return iter(names if is_whole and not graph.sparse_initializer else self._traced)

    def __len__(self) -> int:
        return sum(1 for _ in self)
