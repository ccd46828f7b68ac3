"""What the segments of a model showed, and the verdict that follows from that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from autoscan.backends.protocol import Evidence
from autoscan.oracle import Comparison
from autoscan.oracle.precision import is_real
from autoscan.programs.dataflow import Dataflow, label_of
from autoscan.records.checks import Check, Verdict
from autoscan.records.models import ModelDetails, NodeCount, UncheckedNode, WrongSegment
from autoscan.values import Value, tensors_in

RIGHT = (Verdict.MATCH, Verdict.FALLBACK)
# Wrong, for a reason that is not new. The gravest comes first.
EXPLAINED = (Verdict.KNOWN, Verdict.UNDECIDED, Verdict.PREEXISTING)


@dataclass(frozen=True)
class Omission:
    """Why a node was not compared."""

    kind: str  # a key of ADVICE
    reason: str


ADVICE = {
    "unsupported": "Replace the node, or use a backend that has it.",
    "known": "The known issue, or the base build, has the same failure.",
    "failed": "See the failure.",
    "no reference": (
        "Write one with @custom_operator, and name its module under custom_operators in "
        "places.toml. Or give the expected outputs, as output_N.pb in a test-data folder."
    ),
    "open": "Give other inputs, with --inputs or --range.",
    "not reached": "It is checked once the nodes around it are.",
    "unused": "Remove it from the model.",
}


@dataclass
class Survey:
    """What the segments showed, for one set of inputs on one place."""

    compared: set[int] = field(default_factory=set)
    omitted: dict[int, Omission] = field(default_factory=dict)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)  # the backend's
    explained: list[Check] = field(default_factory=list)  # failing parts, with such a verdict
    wrong: dict[int, str] = field(default_factory=dict)  # by the last node of each such segment
    failure: Check | None = None  # the first
    evidence: Evidence | None = None
    unreferenced: set[int] = field(default_factory=set)  # nodes that the reference cannot compute
    # What chance, or the rounding before a jump such as an ArgMax, may change by any amount.
    by_chance: set[str] = field(default_factory=set)
    steered: set[str] = field(default_factory=set)
    jumps: list[int] = field(default_factory=list)
    # The operands of the jumps, and those that the nodes behind them get from elsewhere.
    steering: dict[str, Value] = field(default_factory=dict)

    @property
    def omitted_live(self) -> bool:
        return any(omission.kind != "unused" for omission in self.omitted.values())


def concluded(whole: Check, survey: Survey, flow: Dataflow) -> Check:
    """The check of the uncut model, with what its segments add to that."""
    if whole.failed or not (survey.comparisons or survey.omitted):
        return whole
    known = tuple(dict.fromkeys(name for c in (whole, *survey.explained) for name in c.known))
    explained = [check for check in (whole, *survey.explained) if check.verdict in EXPLAINED]
    lacking = [o.reason for o in survey.omitted.values() if o.kind == "unsupported"]
    evidence = whole.evidence or survey.evidence
    verdict, message = Verdict.MATCH, ""
    if lacking or whole.verdict is Verdict.UNSUPPORTED:
        verdict, message = Verdict.UNSUPPORTED, next(iter(lacking), whole.message)
    elif explained:
        gravest = min(explained, key=lambda check: EXPLAINED.index(check.verdict))
        verdict, whole = gravest.verdict, replace(whole, base=gravest.base)
        message = "" if verdict is Verdict.KNOWN else gravest.message
    elif known:
        verdict = Verdict.KNOWN
    elif whole.verdict in RIGHT:
        verdict, message = whole.verdict, whole.message
    elif doubt := _doubt(whole, survey, flow):
        verdict, message = Verdict.DISPUTED, doubt
    elif evidence and evidence.fallback:
        verdict = Verdict.FALLBACK
        message = "; ".join(f"{axis}: {what}" for axis, what in evidence.fallback.items())
    comparison = in_total(whole.comparison, survey, flow)
    return replace(
        whole,
        verdict=verdict,
        message=message,
        known=known,
        evidence=evidence,
        comparison=comparison,
    )


def _doubt(whole: Check, survey: Survey, flow: Dataflow) -> str:
    """Why the segments do not speak for the model. An operator without a reference is no
    reason, as long as it gives numbers."""
    if whole.outputs is None and not flow.is_too_large:
        return whole.message
    for name in flow.outputs:
        omission = survey.omitted.get(flow.producers.get(name, -1))
        if omission and omission.kind != "no reference":
            return omission.reason
        floats = [t for t in tensors_in(survey.values.get(name)) if t.size and is_real(t.dtype)]
        if omission and floats and not any(np.isfinite(tensor).any() for tensor in floats):
            return f"{name} holds only NaN or infinity, and {omission.reason}"
    if all(flow.fixed.issuperset(flow.writes[position]) for position in survey.compared):
        return whole.message
    return ""


def in_total(uncut: Comparison | None, survey: Survey, flow: Dataflow) -> Comparison | None:
    """The elements of all segments. The worst error is that of the outputs."""
    if not (segments := survey.comparisons.values()):
        return uncut
    judged = [each for each in segments if each.verdict != "disputed"]
    outputs = [survey.comparisons[name] for name in flow.outputs if name in survey.comparisons]
    if uncut and uncut.verdict == "match":
        outputs = [uncut]
    return Comparison(
        "match",
        compared=sum(each.compared for each in segments),
        masked=sum(each.masked for each in segments),
        worst_error=max((each.worst_error for each in outputs), default=0.0),
        worst_share=max((each.worst_share for each in (*outputs, *judged)), default=0.0),
        allowed=uncut.allowed if uncut else (),
    )


def count_nodes(flow: Dataflow, surveys: Sequence[Survey], details: ModelDetails) -> None:
    """Notes the nodes that were compared, and why the others were not."""
    compared = set[int]().union(*(survey.compared for survey in surveys))
    omitted = {p: o for survey in surveys for p, o in survey.omitted.items() if p not in compared}
    wrong = {p: message for survey in surveys for p, message in survey.wrong.items()}

    def node(position: int) -> tuple[str, str, int]:
        return label_of(flow.nodes[position]), flow.nodes[position].op_type, position

    details.nodes = NodeCount(len(compared), len(flow.nodes))
    details.segments = len(surveys[0].comparisons)
    details.unchecked_nodes = [
        UncheckedNode(*node(p), o.kind, o.reason, ADVICE[o.kind])
        for p, o in sorted(omitted.items())
    ]
    details.wrong_segments = [WrongSegment(*node(p), wrong[p]) for p in sorted(wrong)]
