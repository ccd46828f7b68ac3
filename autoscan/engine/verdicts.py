"""Giving one check a verdict, before known issues have their say."""

from dataclasses import replace

from autoscan.engine.allowances import compared_allowing, may_be_allowed
from autoscan.engine.execution import Execution, execute
from autoscan.engine.fusion import unproven_passes, wrong_operators
from autoscan.oracle import Expectation, Limits, arbitrate, settle
from autoscan.oracle.arbitration import Testimony
from autoscan.places import Place, Table
from autoscan.records.checks import Case, Check, Verdict
from autoscan.values import Feeds
from autoscan.workers.pool import Pool
from autoscan.workers.process import RequestFailed


def judge(
    pool: Pool,
    case: Case,
    place: Place,
    inputs: Feeds,
    witness: Testimony | None,
    table: Table,
    execution: Execution | None = None,
) -> Check:
    """`witness` is None when the backend is the witness, which must not vote on itself."""
    case.reference.limits = limits = Limits.of(table)
    if execution and execution.expectation and execution.expectation.exceeded not in (None, limits):
        execution = None  # it was stored under another table's limits
    execution = execution or execute(pool, case, place, inputs)
    expectation, run = execution.expectation, execution.run
    check = Check(
        case,
        place,
        inputs,
        Verdict.MATCH,
        built=execution.compile_seconds is not None,
        expectation=expectation,
        compile_seconds=execution.compile_seconds or 0.0,
        run_seconds=execution.run_seconds,
    )
    if execution.failure:
        return _without_outputs(check, execution.failure, witness)
    assert expectation
    if run is None:
        return replace(check, verdict=Verdict.DISPUTED, message=expectation.disputed or "")
    outputs = list(run.outputs)
    tolerance, special_values = case.tolerance, table.special_values
    expectation, comparison = settle(
        expectation, outputs, tolerance=tolerance, special_values=special_values
    )
    if table.allow and may_be_allowed(case, comparison):
        expectation, comparison = compared_allowing(table.allow, case, inputs, outputs, table)
        comparison = replace(comparison, allowed=table.allow)
    check = replace(check, expectation=expectation)
    if comparison.verdict != "match":
        comparison = arbitrate(
            expectation,
            outputs,
            comparison,
            witness,
            tolerance=tolerance,
            special_values=special_values,
        )
    check = replace(check, outputs=outputs, comparison=comparison, evidence=run.evidence)
    if comparison.verdict == "mismatch" and (difference := comparison.difference):
        return replace(
            check, verdict=Verdict.MISMATCH, message=difference.message, symptom=difference.symptom
        )
    if complaint := wrong_operators(pool, check):
        return replace(check, verdict=Verdict.MISMATCH, message=complaint, symptom="ops")
    if comparison.verdict != "match":
        return replace(check, verdict=Verdict.DISPUTED, message=comparison.reason)
    if unproven := unproven_passes(pool, check):
        return replace(check, verdict=Verdict.FALLBACK, message=f"passes: {unproven}")
    if fallback := run.evidence.fallback:
        message = "; ".join(f"{axis}: {instead}" for axis, instead in fallback.items())
        return replace(check, verdict=Verdict.FALLBACK, message=message)
    return check


def _without_outputs(check: Check, failure: RequestFailed, witness: Testimony | None) -> Check:
    check = replace(check, verdict=failure.verdict, message=failure.message, detail=failure.detail)
    if not check.failed:
        return check
    expectation: Expectation = check.expectation or check.case.expect(check.inputs)
    check = replace(check, expectation=expectation)
    nobody_ran_it = not expectation.outputs and (witness is None or witness() is None)
    if check.verdict is Verdict.ERROR and nobody_ran_it:
        message = f"the program may be invalid: {expectation.disputed}; {failure.message}"
        return replace(check, verdict=Verdict.DISPUTED, message=message)
    return check
