"""A whole model on one place: uncut, and segment by segment."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autoscan.backends.protocol import Run
from autoscan.engine.core import Engine
from autoscan.engine.execution import Execution
from autoscan.engine.result import Result
from autoscan.errors import UsageError
from autoscan.oracle import Expectation, Limits, compare
from autoscan.oracle.results import Expected
from autoscan.programs.dataflow import is_random
from autoscan.programs.loading import why_invalid
from autoscan.programs.models import InvalidProgram
from autoscan.records.checks import Case, Check, EarlierRun, Verdict
from autoscan.runners.models.advice import Adviser
from autoscan.runners.models.base import compare_with_base
from autoscan.runners.models.cases import Model, ModelCase
from autoscan.runners.models.departures import first_departure
from autoscan.runners.models.failures import FailureReducer
from autoscan.runners.models.layers import added_errors, layer_errors
from autoscan.runners.models.segments import Surveyor
from autoscan.runners.models.sizes import SIZES_ADVICE
from autoscan.runners.models.survey import (
    EXPLAINED,
    RIGHT,
    Survey,
    concluded,
    count_nodes,
    in_total,
)
from autoscan.runners.models.uncut import (
    UncutJudge,
    expecting,
    held_near_truth,
    is_loosely_judged,
    is_too_deep,
)
from autoscan.text import abridged
from autoscan.values import Value, tensors_in

__all__ = ["DEFAULT_REDUCE_SECONDS", "Model", "ModelScan"]

DEFAULT_REDUCE_SECONDS = 600.0
_IN_PARTS = "Its weights exceed 2 GiB, so it was checked part by part, and never run uncut."
_FROM_SEGMENTS = "The result of the build with cuts was expected, whose segments were all right."
_ADDS_UP = "Every segment is within its own bound, so no node is to blame."
_ONLY_IN_SEGMENTS = "Chance or rounding steers the model, so only the build with cuts vouches for "
_BEYOND_TOLERANCE = ", so the backend is not to blame for missing the tolerance"
_TOO_VAGUE = (
    "the outputs have the right shapes, but chance or rounding moves them too far to be compared. "
    "Name that size with --shape to check its segments."
)
_MAX_NAMES = 4
_NO_SURVEY = (Verdict.COMPILED, Verdict.CRASH, Verdict.TIMEOUT)


class _Uncut(NamedTuple):
    own: ModelCase
    case: Case
    check: Check
    is_quick: bool = False  # an extra size, whose outputs alone were compared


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
    advise: bool = False  # look for the way round a known issue or a refusal, which costs builds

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
        scan = _Scan(self, model, result)
        checks = scan.checks(cases)
        result.add_program(checks)
        result.ops |= dict.fromkeys(node.op_type for node in model.proto.graph.node)
        result.notes |= dict.fromkeys(model.remarks)
        if model.flow.is_too_large:
            has_stored = any(data.outputs for data in model.data_sets)
            result.remarks[_IN_PARTS + " Its stored outputs were not used." * has_stored] = None
        engine.annotate(result)
        scan.describe()
        return checks


class _Outcome(NamedTuple):
    own: ModelCase
    check: Check
    survey: Survey


class _Scan:
    """One model on one place."""

    def __init__(self, scan: ModelScan, model: Model, result: Result) -> None:
        self._scan, self._model, self._result = scan, model, result
        self._engine, self._place = scan.engine, result.place
        self._reducer = FailureReducer(
            scan.engine, result, scan.out, scan.seed, scan.reduce_seconds, scan.excuse, scan.say
        )
        self._outcomes: list[_Outcome] = []
        self._uncut_checks: list[tuple[ModelCase, Check]] = []

    def _say(self, step: str, own: ModelCase) -> None:
        self._scan.say(f"{self._place}: {step}{f' with {own.data.name}' * bool(own.data.name)}")

    def checks(self, cases: Sequence[ModelCase]) -> list[Check]:
        outcomes, runs = self._outcomes, list(self._uncut_runs(cases))
        self._uncut_checks = [(run.own, run.check) for run in runs]
        for own, case, whole, is_quick in runs:
            if is_quick and outcomes[0].check.verdict in RIGHT:
                check, survey = whole, Survey()
            else:
                self._say("comparing the segments", own)
                whole = self._uncut(case, own) if is_quick else whole
                check, survey = self._with_segments(own, whole)
            if own.data.is_extra and check.verdict is Verdict.DISPUTED:
                self._result.remarks[f"With {own.data.name}, {check.message}."] = None
                continue
            outcomes.append(self._against_source(_Outcome(own, check, survey)))
            if outcomes[-1].check.failed:
                break
        checks = [outcome.check for outcome in outcomes]
        return checks if checks[-1].failed else [*checks, *self._baked_size(checks[0])]

    def _uncut_runs(self, cases: Sequence[ModelCase]) -> Iterator[_Uncut]:
        """All on one build, since a device may keep something of its first run."""
        plain, first = self._scan.complete(cases[0].case), None
        for own in cases:
            self._say("compiling, running and comparing", own)
            case = plain if own.case is cases[0].case else self._scan.complete(own.case)
            if first and own.data.is_extra:
                if first.outputs is None:
                    return
                near = case if case.stored else held_near_truth(self._model, own, case, first)
                with self._engine.repeating(False):
                    check = near and self._engine.judge(near, self._place, own.inputs)
                if check and check.verdict in RIGHT:
                    yield _Uncut(own, case, check, is_quick=True)
                    continue
                if check and _is_only_vague(check) and _size_of(check) > _size_of(first):
                    self._result.remarks[f"With {own.data.name}, {_TOO_VAGUE}"] = None
                    continue
            check = self._uncut(case, own)
            if first:  # the worker's own history has no room for a large model
                check = replace(check, history=check.history or (EarlierRun(None, first.inputs),))
            else:
                first = check
                self._result.timings += self._engine.timings(check)
            yield _Uncut(own, case, check)
            is_built = check.built or own.flow.is_too_large
            if check.failed or not is_built or check.verdict is Verdict.COMPILED:
                return

    def _uncut(self, case: Case, own: ModelCase) -> Check:
        if own.flow.is_too_large:
            return Check(case, self._place, own.inputs, Verdict.DISPUTED, _IN_PARTS)
        is_deep = not case.tolerance and is_too_deep(own.flow)
        check = self._unbounded(case, own) if is_deep else None
        if not check or check.outputs is None or check.failed:
            check = self._engine.check(case, self._place, own.inputs)
        is_slow = check.expectation and check.expectation.exceeded and not case.tolerance
        outputs = set(own.flow.outputs)
        if is_slow and self._model.truth(own.data, outputs).keys() >= outputs:
            check = self._unbounded(case, own)  # only the whole is too much, and no single node
        if check.outputs is None and check.verdict is not Verdict.COMPILED:
            # Inference has faults of its own, so ONNX Runtime must refuse the model too.
            reason = None if own.data.is_extra else why_invalid(case.model, own.inputs)
            if reason and self._engine.second_reference.outputs(case, own.inputs) is None:
                sizes = f"with {own.data.name}" if own.data.name else "with these inputs"
                advice = f"\n{SIZES_ADVICE}" * bool(self._model.misfits)
                raise UsageError(f"The model is not valid, {sizes}: {reason}{advice}")
        if check.verdict is Verdict.UNSUPPORTED:  # a model is not written for a list of gaps
            return replace(check, lost_coverage=False)
        return _within_tolerance(check)

    def _unbounded(self, case: Case, own: ModelCase) -> Check:
        """The uncut run with no bounds carried through it. The build with cuts will judge it."""
        unknown = Expectation(own.flow.outputs, disputed="no bounds were carried through it")
        execution = self._engine.execute(expecting(case, unknown), self._place, own.inputs)
        return self._engine.judge(case, self._place, own.inputs, execution)

    def _with_segments(self, own: ModelCase, whole: Check) -> tuple[Check, Survey]:
        flow, case, investigator = own.flow, whole.case, self._reducer
        source, survey = self._model.source, Survey()
        is_undefined = whole.expectation and whole.expectation.undefined
        if whole.verdict not in _NO_SURVEY and not is_undefined:
            # A tolerance of the user's, or stored outputs, speak of the outputs alone.
            has_own_rule = own.overrules_reference or (case.tolerance and not case.stored)
            outputs_decide = has_own_rule and whole.verdict in RIGHT
            settle = functools.partial(investigator.settle, model=flow.model)
            named = source.tensors(own.data, ()).keys() if source else ()
            settings = None if outputs_decide else settle, self._scan.say, named
            survey = Surveyor(self._engine, self._place, flow, whole, *settings).run()
        if survey.failure:
            failure = whole if whole.failed else survey.failure
            return replace(failure, comparison=in_total(None, survey, flow)), survey
        if whole.failed and survey.compared and not survey.wrong and _only_too_strict(whole, own):
            investigator.file_uncut(whole, " ".join(filter(None, [own.note, _ADDS_UP])))
        elif whole.failed:
            whole = investigator.settle(whole, own.case.model, own.note)
        elif survey.values and not (survey.explained or whole.known) and is_loosely_judged(whole):
            whole = self._against_cut_build(own, whole, survey)
        check = concluded(whole, survey, flow)
        if whole.message.endswith(_BEYOND_TOLERANCE) and check.verdict in RIGHT:
            check = replace(check, verdict=Verdict.DISPUTED, message=whole.message)
        return check, survey

    def _against_cut_build(self, own: ModelCase, whole: Check, survey: Survey) -> Check:
        judge = UncutJudge(self._model, own, whole, survey)
        if stray := judge.stray_case():
            seen = Execution(stray.stored, 0.0, Run(whole.outputs or ()), later=())
            check = self._engine.check(stray, self._place, own.inputs, seen)
            if check.failed:
                check = replace(check, history=whole.history)
                return self._reducer.settle(check, own.case.model, _FROM_SEGMENTS)
            return check if check.known or check.verdict in EXPLAINED else whole
        if judge.unjudged and whole.verdict is Verdict.DISPUTED:
            names = abridged(judge.unjudged, _MAX_NAMES)
            self._result.remarks[f"{_ONLY_IN_SEGMENTS}{names}."] = None
        return whole

    def _seen(self, outcome: _Outcome) -> tuple[dict[str, Value], dict[str, Value]]:
        """The backend's tensors, and those among them that the reference cannot tell."""
        (own, check, survey), flow = outcome, outcome.own.flow
        unknown = (p for p in flow.order if is_random(flow.nodes[p]) or p in survey.unreferenced)
        seen = dict(survey.values)
        given = {name: seen[name] for p in unknown for name in flow.writes[p] if name in seen}
        is_whole = check.inputs is own.inputs and len(check.outputs or ()) == len(flow.outputs)
        if is_whole and not survey.by_chance:
            seen |= dict(zip(flow.outputs, check.outputs or (), strict=True))
        return seen, given

    def _against_source(self, outcome: _Outcome) -> _Outcome:
        model, check = self._model, outcome.check
        if not model.source or check.failed:
            return outcome
        self._say(f"comparing with {model.source.name}", outcome.own)
        is_right = check.verdict in RIGHT
        departure = first_departure(
            model, outcome.own.data, *self._seen(outcome), is_right=is_right
        )
        if not departure:
            return outcome
        self._result.complaint = departure.message
        self._result.details.first_departing_tensor = departure.tensor
        said = {"message": departure.message, "symptom": "value"}
        return outcome._replace(check=replace(check, verdict=Verdict.MISMATCH, **said))  # type: ignore[arg-type]

    def _baked_size(self, first: Check) -> list[Check]:
        """The reference may lack something, so ONNX Runtime must refuse the size too."""
        plain = Case(self._model.proto)
        for misfit in (misfit for misfit in self._model.misfits if misfit.complaint):
            if self._engine.second_reference.outputs(plain, misfit.data.inputs) is None:
                self._result.complaint = misfit.complaint
                self._result.details.failing_data_set = misfit.data.name
                said = Verdict.ERROR, misfit.complaint
                return [Check(first.case, self._place, misfit.data.inputs, *said)]
            self._result.remarks[f"The reference cannot run it with {misfit.data.name}."] = None
        return []

    def describe(self) -> None:
        """The errors that it notes are those of the first data set that is not right."""
        model, source, outcomes = self._model, self._model.source, self._outcomes
        details, wrong = self._result.details, (o for o in outcomes if o.check.verdict not in RIGHT)
        own, check, survey = outcome = next(wrong, outcomes[0])
        count_nodes(own.flow, [each.survey for each in outcomes], details)
        details.data_sets = {
            o.own.data.name: o.check.verdict.value for o in outcomes if o.own.data.name
        }
        if check.verdict not in RIGHT:
            details.failing_data_set = own.data.name
        seen, given = self._seen(outcome)
        if seen:
            self._say("measuring the error", own)
            details.layers = layer_errors(model, own, seen, given)
            ends = [layer.snr_db for layer in details.layers if layer.tensor in own.flow.outputs]
            finite = [snr for snr in ends if snr is not None]
            details.output_snr_db = min(finite, default=None) if finite == ends else None
        details.against = source.name if source else ""
        if source and source.flow:
            self._say("measuring what each layer adds", own)
            details.added_errors = added_errors(model.flow, source.flow, own.data.inputs)
        if base := self._engine.base_of(self._place):
            self._scan.say(f"{self._place}: running the base, {base.info(self._place)}")
            compare_with_base(base.engine, model, self._uncut_checks, details)
        if self._scan.advise and not self._result.complaint and check.verdict is not Verdict.MATCH:
            self._say("looking for a way round", own)
            adviser = Adviser(self._engine, model, own, self._scan.reduce_seconds)
            details.next_step = "\n".join(adviser.lines(check, survey))
            details.refused_node = adviser.refused_node


def _is_only_vague(check: Check) -> bool:
    """Its outputs are within bounds that are too wide to tell anything."""
    return check.verdict is Verdict.DISPUTED and check.agrees


def _size_of(check: Check) -> int:
    return sum(tensor.size for value in check.inputs.values() for tensor in tensors_in(value))


def _within_tolerance(whole: Check) -> Check:
    """A mask says that rounding could give any value. One within the user's tolerance is right."""
    expected, tolerance = whole.expectation, whole.case.tolerance
    is_masked = whole.verdict is Verdict.DISPUTED and whole.comparison and whole.comparison.masked
    if not (is_masked and tolerance and expected and not whole.known):
        return whole
    entries = [
        replace(each, mask=np.zeros_like(each.mask)) if isinstance(each, Expected) else each
        for each in expected.expected
    ]
    unmasked = replace(expected, expected=entries)
    comparison = compare(unmasked, whole.outputs, tolerance=tolerance)
    if comparison.verdict == "match":
        is_fallback = whole.evidence and whole.evidence.fallback
        verdict = Verdict.FALLBACK if is_fallback else Verdict.MATCH
        return replace(whole, verdict=verdict, message="", comparison=comparison)
    if not comparison.difference:
        return whole
    missed = comparison.difference.message.partition("\n")[0]
    return replace(whole, message=f"{missed}. But {whole.message}{_BEYOND_TOLERANCE}")


def _only_too_strict(whole: Check, own: ModelCase) -> bool:
    """Whether it fails its own tolerance or stored outputs, and not the reference's bounds."""
    if whole.symptom != "value" or not whole.case.tolerance or whole.varies:
        return False
    return not compare(own.case.reference.expect(own.inputs), whole.outputs).difference
