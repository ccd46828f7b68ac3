"""Cutting a failing graph down to the fewest nodes that still fail."""

import time
from collections.abc import Callable, Collection, Mapping

import onnx

from autoscan.engine.core import Engine
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.models import names_read_by
from autoscan.triage.signature import fails_alike
from autoscan.values import Value

Alike = Callable[[Check, Check], bool]


def fewest_nodes(
    engine: Engine, check: Check, deadline: float, say: Callable[[str], None]
) -> Check:
    def alike(part: Check, whole: Check) -> bool:
        # Further down, a NaN may show as an ordinary wrong value, or the other way round.
        both_wrong = part.failed and {part.symptom, whole.symptom} <= {"value", "special"}
        if fails := both_wrong or fails_alike(part, whole):
            say(f"{part.place}: narrowed to {_node_count(part)} nodes")
        return fails

    def fails(part: Check, whole: Check) -> bool:
        # A cut makes a computed shape constant, say, which may meet another and louder bug.
        hides_it = whole.verdict is Verdict.MISMATCH and part.verdict is not Verdict.MISMATCH
        return part.failed and part.verdict is not Verdict.TIMEOUT and not hides_it

    say(f"{check.place}: looking for the first wrong node")
    check = reduce_nodes(engine, check, deadline, alike=alike)
    # A wrong shape in one node shows as an error in the next.
    return reduce_nodes(engine, check, deadline, alike=fails)


def reduce_nodes(
    engine: Engine, check: Check, deadline: float, *, alike: Alike = fails_alike
) -> Check:
    """The check of the fewest nodes for which `alike(candidate, check)` holds.

    The nodes keep their names, and get the values that the reference says flowed there. Of two
    faults it keeps the earlier. `deadline` is by `time.monotonic`.
    """
    if check.symptom == "ops" or _node_count(check) < 2 or time.monotonic() >= deadline:
        return check
    trace = check.case.reference.trace(check.inputs)
    best, span = check, _node_count(check)
    while _node_count(best) > 1:
        span = (min(span, _node_count(best)) + 1) // 2
        before = stop = _node_count(best)
        while stop > 0 and time.monotonic() < deadline:
            start = max(stop - span, 0)
            kept = {*range(start), *range(stop, _node_count(best))}
            part = check_part(engine, best, kept, trace)
            if part and alike(part, check):
                best = part
            stop = start
        if span == 1 and _node_count(best) == before:
            break
    return _with_fewest_outputs(engine, best, deadline, lambda part: alike(part, check))


def _node_count(check: Check) -> int:
    return len(check.case.model.graph.node)


def check_part(
    engine: Engine, whole: Check, kept: Collection[int], trace: Mapping[str, Value]
) -> Check | None:
    """The nodes at these positions, with their real inputs. None if they cannot be cut out."""
    if not kept:
        return None
    try:
        model, inputs = Dataflow(whole.case.model).cut(kept, trace.__getitem__)
    except KeyError:  # the reference has no value to put in a node's place
        return None
    return engine.check(case_like(whole.case, model), whole.place, inputs)


def case_like(case: Case, model: onnx.ModelProto) -> Case:
    tolerance = None if case.stored else case.tolerance
    return Case(model, case.options, tolerance, excuse=case.excuse)


def _with_fewest_outputs(
    engine: Engine, check: Check, deadline: float, still_fails: Callable[[Check], bool]
) -> Check:
    """Cuts leave inner values behind as outputs."""
    graph = check.case.model.graph
    read = {name for node in graph.node for name in names_read_by(node)}
    ends = [output for output in graph.output if output.name not in read]
    if not 0 < len(ends) < len(graph.output) or time.monotonic() > deadline:
        return check
    model = onnx.ModelProto()
    model.CopyFrom(check.case.model)
    del model.graph.output[:]
    model.graph.output.extend(ends)
    candidate = engine.check(case_like(check.case, model), check.place, check.inputs)
    return candidate if still_fails(candidate) else check
