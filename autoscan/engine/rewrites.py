"""Judging an optimiser's model. The reference runs it, so no runtime's bug is blamed on it."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import onnx

from autoscan.engine.execution import Execution
from autoscan.engine.second_reference import SecondReference
from autoscan.errors import InternalError
from autoscan.oracle.graph import all_nodes
from autoscan.programs.validity import (
    interface_changes,
    lost_inputs,
    narrowed_inputs,
    why_invalid,
    wrong_declaration,
)
from autoscan.records.checks import Case, Check, Verdict
from autoscan.values import Feeds, Value


class RewriteJudge:
    """For an execution whose run gave a model. `judge` is how one with outputs is judged."""

    def __init__(
        self,
        case: Case,
        inputs: Feeds,
        execution: Execution,
        judge: Callable[[Execution], Check],
        second_reference: SecondReference,
    ) -> None:
        run, expectation = execution.run, execution.expectation
        assert run and run.evidence.rewritten is not None and expectation
        self._case, self._inputs, self._execution, self._run = case, inputs, execution, run
        self._judge, self._runtime, self._expectation = judge, second_reference, expectation
        self._rewritten, self._flaw = _read(case, run.evidence.rewritten)
        names = (info.name for info in self._rewritten.model.graph.input)
        self._fed = {name: inputs[name] for name in names if name in inputs}

    def check(self) -> Check:
        expectation = self._expectation
        # Such a program is at odds with itself, and folding its constants only brings that out.
        doubt = expectation.objection or wrong_declaration(self._case.model, expectation.outputs)
        if self._flaw and (doubt or not expectation.expected):
            reason = f"the program may be invalid: {doubt or expectation.disputed}"
            return self._without_outputs(Verdict.DISPUTED, f"{reason}; {self._flaw}")
        if self._flaw:
            return replace(self._without_outputs(Verdict.ERROR, self._flaw), built=False)
        if expectation.disputed:
            return self._without_outputs(Verdict.DISPUTED, expectation.disputed)
        if message := self._lost_size():
            return self._without_outputs(Verdict.ERROR, message)
        if (check := self._by_the_reference()).failed:
            return check
        # These come last, so that they hide no wrong result.
        model = self._rewritten.model
        if not doubt and (wrong := wrong_declaration(model, check.outputs or ())):
            message = f"The rewritten model misstates the shape of an output: {wrong}."
            return self._without_outputs(Verdict.ERROR, message)
        if lost := lost_inputs(self._case.model, model):
            message = f"The rewritten model loses an input: {lost}."
            return self._without_outputs(Verdict.ERROR, message)
        return check

    def _lost_size(self) -> str | None:
        """To fix a size is no fault where the original takes no other, as a MatMul's depth."""
        original = self._case.model
        for message, inputs in narrowed_inputs(original, self._rewritten.model, self._inputs):
            with contextlib.suppress(InternalError):  # the reference's, on sizes that do not fit
                result = self._case.reference.expect(inputs, bounded=False)
                if result.expected and not wrong_declaration(original, result.outputs):
                    return message
        return None

    def _by_the_reference(self) -> Check:
        reference = self._rewritten.reference
        reference.limits = self._case.reference.limits
        result = reference.expect(self._fed, bounded=False)
        if result.exceeded:
            return self._without_outputs(Verdict.DISPUTED, f"once rewritten, {result.disputed}")
        if result.undefined:
            return self._cannot_run(result.disputed)
        if not result.expected:
            return self._by_the_runtime(result.disputed)
        if not _is_wrong(check := self._with_outputs(result.outputs)):
            return check
        control = self._case.reference.expect(self._inputs, bounded=False).outputs
        if _is_wrong(self._with_outputs(control)):
            return _disputed(check, "the original fails too when the reference runs it")
        # Where we have no correction, onnx.reference may be wrong about the new model.
        outputs = None if result.from_spec else self._runtime.outputs(self._rewritten, self._fed)
        if outputs is not None and not _is_wrong(self._with_outputs(outputs)):
            return _disputed(check, "ONNX Runtime gets the right result from the rewritten model")
        return check

    def _by_the_runtime(self, why: str | None) -> Check:
        """The model may have ONNX Runtime's own operators. That must be right on the original."""
        outputs = self._runtime.outputs(self._rewritten, self._fed)
        check = None if outputs is None else self._with_outputs(outputs)
        if check and not _is_wrong(check):
            return check
        control = self._runtime.outputs(self._case, self._inputs)
        is_trusted = control is not None and not _is_wrong(self._with_outputs(control))
        if check:
            reason = "ONNX Runtime had to run it, and is not right on the original either"
            return check if is_trusted else _disputed(check, reason)
        domains = {node.domain for node in all_nodes(self._rewritten.model.graph)}
        if is_trusted and domains <= {"", "ai.onnx"}:
            return self._cannot_run(why)
        message = f"nothing here can run the rewritten model: {why}"
        return self._without_outputs(Verdict.DISPUTED, message)

    def _cannot_run(self, why: str | None) -> Check:
        return self._without_outputs(Verdict.ERROR, f"The rewritten model cannot run: {why}")

    def _with_outputs(self, outputs: list[Value]) -> Check:
        return self._judge(replace(self._execution, run=replace(self._run, outputs=outputs)))

    def _without_outputs(self, verdict: Verdict, message: str) -> Check:
        check = self._judge(replace(self._execution, run=None))
        return replace(check, verdict=verdict, message=message, evidence=self._run.evidence)


@lru_cache(maxsize=1)  # a program's data sets come in a row
def _read(case: Case, serialised: bytes) -> tuple[Case, str | None]:
    """The rewritten model, and what is wrong with it whatever the data."""
    model = onnx.ModelProto.FromString(serialised)
    flaw = next(interface_changes(case.model, model), None)
    if not flaw and (reason := why_invalid(model)) and not why_invalid(case.model):
        flaw = f"The rewritten model is invalid: {reason}"
    return Case(model), flaw


def _is_wrong(check: Check) -> bool:
    return check.symptom not in (None, "ops")


def _disputed(check: Check, reason: str) -> Check:
    message = f"{reason}: {check.message}"
    return replace(check, verdict=Verdict.DISPUTED, symptom=None, comparison=None, message=message)
