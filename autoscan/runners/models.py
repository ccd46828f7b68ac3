"""A whole model on one place: uncut, and segment by segment."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.oracle import Comparison, Limits, compare
from autoscan.programs.dataflow import Dataflow
from autoscan.programs.loading import why_invalid
from autoscan.programs.models import InvalidProgram
from autoscan.runners.layers import layer_errors, uncut_against_segments
from autoscan.runners.model_cases import Model, ModelCase
from autoscan.runners.model_failures import Investigator, describe_node
from autoscan.runners.segments import ADVICE, Survey, Surveyor

__all__ = ["DEFAULT_REDUCE_SECONDS", "Model", "ModelScan"]

DEFAULT_REDUCE_SECONDS = 600.0
_IN_PARTS = "Its weights exceed 2 GiB, so it was checked part by part, and never run uncut."
_FROM_SEGMENTS = "The result of the build with cuts was expected, whose segments were all right."
_ADDS_UP = "Every segment is within its own bound, so no node is to blame."
_NO_SURVEY = (Verdict.COMPILED, Verdict.CRASH, Verdict.TIMEOUT)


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
            cases = model.cases(place.precision, Limits.of(engine.config.tables[place.table]))
        except InvalidProgram as error:
            cause = str(error).splitlines()[0]
            result.unavailable = f"the model is not valid in {place.precision}: {cause}"
            return []
        checks: list[Check] = []
        surveys: list[Survey] = []
        for index, own in enumerate(cases):
            self.say(f"{place}: compiling, running and comparing data set {index}")
            check, survey = self._check(model, index, own, result)
            checks.append(check)
            surveys.append(survey)
            if check.failed or not check.built or check.verdict is Verdict.COMPILED:
                break
        result.add_program(checks)
        result.ops |= dict.fromkeys(node.op_type for node in model.proto.graph.node)
        result.notes |= dict.fromkeys(model.remarks)
        if model.flow.is_too_large:
            has_stored = any(data.outputs for data in model.data_sets)
            result.remarks[_IN_PARTS + " Its stored outputs were not used." * has_stored] = None
        engine.annotate(result)
        result.extra |= _account(cases[0].flow, surveys)
        if surveys[0].values:
            self.say(f"{place}: measuring the error against float64")
            result.extra |= layer_errors(model, cases[0].flow, surveys[0])
        return checks

    def _check(
        self, model: Model, index: int, own: ModelCase, result: Result
    ) -> tuple[Check, Survey]:
        engine, place, flow = self.engine, result.place, own.flow
        investigator = Investigator(
            engine, result, self.out, self.seed, self.reduce_seconds, self.excuse, self.say
        )
        case = self.complete(own.case)
        if flow.is_too_large:
            whole = Check(case, place, own.inputs, Verdict.DISPUTED, _IN_PARTS)
        else:
            whole = self._uncut(case, own, result, is_first=not index)
        survey = Survey()
        is_undefined = whole.expectation and whole.expectation.undefined
        if whole.verdict not in _NO_SURVEY and not is_undefined:
            # A tolerance of the user's, or stored outputs, speak of the outputs alone.
            has_own_rule = own.overrules_reference or (case.tolerance and not case.stored)
            outputs_decide = has_own_rule and whole.verdict in (Verdict.MATCH, Verdict.FALLBACK)
            settle = functools.partial(investigator.settle, whole=whole, model=flow.model)
            surveyor = Surveyor(
                engine, place, flow, whole, None if outputs_decide else settle, self.say
            )
            survey = surveyor.run()
        is_right = survey.compared and not (survey.wrong or survey.known or survey.omitted_live)
        if whole.verdict is Verdict.KNOWN and model.baseline and case.stored and is_right:
            # The two models differ, and no bug of the backend shows that could explain it.
            whole = engine.judge(case, place, own.inputs)
        if survey.failure:
            failure = whole if whole.failed else survey.failure
            return replace(failure, comparison=_in_total(None, survey, flow)), survey
        if whole.failed and survey.compared and not survey.wrong and _only_too_strict(whole, own):
            investigator.file_uncut(whole, " ".join(filter(None, [own.note, _ADDS_UP])))
        elif whole.failed:
            whole = investigator.settle(whole, whole, case.model, own.note)
        elif whole.verdict is Verdict.DISPUTED and not survey.known and not survey.omitted_live:
            stray = uncut_against_segments(model, index, whole, survey)
            if stray and (check := engine.check(stray, place, own.inputs)).failed:
                return investigator.settle(check, check, case.model, _FROM_SEGMENTS), survey
        return self._concluded(whole, survey, flow), survey

    def _uncut(self, case: Case, own: ModelCase, result: Result, *, is_first: bool) -> Check:
        check = self.engine.check(case, result.place, own.inputs)
        if is_first:
            result.timings += self.engine.timings(check)
        if check.outputs is None and check.verdict is not Verdict.COMPILED:
            # Inference has faults of its own, so ONNX Runtime must refuse the model too.
            reason = why_invalid(case.model, own.inputs)
            if reason and self.engine.second_reference.outputs(case, own.inputs) is None:
                raise UsageError(f"The model is not valid, with these inputs: {reason}")
        # A model is not written for a backend's list of gaps.
        return (
            replace(check, lost_coverage=False) if check.verdict is Verdict.UNSUPPORTED else check
        )

    def _concluded(self, whole: Check, survey: Survey, flow: Dataflow) -> Check:
        if whole.failed or not (survey.comparisons or survey.omitted):
            return whole
        known = tuple(dict.fromkeys((*whole.known, *survey.known)))
        lacking = [o.reason for o in survey.omitted.values() if o.kind == "unsupported"]
        evidence = whole.evidence or survey.evidence
        verdict, message = Verdict.MATCH, ""
        if lacking or whole.verdict is Verdict.UNSUPPORTED:
            verdict, message = Verdict.UNSUPPORTED, next(iter(lacking), whole.message)
        elif known:
            verdict = Verdict.KNOWN
        elif whole.verdict in (Verdict.MATCH, Verdict.FALLBACK):
            verdict, message = whole.verdict, whole.message
        elif doubt := _doubt(whole, survey, flow):
            verdict, message = Verdict.DISPUTED, doubt
        elif evidence and evidence.fallback:
            verdict = Verdict.FALLBACK
            message = "; ".join(f"{axis}: {what}" for axis, what in evidence.fallback.items())
        comparison = _in_total(whole.comparison, survey, flow)
        return replace(
            whole,
            verdict=verdict,
            message=message,
            known=known,
            evidence=evidence,
            comparison=comparison,
        )


def _only_too_strict(whole: Check, own: ModelCase) -> bool:
    """Whether it fails its own tolerance or stored outputs, and not the reference's bounds."""
    if whole.symptom != "value" or not whole.case.tolerance or whole.varies:
        return False
    return not compare(own.case.reference.expect(own.inputs), whole.outputs).difference


def _doubt(whole: Check, survey: Survey, flow: Dataflow) -> str:
    """Why the segments do not speak for the model. An operator without a reference is no reason."""
    if whole.outputs is None and not flow.is_too_large:
        return whole.message
    for name in flow.outputs:
        omission = survey.omitted.get(flow.producers.get(name, -1))
        if omission and omission.kind != "no reference":
            return omission.reason
    if all(flow.fixed.issuperset(flow.writes[position]) for position in survey.compared):
        return whole.message
    return ""


def _in_total(uncut: Comparison | None, survey: Survey, flow: Dataflow) -> Comparison | None:
    """The elements of all segments. The worst error is that of the outputs."""
    if not (segments := survey.comparisons.values()):
        return uncut
    judged = [each for each in segments if each.verdict != "disputed"]
    outputs = [survey.comparisons[name] for name in flow.outputs if name in survey.comparisons]
    if uncut and uncut.verdict == "match":
        outputs = [uncut]
    return Comparison(
        "match",
        compared=sum(each.compared for each in segments),
        masked=sum(each.masked for each in segments),
        worst_error=max((each.worst_error for each in outputs), default=0.0),
        worst_share=max((each.worst_share for each in (*outputs, *judged)), default=0.0),
        allowed=uncut.allowed if uncut else (),
    )


def _account(flow: Dataflow, surveys: Sequence[Survey]) -> dict[str, Any]:
    """For results.json: the nodes that were compared, and why the others were not."""
    compared = set[int]().union(*(survey.compared for survey in surveys))
    omitted = {p: o for survey in surveys for p, o in survey.omitted.items() if p not in compared}
    wrong = {p: message for survey in surveys for p, message in survey.wrong.items()}
    optional = {
        "segments": len(surveys[0].comparisons),
        "unchecked_nodes": [
            describe_node(flow.model, p)
            | {"kind": o.kind, "reason": o.reason, "advice": ADVICE[o.kind]}
            for p, o in sorted(omitted.items())
        ],
        "wrong_segments": [
            describe_node(flow.model, p) | {"message": wrong[p]} for p in sorted(wrong)
        ],
    }
    nodes = {"compared": len(compared), "total": len(flow.nodes)}
    return {"nodes": nodes} | {key: value for key, value in optional.items() if value}
