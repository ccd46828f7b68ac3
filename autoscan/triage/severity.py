"""The severity of a failure that has been shrunk."""

from autoscan.findings.checks import Check, Verdict
from autoscan.findings.labels import Severity
from autoscan.triage.features import EMPTY, SPECIAL_VALUES
from autoscan.triage.signature import Signature


def severity_of(check: Check, signature: Signature) -> Severity:
    """`check` is a canonical form, so it has no special value that it can do without."""
    if check.verdict is Verdict.ERROR and check.rewritten is not None:
        return Severity.WRONG  # the optimiser raised nothing, and gave a broken model
    if check.verdict is not Verdict.MISMATCH:
        return Severity.of_verdict(check.verdict)
    if check.symptom == "ops":
        return Severity.REFUSAL
    is_special = check.symptom == "special" or any(
        # Resize takes an empty tensor for an operand that is left out.
        feature.value in SPECIAL_VALUES or (feature.value == EMPTY and feature.operator != "Resize")
        for feature in signature.features
    )
    return Severity.SPECIAL if is_special else Severity.WRONG
