"""What to do about a model that does not match on a place."""

import bisect
import time
from dataclasses import replace

import onnx

from autoscan.engine.core import Engine
from autoscan.known.rules import Issue
from autoscan.programs.dataflow import label_of
from autoscan.programs.feeding import open_axes
from autoscan.programs.surgery import with_fixed_shapes
from autoscan.records.checks import Case, Check, Verdict
from autoscan.records.models import Node
from autoscan.runners.models.cases import Model, ModelCase
from autoscan.runners.models.failures import describe_node
from autoscan.runners.models.sizes import SIZES_ADVICE
from autoscan.runners.models.survey import ADVICE, EXPLAINED, RIGHT, Survey
from autoscan.text import abridged, first_line
from autoscan.triage.culprit import pass_to_blame
from autoscan.values import Feeds
from autoscan.workers.process import RequestFailed

_FIX_SHAPES = "With fixed sizes it builds and runs: add --fix-shapes, and deploy it that way."
_MAX_NAMED = 3


class Adviser:
    def __init__(self, engine: Engine, model: Model, own: ModelCase, seconds: float) -> None:
        self._engine, self._model, self._own = engine, model, own
        self._deadline = time.monotonic() + seconds
        self.refused_node: Node | None = None  # once `lines` has found it

    def lines(self, check: Check, survey: Survey) -> list[str]:
        lines = [] if check.failed else self._known_issues(check, survey)
        kinds = {omission.kind for omission in survey.omitted.values()}
        is_refused = check.verdict in (Verdict.UNSUPPORTED, Verdict.ERROR, *EXPLAINED)
        is_refused &= check.outputs is None and not self._own.flow.is_too_large
        if is_refused and kinds.isdisjoint({"unsupported", "known", "failed"}):
            if not check.failed and (position := self._first_refused(check)) is not None:
                node = self.refused_node = describe_node(self._own.flow.model, position)
                lines.append(f"It is first refused at {node.name} ({node.op}).")
            if self._runs_with_fixed_shapes(check):
                said = [check.message.strip()] * (check.verdict is Verdict.UNSUPPORTED)
                return [*said, *lines, _FIX_SHAPES]
        return [*lines, *self._step(check, survey)]

    def _step(self, check: Check, survey: Survey) -> list[str]:
        is_held = self._own.case.tolerance and check.symptom == "value"
        if check.failed and is_held and survey.compared and not survey.wrong:
            return [
                "Every segment is right, and the outputs miss what was expected of them. "
                "Check the expected outputs and --atol before you report it."
            ]
        if check.failed:
            return ["Report it to the backend's makers: its folder holds issue.md and repro.py."]
        if check.verdict is Verdict.UNSUPPORTED:
            lacking = sorted(p for p, o in survey.omitted.items() if o.kind == "unsupported")
            nodes = [self._own.flow.nodes[position] for position in lacking]
            where = f"It lacks {_named(nodes)}. " * bool(nodes)
            return [check.message.strip(), f"{where}{ADVICE['unsupported']}"]
        if check.verdict is Verdict.DISPUTED:
            return self._when_disputed(check, survey)
        if check.verdict is Verdict.FALLBACK:
            said = f"The result is right, but the place did not take effect ({check.message})."
            return [f"{said} Check the place that it fell back to, or replace those nodes."]
        if check.verdict in (Verdict.PREEXISTING, Verdict.UNDECIDED):
            how = "in the same way" if check.verdict is Verdict.PREEXISTING else "too, at times"
            return [
                f"The model fails here, and on the base {how}: {first_line(check.message)}",
                "Check it without --base to have that failure cut down and saved.",
            ]
        if check.verdict is Verdict.COMPILED:
            return ["It builds. To compare its results, run this on a machine with the device."]
        return []

    def _when_disputed(self, check: Check, survey: Survey) -> list[str]:
        if misfit := next((m for m in self._model.misfits if m.data is self._own.data), None):
            return [f"No sizes were found at which the model runs. {misfit.reason}", SIZES_ADVICE]
        said = f"It could not be judged: {check.message.rstrip('.')}."
        if check.case.tolerance and check.outputs is not None:
            return [said, "Change --atol and --rtol, or leave them out: the segments then decide."]
        is_unknown = survey.unreferenced or not survey.comparisons
        return [said, ADVICE["no reference" if is_unknown and check.outputs else "open"]]

    def _known_issues(self, whole: Check, survey: Survey) -> list[str]:
        """A segment that shows an issue is quicker to build again than the model."""
        issues, lines = {issue.id: issue for issue in self._engine.known.issues}, []
        does = "makes the model's result wrong" if whole.outputs else "keeps the model from running"
        for name in whole.known:
            issue = issues.get(name)
            said = f": {issue.title}. {issue.cause}".rstrip() if issue else "."
            part = next((check for check in survey.explained if name in check.known), whole)
            lines += [f"The known issue {name} {does}{said}", self._way_round(part, issue)]
        return lines

    def _way_round(self, check: Check, issue: Issue | None) -> str:
        try:
            passes = self._engine.pool.request(check.place, "optional_passes", check.case.options)
        except RequestFailed:
            passes = []
        if passes and (culprit := pass_to_blame(self._engine, check, passes, self._deadline)):
            return f"To avoid it, disable {culprit.name} in the backend: the result is then right."
        plain = check.case.rebuilt(replace(check.case.options, optimize=False))
        if passes and self._engine.judge(plain, check.place, check.inputs).verdict in RIGHT:
            return "To avoid it, turn the backend's graph optimisations off."
        nodes = [n for n in check.case.model.graph.node if issue and n.op_type in issue.ops]
        what = _named(nodes) if 0 < len(nodes) <= _MAX_NAMED else "the nodes that it describes"
        return f"To avoid it, write {what} in another way, or use another backend."

    def _runs(self, check: Check, model: onnx.ModelProto, inputs: Feeds) -> bool:
        try:
            self._engine.pool.compile(Case(model, check.case.options), check.place)
            self._engine.pool.run(check.place, inputs)
        except RequestFailed:
            return False
        return True

    def _runs_with_fixed_shapes(self, check: Check) -> bool:
        model, inputs = self._own.case.model, self._own.inputs
        return bool(open_axes(model)) and self._runs(
            check, with_fixed_shapes(model, [inputs]), inputs
        )

    def _first_refused(self, check: Check) -> int | None:
        """Where each node builds with fixed sizes: the end of the shortest start that does not."""
        flow, inputs = self._own.flow, self._own.inputs
        order = [position for position in flow.order if flow.nodes[position].op_type != "Constant"]

        def is_refused(last: int) -> bool:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            start = flow.order[: flow.order.index(last) + 1]
            model, feeds = flow.cut(start, inputs.__getitem__, flow.boundary(start)[1])
            return not self._runs(check, model, feeds)

        try:
            index = bisect.bisect_left(order, True, key=is_refused)
        except TimeoutError:
            return None
        return order[index] if index < len(order) else None


def _named(nodes: list[onnx.NodeProto]) -> str:
    return abridged([f"{label_of(node)} ({node.op_type})" for node in nodes], _MAX_NAMED)
