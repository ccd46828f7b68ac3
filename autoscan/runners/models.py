"""A whole model on one place. Where it fails, the nodes that go wrong first are cut out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.findings.folders import Failure
from autoscan.oracle import compare
from autoscan.places import PrecisionType
from autoscan.programs.config import as_dtype
from autoscan.programs.models import InvalidProgram
from autoscan.programs.retyping import retyped, retyped_inputs
from autoscan.programs.testdata import DataSet
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, Finding, triage
from autoscan.triage.reduce_nodes import check_part
from autoscan.values import Feeds

DEFAULT_REDUCE_SECONDS = 600.0
# A larger model gets a failure folder of its own only if no part of it fails.
_SMALL_MODEL_BYTES = 16 << 20
_MAX_NAMED_NODES = 8
_STORED_DIFFER = "The model's stored outputs were expected. The reference disagrees with them."


class Model:
    """A model and its data. What the reference computes is shared by the places of a precision."""

    def __init__(self, proto: onnx.ModelProto, data_sets: Sequence[DataSet]) -> None:
        self.proto, self.data_sets = proto, data_sets
        self._latest: dict[PrecisionType, list[tuple[Case, Feeds]]] = {}

    def cases(self, precision: PrecisionType) -> list[tuple[Case, Feeds]]:
        """Raises InvalidProgram if one of its operators is not defined at that precision."""
        precision = precision if precision.is_float else PrecisionType.FP32
        if precision not in self._latest:
            plain = Case(retyped(self.proto, as_dtype(precision)))
            self._latest = {precision: [self._case(plain, data) for data in self.data_sets]}
        return self._latest[precision]

    def _case(self, plain: Case, data: DataSet) -> tuple[Case, Feeds]:
        """Stored outputs have the last word. Where the reference agrees, its bounds are tighter."""
        inputs = retyped_inputs(plain.model, data.inputs)
        if data.outputs is None or plain.model is not self.proto:
            return plain, inputs
        ours, held = plain.expect(inputs), plain.held_to(data.outputs)
        agree = not ours.disputed and not (
            compare(ours, data.outputs).difference
            and compare(held.expect(inputs), ours.outputs, tolerance=held.tolerance).difference
        )
        return plain if agree else held, inputs


@dataclass(frozen=True)
class ModelScan:
    engine: Engine
    out: Path
    seed: int = 0
    reduce_seconds: float = DEFAULT_REDUCE_SECONDS
    # Gives the case its passes, tolerance and expected operators.
    complete: Callable[[Case], Case] = field(default=lambda case: case)
    # A test's own known issues. It sees the failing nodes alone.
    excuse: Callable[[Check], str | None] = field(default=lambda _: None)
    say: Callable[[str], None] = field(default=lambda _: None)

    def run(self, model: Model, result: Result) -> list[Check]:
        """One check for each data set, up to the first that fails."""
        place, engine = result.place, self.engine
        self.say(f"{place}: starting")
        if engine.why_cannot_run(result):
            return []
        try:
            cases = model.cases(place.precision)
        except InvalidProgram as error:
            cause = str(error).splitlines()[0]
            result.unavailable = f"the model is not valid in {place.precision}: {cause}"
            return []
        checks: list[Check] = []
        for case, inputs in cases:
            self.say(f"{place}: compiling, running and comparing data set {len(checks)}")
            check = engine.check(self.complete(case), place, inputs)
            if not checks:
                result.timings += engine.timings(check)
            checks.append(self._investigated(check, model.proto, result) if check.failed else check)
            if checks[-1].failed or not check.built or check.verdict is Verdict.COMPILED:
                break
        result.add_program(checks)
        result.ops |= dict.fromkeys(node.op_type for node in model.proto.graph.node)
        result.remarks |= engine.take_remarks()
        return checks

    def _investigated(self, whole: Check, model: onnx.ModelProto, result: Result) -> Check:
        """File the failure. Nodes that the test excuses are taken out, and the rest must match."""
        deadline = time.monotonic() + self.reduce_seconds
        check, notes = whole, []
        while check.failed:
            budget = Budget(nodes=self.reduce_seconds, deadline=deadline)
            finding = triage(self.engine, check, budget, say=self.say)
            part = finding.check
            if not self.engine.use_known or (note := self.excuse(part)) is None:
                self._file(check, finding, model, result)
                return check
            notes.append(note)
            nodes = check.case.model.graph.node
            kept = set(range(len(nodes))) - set(_positions(part, check.case.model))
            trace = check.case.reference.trace(check.inputs)
            if (rest := check_part(self.engine, check, kept, trace)) is None:
                break
            check = rest
        known = tuple(dict.fromkeys((*notes, *check.known)))
        return replace(whole, verdict=Verdict.KNOWN, known=known, lost_coverage=False)

    def _file(self, whole: Check, finding: Finding, model: onnx.ModelProto, result: Result) -> None:
        def file(check: Check, shrunk: bool) -> Failure:
            own, note = replace(finding, check=check, shrunk=shrunk), "\n".join(lines)
            return file_failure(self.engine, own, self.out, note=note, test=test, seed=self.seed)

        part, is_minimal, test = finding.check, finding.shrunk, result.test
        positions, is_cut = _positions(part, model), part.case.model is not whole.case.model
        is_stored = part.case.stored is not None
        is_located = len(positions) == 1 or (is_minimal and not is_stored and part.symptom != "ops")
        lines = [_STORED_DIFFER] if is_stored else []
        if is_located:
            nodes = [_describe(model, position) for position in positions]
            result.extra |= {"first_wrong_node": nodes[-1]["name"], "wrong_nodes": nodes}
            lines.append(_where(nodes, len(model.graph.node)))
        elif is_cut:
            lines.append(
                f"Time ran out with {len(positions)} of {len(model.graph.node)} nodes left."
            )
        if is_cut and whole.case.model.ByteSize() <= _SMALL_MODEL_BYTES:
            saved = file(whole, shrunk=False)
            summary = f"{whole.verdict} on {whole.place}, before it was cut down: {saved.folder}"
            result.failures.append(replace(saved, text=summary))
        result.failures.append(file(part, shrunk=is_located or is_cut))


def _positions(part: Check, model: onnx.ModelProto) -> list[int]:
    """Nodes need no names, but their outputs have unique ones."""
    kept = {tuple(node.output) for node in part.case.model.graph.node}
    return [index for index, node in enumerate(model.graph.node) if tuple(node.output) in kept]


def _describe(model: onnx.ModelProto, position: int) -> dict[str, str | int]:
    node = model.graph.node[position]
    name = node.name or next(filter(None, node.output), "")
    return {"name": name, "op": node.op_type, "position": position}


def _where(nodes: list[dict[str, str | int]], total: int) -> str:
    *others, last = nodes
    position = f"at position {last['position']} of {total}"
    text = f"First wrong node: {last['name']} ({last['op']}, {position})."
    named = ", ".join(f"{node['name']} ({node['op']})" for node in others[-_MAX_NAMED_NODES:])
    more = f" and {len(others) - _MAX_NAMED_NODES} more" if others[_MAX_NAMED_NODES:] else ""
    return f"{text} It fails only together with {named}{more}." if others else text
