"""Which graph pass is to blame for a failure."""

from dataclasses import replace

from autoscan.engine.core import Engine
from autoscan.findings.checks import FAILURES, Check, Verdict
from autoscan.workers.process import RequestFailed

_RIGHT = (Verdict.MATCH, Verdict.FALLBACK, Verdict.KNOWN)


def blame(engine: Engine, check: Check) -> str:
    """One line that names the first pass whose removal cures it. The test's own come first."""
    if check.verdict not in FAILURES - {Verdict.TIMEOUT} or check.symptom == "ops":
        return ""
    options = check.case.options
    try:
        candidates = engine.pool.request(check.place, "optional_passes", options)
    except RequestFailed:
        return ""
    for candidate in candidates:
        without = replace(options, without_passes=(*options.without_passes, candidate))
        if engine.check(check.case.rebuilt(without), check.place, check.inputs).verdict in _RIGHT:
            return f"The pass to blame is {candidate}: without it, the result is right."
    return "Leaving out any one pass does not cure it." if candidates else ""
