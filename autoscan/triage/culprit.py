"""What in the backend is to blame: a pass, the frame that raised, or a generated kernel."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from autoscan.engine.core import Engine
from autoscan.programs.models import operators_in
from autoscan.records.checks import Check, Verdict
from autoscan.triage.scrub import backend_frames
from autoscan.workers.process import RequestFailed

_RIGHT = (Verdict.MATCH, Verdict.FALLBACK, Verdict.KNOWN)
# A message from C++ may name its own source, and then the function with all its types.
_SOURCE_IN_MESSAGE = re.compile(r"(?:\w+/){0,3}\w+\.(?:cc|cpp|h):\d+")
_NODE_IN_MESSAGE = re.compile(r"while running (\w+) node")
_MAX_NAMED, _LEAD_CHARACTERS = 4, 300


@dataclass(frozen=True)
class Culprit:
    kind: Literal["pass", "frame", "kernel", "importer"]
    name: str
    sentence: str
    source: str = ""  # of generated kernels


def pass_to_blame(
    engine: Engine, check: Check, candidates: Sequence[Any], deadline: float
) -> Culprit | None:
    """One whose removal cures it; else the fewest that must all go."""
    options = check.case.options

    def cured_without(names: Sequence[Any]) -> Check | None:
        if time.monotonic() > deadline:
            return None
        left_out = (*options.without_passes, *names)
        case = check.case.rebuilt(replace(options, without_passes=left_out, report_fired=True))
        tried = engine.judge(case, check.place, check.inputs)
        # An error is cured once there is a result, though wide bounds may leave that unjudged.
        runs = check.outputs is None and tried.outputs is not None and not tried.failed
        return tried if runs or tried.verdict in _RIGHT else None

    cures = [
        (name, cured.evidence.fired if cured.evidence else ())
        for name in candidates
        if (cured := cured_without([name]))
    ]
    blamed = [_last_to_act(cures)] if cures else []
    if not blamed and cured_without(candidates):
        blamed = list(candidates)
        for name in candidates:
            if cured_without(rest := [other for other in blamed if other is not name]):
                blamed = rest
    names = " and ".join(map(str, blamed))
    if len(blamed) == 1:
        return Culprit(
            "pass", names, f"The pass to blame is {names}: without it, the result is right."
        )
    sentence = f"The passes to blame are {names}: without them, the result is right."
    return Culprit("pass", names, sentence) if 0 < len(blamed) <= _MAX_NAMED else None


def _last_to_act(cures: Sequence[tuple[Any, Sequence[str]]]) -> Any:
    """Of passes whose removal cures a failure, each with what fires without it.

    A pass that only prepares the ground still fires without the one that does the damage, and
    not the other way round. Where both fire anyway, the later one of the pipeline is taken.
    """
    names = [name for name, _ in cures]
    still_firing = [sum(name in fired for name in names) for _, fired in cures]
    best = [name for name, n in zip(names, still_firing, strict=True) if n == max(still_firing)]
    return best[-1 if max(still_firing) else 0]


def failing_frame(check: Check) -> Culprit | None:
    """The backend's innermost, and the Python in another file that led there."""
    frames = backend_frames(check.detail)
    if named := _SOURCE_IN_MESSAGE.search(check.message[:_LEAD_CHARACTERS]):
        return Culprit("frame", named[0], f"It is raised at {named[0]}.")
    if named := _NODE_IN_MESSAGE.search(check.message):
        return Culprit("kernel", named[1], f"It is raised by the backend's {named[1]}.")
    if not frames:
        return None
    verb = "is raised" if check.verdict in (Verdict.ERROR, Verdict.UNSUPPORTED) else "stops"
    callers = [
        each for each in frames if each.file.endswith(".py") and each.file != frames[-1].file
    ]
    through = "".join(f", called from {caller}" for caller in callers[-1:])
    return Culprit("frame", str(frames[-1]), f"It {verb} at {frames[-1]}{through}.")


def failing_kernels(engine: Engine, check: Check, is_bare: bool) -> Culprit | None:
    """For a wrong result that no pass explains."""
    model, place = check.case.model, check.place
    try:
        arguments = model.SerializeToString(), place, None if is_bare else check.case.options
        kernels = engine.pool.request(place, "generated_kernels", *arguments)
    except RequestFailed:
        return None
    if kernels is None:
        ops = " or ".join(operators_in(model))
        is_few = len(model.graph.node) <= _MAX_NAMED
        return Culprit("kernel", ops, f"The culprit is the backend's {ops}.") if is_few else None
    if not kernels:
        return Culprit("importer", "importer", "The result is wrong before any kernel is made.")
    names = ", ".join(list(kernels)[:_MAX_NAMED]) + ", …" * (len(kernels) > _MAX_NAMED)
    lead = "The generated kernel is" if len(kernels) == 1 else "The generated kernels are"
    return Culprit(
        "kernel", names, f"{lead} {names}: see kernels.txt.", "\n\n".join(kernels.values())
    )
