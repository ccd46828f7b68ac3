"""The severity of a failure that has been shrunk."""

from collections.abc import Iterable

from autoscan.generate.features import Feature
from autoscan.programs.views import GraphView
from autoscan.records.checks import Check, Verdict
from autoscan.records.labels import Severity
from autoscan.triage.features import EMPTY, SPECIAL_VALUES, unusual_features
from autoscan.triage.signature import Signature


def severity_of(check: Check, signature: Signature) -> Severity:
    """`check` is a canonical form, so it has no special value that it can do without."""
    return _severity(check, signature.features)


def severity_as_it_stands(check: Check) -> Severity:
    """Of a program that was written to be minimal, such as a known issue's reproducer."""
    if check.verdict is not Verdict.MISMATCH:
        return _severity(check, ())
    view = GraphView(check.case.model, check.case.reference.trace(check.inputs))
    return _severity(check, unusual_features(view))


def _severity(check: Check, features: Iterable[Feature]) -> Severity:
    if check.verdict is Verdict.ERROR and check.rewritten is not None:
        return Severity.WRONG  # the optimiser raised nothing, and gave a broken model
    if check.verdict is not Verdict.MISMATCH:
        return Severity.of_verdict(check.verdict, check.message)
    if check.symptom == "ops":
        return Severity.REFUSAL
    is_special = check.symptom == "special" or any(
        # Resize takes an empty tensor for an operand that is left out.
        feature.value in SPECIAL_VALUES or (feature.value == EMPTY and feature.operator != "Resize")
        for feature in features
    )
    return Severity.SPECIAL if is_special else Severity.WRONG
