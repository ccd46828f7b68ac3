"""How much a failure matters to the backend's users."""

import enum
from collections.abc import Mapping
from typing import Any

from autoscan.findings.checks import Check, Verdict
from autoscan.triage.features import EMPTY, SPECIAL_VALUES
from autoscan.triage.signature import Signature


class Severity(enum.StrEnum):
    """From the worst down."""

    WRONG = "wrong"  # a value, shape or type, on finite and non-empty data
    CRASH = "crash"  # or a hang
    SPECIAL = "special"  # wrong only with NaN, infinity, a signed zero or an empty tensor
    REFUSAL = "refusal"  # an exception, lost coverage, or a pass that did not fire

    @classmethod
    def of_verdict(cls, verdict: str) -> "Severity":
        if verdict in (Verdict.CRASH, Verdict.TIMEOUT):
            return cls.CRASH
        return cls.WRONG if verdict == Verdict.MISMATCH else cls.REFUSAL

    @classmethod
    def of_facts(cls, facts: Mapping[str, Any]) -> "Severity":
        """From a failure.json. An older one does not state it."""
        if facts.get("severity") in list(cls):
            return cls(facts["severity"])
        is_special = facts.get("special_values")
        return cls.SPECIAL if is_special else cls.of_verdict(str(facts.get("verdict")))

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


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
