"""How much a failure matters to the backend's users, and how its maintainers would see it."""

import enum
import re

from autoscan.records import FailureFacts
from autoscan.records.checks import Verdict

# Errors that our own guards raise, by their wording. Without a guard, the first kind would damage
# the process, and the second would give wrong values.
_STRAY_ACCESS = re.compile(
    r"wrote (past the end of|before the start of|outside|to an empty tensor)"
    r"|KernelFault: .* (past the end|before the start) of "
)
_KERNEL_FAULT = re.compile(r"KernelFault: .*(data race|overwrote its input)")


class Severity(enum.StrEnum):
    """From the worst down."""

    WRONG = "wrong"  # a value, shape or type, on finite and non-empty data
    CRASH = "crash"  # or a hang, or an access outside a tensor
    SPECIAL = "special"  # wrong only with NaN, infinity, a signed zero or an empty tensor
    REFUSAL = "refusal"  # an exception, lost coverage, or a pass that did not fire

    @classmethod
    def of_verdict(cls, verdict: str, message: str = "") -> "Severity":
        if verdict in (Verdict.CRASH, Verdict.TIMEOUT) or _STRAY_ACCESS.search(message):
            return cls.CRASH
        return (
            cls.WRONG
            if verdict == Verdict.MISMATCH or _KERNEL_FAULT.search(message)
            else cls.REFUSAL
        )

    @classmethod
    def of_facts(cls, facts: FailureFacts) -> "Severity":
        """An older failure.json does not state it, or takes a stray write for a refusal."""
        if facts.severity in list(cls) and facts.severity != cls.REFUSAL:
            return cls(facts.severity)
        if facts.severity and not _STRAY_ACCESS.search(facts.message):
            return cls.REFUSAL
        return cls.SPECIAL if facts.special_values else cls.of_verdict(facts.verdict, facts.message)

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
