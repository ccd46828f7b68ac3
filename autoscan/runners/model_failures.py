"""A failure in a model: cut down to the nodes that go wrong, named, and filed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.findings.checks import Check, Verdict
from autoscan.findings.folders import Failure
from autoscan.programs.dataflow import label_of
from autoscan.programs.weights import is_on_disk
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, Finding, triage
from autoscan.triage.reduce_nodes import check_part

# A larger model gets a failure folder of its own only if no part of it fails.
_SMALL_MODEL_BYTES = 16 << 20
_MAX_NAMED_NODES = 8


@dataclass(frozen=True)
class Investigator:
    engine: Engine
    result: Result
    out: Path
    seed: int
    seconds: float
    excuse: Callable[[Check], str | None]  # a test's own known issues; it sees the failing nodes
    say: Callable[[str], None]

    def settle(self, failing: Check, whole: Check, model: onnx.ModelProto, note: str = "") -> Check:
        """File the failure. Nodes that the test excuses are taken out, and the rest must match.

        `failing` is `whole` or a part of it. `note` says where stored outputs came from.
        """
        deadline = time.monotonic() + self.seconds
        check, notes = failing, list[str]()
        while check.failed:
            budget = Budget(nodes=self.seconds, deadline=deadline)
            finding = triage(self.engine, check, budget, say=self.say)
            part = finding.check
            if not self.engine.use_known or (excuse := self.excuse(part)) is None:
                uncut = whole if whole.failed and not notes else check
                self._file(uncut, finding, model, note, is_small=_is_small(model))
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
        finding = triage(self.engine, check, Budget(canonical=0.0), say=self.say)
        self.result.failures.append(self._saved(finding, note))

    def _saved(self, finding: Finding, note: str) -> Failure:
        details = {"note": note, "test": self.result.test, "seed": self.seed}
        return file_failure(self.engine, finding, self.out, **details)  # type: ignore[arg-type]

    def _file(
        self, whole: Check, finding: Finding, model: onnx.ModelProto, note: str, *, is_small: bool
    ) -> None:
        def file(check: Check, shrunk: bool) -> Failure:
            own = [note] if check.case.stored and note else []
            return self._saved(replace(finding, check=check, shrunk=shrunk), "\n".join(own + lines))

        part, total, lines = finding.check, len(model.graph.node), []
        positions = _positions(part, model)
        is_cut = len(positions) < total
        is_minimal = finding.shrunk and not part.case.stored and part.symptom != "ops"
        if is_located := len(positions) == 1 or (is_minimal and bool(positions)):
            nodes = [describe_node(model, position) for position in positions]
            self.result.extra |= {"first_wrong_node": nodes[-1]["name"], "wrong_nodes": nodes}
            lines.append(_where(nodes, total))
        elif is_cut and not finding.flaky:
            lines.append(f"Time ran out with {len(positions)} of {total} nodes left.")
        if is_cut and is_small and len(whole.case.model.graph.node) >= total:
            saved = file(whole, shrunk=False)
            summary = f"{whole.verdict} on {whole.place}, before it was cut down: {saved.folder}"
            self.result.failures.append(replace(saved, text=summary))
        self.result.failures.append(file(part, shrunk=is_located or is_cut))


def _is_small(model: onnx.ModelProto) -> bool:
    is_whole = not any(map(is_on_disk, model.graph.initializer))
    return is_whole and model.ByteSize() <= _SMALL_MODEL_BYTES


def _positions(part: Check, model: onnx.ModelProto) -> list[int]:
    """Nodes need no names, but their outputs have unique ones."""
    kept = {tuple(node.output) for node in part.case.model.graph.node}
    return [index for index, node in enumerate(model.graph.node) if tuple(node.output) in kept]


def describe_node(model: onnx.ModelProto, position: int) -> dict[str, str | int]:
    node = model.graph.node[position]
    return {"name": label_of(node), "op": node.op_type, "position": position}


def _where(nodes: list[dict[str, str | int]], total: int) -> str:
    *others, last = nodes
    position = f"at position {last['position']} of {total}"
    text = f"First wrong node: {last['name']} ({last['op']}, {position})."
    named = ", ".join(f"{node['name']} ({node['op']})" for node in others[-_MAX_NAMED_NODES:])
    more = f" and {len(others) - _MAX_NAMED_NODES} more" if others[_MAX_NAMED_NODES:] else ""
    return f"{text} It fails only together with {named}{more}." if others else text
