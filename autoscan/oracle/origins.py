"""Traces an output that is NaN or masked back to the input, constant or node where that began."""

from collections.abc import Collection

import numpy as np
import onnx

from autoscan.oracle.estimate import Datum, Estimate
from autoscan.oracle.precision import all_set, any_set, is_real, precision_of
from autoscan.programs.models import names_read_by


class Origins:
    """Sees each top-level value once, and keeps a few words about the few that are odd."""

    def __init__(self, graph: onnx.GraphProto, inputs: Collection[str]) -> None:
        self._graph, self._inputs = graph, inputs
        self._nan: set[str] = set()
        self._masked: set[str] = set()
        self._infinite: dict[str, str] = {}  # with the range that it left

    def observe(self, name: str, datum: Datum) -> None:
        if not isinstance(datum, Estimate):
            return
        if datum.error is not None and any_set(np.isinf(datum.error)):
            self._masked.add(name)
        if is_real(datum.dtype) and not all_set(np.isfinite(datum.value)):
            if np.isnan(datum.value).any():
                self._nan.add(name)
            if np.isinf(datum.value).any():
                largest = precision_of(datum.dtype).largest
                self._infinite[name] = f"{datum.dtype}, which ends at {largest:g}"

    @property
    def are_ordinary(self) -> bool:
        """Whether no value so far is NaN, and no input infinite. A mask of constants may be."""
        return not self._nan and not any(name in self._inputs for name in self._infinite)

    def explain(self, output: str) -> str:
        """Empty if the output is neither NaN nor masked anywhere."""
        if output not in self._nan and output not in self._masked:
            return ""
        producers = {name: node for node in self._graph.node for name in node.output}
        name = output
        while (node := producers.get(name)) and (earlier := self._odd_operand(node, name)):
            name = earlier
        if node is None and name in self._inputs:
            return f"the input {name!r} holds {'NaN' if name in self._nan else 'infinity'}"
        if node is None or node.op_type in ("Constant", "ConstantOfShape"):
            if name in self._nan:
                return f"the constant {name!r} holds NaN"
            return f"the constant {name!r} is infinite: it overflows {self._infinite[name]}"
        label = f"the node {node.name or name!r} ({node.op_type})"
        if name in self._nan:
            return f"{label} gives NaN from finite operands"
        if name not in self._infinite:
            return f"rounding, chance or the spec leaves the result of {label} open"
        if name in self._masked:  # a pole is exact
            return f"{label} overflows {self._infinite[name]}"
        return f"{label} gives infinity in {self._infinite[name]}"

    def _odd_operand(self, node: onnx.NodeProto, result: str) -> str | None:
        kinds: list[Collection[str]] = [self._masked] if result in self._masked else []
        if result in self._nan or result in self._infinite:
            kinds += [self._nan, self._infinite]
        operands = names_read_by(node)
        if node.op_type.endswith("Like"):  # the last one lends only its type or shape
            operands = operands[:-1]
        return next((name for kind in kinds for name in operands if name in kind), None)
