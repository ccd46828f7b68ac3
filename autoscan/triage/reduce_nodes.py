"""Cutting a failing graph down to the fewest nodes that still fail."""

from collections.abc import Callable, Collection, Mapping

import onnx

from autoscan.engine.core import Engine
from autoscan.programs.dataflow import Dataflow
from autoscan.records.checks import Case, Check, Verdict
from autoscan.triage.reduce import Reducer, Steps, case_like, fewest, reduce
from autoscan.triage.signature import fails_alike
from autoscan.values import Feeds, Value


def fewest_nodes(
    engine: Engine, check: Check, steps: Steps, say: Callable[[str], None] = lambda _: None
) -> Check:
    """The nodes keep their names, and get the values that the reference says flowed there.

    Of two faults it keeps the earlier.
    """

    def is_alike(part: Check, whole: Check) -> bool:
        if fails := fails_alike(part, whole, is_a_part=True):
            say(f"{part.place}: narrowed to {len(part.case.model.graph.node)} nodes")
        return fails

    if check.symptom == "ops" or len(check.case.model.graph.node) < 2:
        return check
    say(f"{check.place}: looking for the first wrong node")
    for same in (is_alike, _may_cause):
        check = reduce(engine, check, [_cut_nodes, _drop_inner_outputs], steps, same)
    return check


def _may_cause(part: Check, whole: Check) -> bool:
    """A wrong shape in one node shows as an error in the next.

    But a cut makes a computed shape constant, say, which may meet another and louder bug.
    """
    hides_it = whole.verdict is Verdict.MISMATCH and part.verdict is not Verdict.MISMATCH
    return part.failed and part.verdict is not Verdict.TIMEOUT and not hides_it


def _cut_nodes(reducer: Reducer) -> None:
    whole = reducer.best
    flow = Dataflow(whole.case.model)
    trace = whole.case.reference.trace(whole.inputs) if len(flow.nodes) > 1 else {}

    def fails(kept: list[int]) -> bool:
        part = _part(whole.case, flow, kept, trace)
        return part is not None and reducer.attempt(*part)

    fewest(range(len(flow.nodes)), fails)


def check_part(
    engine: Engine, whole: Check, kept: Collection[int], trace: Mapping[str, Value]
) -> Check | None:
    """The nodes at these positions, with their real inputs. None if they cannot be cut out."""
    part = _part(whole.case, Dataflow(whole.case.model), kept, trace) if kept else None
    return engine.check(part[0], whole.place, part[1]) if part else None


def _part(
    case: Case, flow: Dataflow, kept: Collection[int], trace: Mapping[str, Value]
) -> tuple[Case, Feeds] | None:
    try:
        model, inputs = flow.cut(kept, trace.__getitem__)
    except KeyError:  # the reference has no value to put in a node's place
        return None
    return case_like(case, model), inputs


def _drop_inner_outputs(reducer: Reducer) -> None:
    """Cuts leave inner values behind as outputs."""
    case = reducer.best.case
    read = {name for names in Dataflow(case.model).reads for name in names}
    ends = [output for output in case.model.graph.output if output.name not in read]
    if 0 < len(ends) < len(case.model.graph.output):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        del model.graph.output[:]
        model.graph.output.extend(ends)
        reducer.attempt(case_like(case, model), reducer.best.inputs)
