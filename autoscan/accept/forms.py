"""Failures that lie in a model's form, whatever its operators. One entry then covers them all."""

import numpy as np
import onnx

from autoscan.engine.core import Engine
from autoscan.known.plain_forms import plainer
from autoscan.programs.models import (
    make_model,
    opset_in,
    runtime_inputs,
    tensor_info,
    with_inferred_outputs,
)
from autoscan.programs.views import NodeView
from autoscan.records.checks import GAPS, Case, Check, Verdict
from autoscan.triage.signature import outcome_of

# Each `when`, with the subject of its entries' titles.
CALLS, SYMBOLIC = "function is not None", "any(t.symbolic for t in inputs)"
SUBJECTS = {CALLS: "A call of a local function", SYMBOLIC: "An input with a symbolic dimension"}


def without_functions(engine: Engine, check: Check) -> Check:
    """Inlined, if it then fails in the same way: that is how an entry will be matched."""
    if check.case.model.functions and (case := plainer(check)):
        inlined = engine.check(case, check.place, check.inputs)
        if inlined.failed and outcome_of(inlined) == outcome_of(check):
            return inlined
    return check


def form_behind(engine: Engine, failure: Check, nodes: list[NodeView]) -> tuple[str, Check] | None:
    """The condition, and the plainest program that shows it."""
    if any(node.function for node in nodes):
        return CALLS, failure
    if failure.verdict not in (Verdict.ERROR, *GAPS):  # only a message keeps such an entry narrow
        return None
    symbolic = {t.name for node in nodes for t in node.inputs if t.symbolic}
    for info in (info for info in runtime_inputs(failure.case.model) if info.name in symbolic):
        data = np.asarray(failure.inputs[info.name])
        fixed = tensor_info(info.name, data.dtype, data.shape)
        probe = _handed_through(engine, failure, info)
        is_alike = outcome_of(probe) == outcome_of(failure)
        if is_alike and _handed_through(engine, failure, fixed).verdict is Verdict.MATCH:
            return SYMBOLIC, probe
    return None


def _handed_through(engine: Engine, like: Check, info: onnx.ValueInfoProto) -> Check:
    node = onnx.helper.make_node("Identity", [info.name], [f"{info.name}_copy"])
    model = make_model([node], [info], node.output, [], opset_in(like.case.model))
    case = Case(with_inferred_outputs(model), like.case.options)
    return engine.judge(case, like.place, {info.name: like.inputs[info.name]})
