"""The node tests of the installed onnx package, against their own expected results."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from autoscan.engine.core import Engine
from autoscan.oracle import Tolerance
from autoscan.places import Place
from autoscan.programs.models import runtime_inputs
from autoscan.records.checks import Case, Check, Verdict
from autoscan.values import Feeds, Value

_EXPANDED = "_expanded"


@dataclass(frozen=True)
class NodeTest:
    name: str
    operator: str
    case: Case
    inputs: Feeds

    @property
    def is_expanded(self) -> bool:
        """Whether the operator is written out as its function body."""
        return _EXPANDED in self.name


def node_tests() -> list[NodeTest]:
    # Importing them computes all their data, which takes seconds.
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        given = collect_testcases()
    operators = {test.name: test.model.graph.node[0].op_type for test in given if test.model}
    return [
        _node_test(test, operators.get(test.name.partition(_EXPANDED)[0], operators[test.name]))
        for test in sorted(given, key=lambda test: test.name)
    ]


def _node_test(test: Any, operator: str) -> NodeTest:
    inputs, outputs = (list(map(_value, values)) for values in test.data_sets[0])
    case = Case(test.model).held_to(outputs, Tolerance(test.atol, test.rtol))
    feeds = {info.name: v for info, v in zip(runtime_inputs(test.model), inputs, strict=True)}
    return NodeTest(test.name, operator, case, feeds)


def _value(given: Any) -> Value:
    def tensor(item: Any) -> np.ndarray:
        if isinstance(item, onnx.TensorProto):
            return onnx.numpy_helper.to_array(item)
        array = np.array(item, order="C")
        return array.astype(object) if array.dtype.kind == "U" else array

    if given is None:
        return None
    return list(map(tensor, given)) if isinstance(given, list) else tensor(given)


def check_node_test(engine: Engine, test: NodeTest, place: Place) -> Check:
    """A result that the test rejects and the reference accepts is `disputed`."""
    check = engine.check(test.case, place, test.inputs)
    if check.symptom:
        second = engine.judge(Case(test.case.model), place, test.inputs)
        has_result = second.expectation and not second.expectation.disputed
        # Where the reference leaves elements open, the test knows better.
        if has_result and (ours := second.comparison) and not (ours.difference or ours.masked):
            message = f"the reference accepts what the test rejects: {check.message}"
            return replace(check, verdict=Verdict.DISPUTED, message=message, known=())
    return check
