"""A failure in a model: cut down to the nodes that go wrong, named, and filed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.programs.dataflow import label_of
from autoscan.records.checks import Check, Verdict
from autoscan.records.folders import Failure
from autoscan.records.models import Node
from autoscan.runners.models.privacy import users_values, with_made_up_values
from autoscan.text import abridged
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, Finding, triage
from autoscan.triage.reduce import steps_in
from autoscan.triage.reduce_nodes import check_part

_MAX_NAMED_NODES = 8


@dataclass(frozen=True)
class FailureReducer:
    engine: Engine
    result: Result
    out: Path
    seed: int
    seconds: float
    excuse: Callable[[Check], str | None]  # a test's own known issues; it sees the failing nodes
    say: Callable[[str], None]

    def settle(self, failing: Check, model: onnx.ModelProto, note: str = "") -> Check:
        """File the failure. Nodes that the test excuses are taken out, and the rest must match.

        `failing` is of `model` or of a part of it. `note` says where stored outputs came from.
        """
        check, notes = failing, list[str]()
        while check.failed:
            budget = Budget(nodes=steps_in(self.seconds))
            finding = triage(self.engine, check, budget, say=self.say)
            part = finding.check
            if not self.engine.use_known or (excuse := self.excuse(part)) is None:
                self._file(finding, model, note)
                return check
            notes.append(excuse)
            nodes = check.case.model.graph.node
            kept = set(range(len(nodes))) - set(_positions(part, check.case.model))
            trace = check.case.reference.trace(check.inputs)
            if (rest := check_part(self.engine, check, kept, trace)) is None:
                break
            check = rest
        known = tuple(dict.fromkeys((*notes, *check.known)))
        return replace(failing, verdict=Verdict.KNOWN, known=known, lost_coverage=False)

    def file_uncut(self, check: Check, note: str) -> None:
        """For a failure that no node is to blame for."""
        finding = triage(self.engine, check, Budget(canonical=0), say=self.say)
        self.result.failures.append(self._saved(finding, note, users_values(finding.check)))

    def _saved(self, finding: Finding, note: str, private: Sequence[str]) -> Failure:
        details = {"note": note, "test": self.result.test, "seed": self.seed, "private": private}
        return file_failure(self.engine, finding, self.out, **details)  # type: ignore[arg-type]

    def _file(self, finding: Finding, model: onnx.ModelProto, note: str) -> None:
        part, total = finding.check, len(model.graph.node)
        lines = [note] if part.case.stored and note else []
        positions = _positions(part, model)
        is_cut = len(positions) < total
        is_minimal = finding.shrunk and not part.case.stored and part.symptom != "ops"
        if is_located := len(positions) == 1 or (is_minimal and bool(positions)):
            nodes = [describe_node(model, position) for position in positions]
            details = self.result.details
            details.first_wrong_node, details.wrong_nodes = nodes[-1].name, nodes
            lines.append(_where(nodes, total))
        elif is_cut and not finding.flaky:
            lines.append(f"The search ended with {len(positions)} of {total} nodes left.")
        private = users_values(part)
        if is_cut and not finding.flaky:
            part, private = with_made_up_values(self.engine, part)
        finding = replace(finding, check=part, shrunk=is_located or is_cut)
        self.result.failures.append(self._saved(finding, "\n".join(lines), private))


def _positions(part: Check, model: onnx.ModelProto) -> list[int]:
    """Nodes need no names, but their outputs have unique ones."""
    kept = {tuple(node.output) for node in part.case.model.graph.node}
    return [index for index, node in enumerate(model.graph.node) if tuple(node.output) in kept]


def describe_node(model: onnx.ModelProto, position: int) -> Node:
    node = model.graph.node[position]
    return Node(label_of(node), node.op_type, position)


def _where(nodes: list[Node], total: int) -> str:
    *others, last = nodes
    text = f"First wrong node: {last.name} ({last.op}, at position {last.position} of {total})."
    named = abridged([f"{node.name} ({node.op})" for node in others], _MAX_NAMED_NODES)
    return f"{text} It fails only together with {named}." if others else text
