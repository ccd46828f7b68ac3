"""A test's own known issues."""

import enum

from autoscan.records.checks import Check, Verdict


class IgnoreReasons(enum.Enum):
    """The kind of failure that `add_ignore_check_case` excuses."""

    ACCURACY_ERROR = "accuracy"
    OP_FUSION_ERROR = "fusion"
    BACKEND_NOT_SUPPORT = "backend"
    PADDLELITE_NOT_SUPPORT = "backend"
    REFERENCE_NOT_SUPPORT = "reference"
    PADDLE_NOT_SUPPORT = "reference"
    CRASH = "crash"
    TIMEOUT = "timeout"


REASON_BY_VERDICT = {
    Verdict.MISMATCH: IgnoreReasons.ACCURACY_ERROR,
    Verdict.ERROR: IgnoreReasons.BACKEND_NOT_SUPPORT,
    Verdict.DISPUTED: IgnoreReasons.REFERENCE_NOT_SUPPORT,
    Verdict.CRASH: IgnoreReasons.CRASH,
    Verdict.TIMEOUT: IgnoreReasons.TIMEOUT,
}


def reason_that_excuses(check: Check) -> IgnoreReasons | None:
    if check.lost_coverage:
        return IgnoreReasons.BACKEND_NOT_SUPPORT
    if check.symptom == "ops":
        return IgnoreReasons.OP_FUSION_ERROR
    return REASON_BY_VERDICT.get(check.verdict)
