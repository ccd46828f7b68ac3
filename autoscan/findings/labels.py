"""How much a failure matters to the backend's users, and how its maintainers would see it."""

import enum
from collections.abc import Mapping
from typing import Any

from autoscan.findings.checks import Verdict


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


class Standing(enum.StrEnum):
    """From the strongest claim down."""

    SPEC = "spec"  # against the operator's specification, or the backend's own docs of it
    UNSETTLED = "unsettled"  # the specification does not settle it
    DELIBERATE = "deliberate"  # the backend's source or maintainers show that it is meant
    SCHEDULE = "schedule"  # only under autoscan's own schedule or pipeline

    @property
    def rank(self) -> int:
        return list(Standing).index(self)

    @property
    def phrase(self) -> str:
        return {
            Standing.SPEC: "against the spec",
            Standing.UNSETTLED: "not settled by the spec",
            Standing.DELIBERATE: "deliberate",
            Standing.SCHEDULE: "only under autoscan's schedule",
        }[self]
