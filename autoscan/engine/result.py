"""What one test found on one place, and the status that follows from it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from autoscan.engine.support import Fact, nested, support_facts
from autoscan.engine.timing import Timing, summarised
from autoscan.places import Place
from autoscan.programs.models import operators_in
from autoscan.records.checks import GAPS, Check, Verdict
from autoscan.records.failure_text import gist
from autoscan.records.folders import Failure
from autoscan.records.privacy import without_home
from autoscan.records.results import BaseKind, BaseOutcome, Details, MedianTimes, Record, Status
from autoscan.records.stored import Count, plain
from autoscan.text import first_line, printable_lines

_NOT_EXECUTED = frozenset({*GAPS, Verdict.COMPILED})
_EXPLAINED = frozenset({Verdict.KNOWN, Verdict.PREEXISTING, Verdict.UNDECIDED})
_DISPUTED_PER_JUDGED = 9  # beyond this, the few matches speak for too little


class _Counts(msgspec.Struct):
    """What a campaign stores of a result between its runs."""

    programs: Count
    matched_programs: Count
    known_programs: Count
    checks: dict[Verdict, Count]
    known: dict[str, Count]
    reasons: dict[Verdict, str]
    ops: list[str]
    covered: list[str]
    wanted: list[str]
    failed: list[str] = []
    known_titles: dict[str, str] = {}
    fired: dict[str, Count] = {}
    compared_checks: Count = 0
    backend: str = ""


@dataclass
class Result:
    test: str
    place: Place
    min_matches: int = 1
    unavailable: str | None = None
    complaint: str = ""  # why it fails, where that is no failure of a check
    required: bool = False  # its table was asked for by name, and must compare something
    base: str = ""  # the base build's name and version
    base_outcomes: dict[tuple[object, ...], BaseOutcome] = field(default_factory=dict)
    passes: Sequence[str] = ()  # all the backend's passes and rules
    fired: Counter[str] = field(default_factory=Counter)  # the programs that each one changed
    ops: dict[str, None] = field(default_factory=dict)
    programs: int = 0
    matched_programs: int = 0
    known_programs: int = 0  # explained by a known issue or by the base build
    disputed_programs: int = 0
    failed_checks: int = 0
    compared_checks: int = 0
    checks: Counter[Verdict] = field(default_factory=Counter)
    known: Counter[str] = field(default_factory=Counter)
    known_titles: dict[str, str] = field(default_factory=dict)
    # The first message of each verdict that is neither a match nor a failure.
    reasons: dict[Verdict, str] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    not_applicable: Counter[str] = field(default_factory=Counter)
    compared: int = 0
    masked: int = 0
    worst_error: float = 0.0
    features_covered: set[str] = field(default_factory=set)
    features_failed: set[str] = field(default_factory=set)
    features_wanted: set[str] = field(default_factory=set)
    support: Counter[Fact] = field(default_factory=Counter)
    timings: list[Timing] = field(default_factory=list)
    details: Details = field(default_factory=Details)
    _disputed_fallbacks: int = 0

    def add_program(self, checks: Sequence[Check]) -> bool:
        """Count one program's checks. True if it matched."""
        self.programs += 1
        self.ops |= dict.fromkeys(operators_in(checks[0].case.model))
        for check in checks:
            self._add(check)
        self.support.update(support_facts(checks, self.details.subject))
        verdicts = {check.verdict for check in checks}
        matched = Verdict.MATCH in verdicts and not any(check.failed for check in checks)
        self.matched_programs += matched
        self.known_programs += not matched and bool(verdicts & _EXPLAINED)
        self.fired.update({name for c in checks if c.evidence for name in c.evidence.fired})
        self.disputed_programs += verdicts == {Verdict.DISPUTED}
        return matched

    def _add(self, check: Check) -> None:
        self.checks[check.verdict] += 1
        self.failed_checks += check.failed
        self.compared_checks += check.verdict is Verdict.MATCH or (
            bool(check.symptom) and check.verdict is not Verdict.DISPUTED
        )
        self.known.update(check.known)
        if outcome := _against_base(check):
            wording = "" if outcome.symptom else re.sub(r"\d+", "", outcome.message)
            key = outcome.kind, outcome.verdict, outcome.ops, outcome.symptom, outcome.known
            self._count_outcome((*key, wording), outcome)
        if check.verdict in (*_NOT_EXECUTED, Verdict.DISPUTED):
            self.reasons.setdefault(check.verdict, check.message.partition("\n")[0][:300])
        if check.verdict is Verdict.DISPUTED and check.evidence and check.evidence.fallback:
            self._disputed_fallbacks += 1
        if check.verdict is Verdict.MATCH and check.comparison and check.comparison.allowed:
            names = ", ".join(check.comparison.allowed)
            self.remarks[
                f"Some results on {check.place.table} match only by its allow: {names}."
            ] = None
        if check.verdict is Verdict.MATCH and check.evidence and check.comparison:
            self.evidence = self.evidence or dict(check.evidence.facts)
            self.not_applicable.update(check.evidence.not_applicable)
            self.compared += check.comparison.compared
            self.masked += check.comparison.masked
            self.worst_error = max(self.worst_error, float(check.comparison.worst_error))

    def _count_outcome(self, key: tuple[object, ...], outcome: BaseOutcome) -> None:
        if first := self.base_outcomes.get(key):
            outcome = msgspec.structs.replace(first, checks=first.checks + outcome.checks)
        self.base_outcomes[key] = outcome

    def add(self, other: "Result") -> None:
        """Count another run of the same test and place too."""
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            if name == "worst_error":
                self.worst_error = max(ours, theirs)
            elif name == "base_outcomes":
                for key, outcome in theirs.items():
                    self._count_outcome(key, outcome)
            elif name == "details":
                self.details = Details.from_json(ours.to_json() | theirs.to_json())
            elif name in ("required", "base", "passes", "complaint"):
                setattr(self, name, ours or theirs)
            elif isinstance(ours, Counter | int | list) and name != "min_matches":
                setattr(self, name, ours + theirs)
            elif isinstance(ours, dict | set):
                setattr(self, name, theirs | ours)

    def counts(self) -> dict[str, Any]:
        counts = _Counts(
            programs=self.programs,
            matched_programs=self.matched_programs,
            known_programs=self.known_programs,
            checks=self.checks,
            known=self.known,
            reasons={verdict: without_home(why) for verdict, why in self.reasons.items()},
            ops=sorted(self.ops),
            covered=sorted(self.features_covered),
            wanted=sorted(self.features_wanted),
            failed=sorted(self.features_failed),
            known_titles=self.known_titles,
            fired=self.fired,
            compared_checks=self.compared_checks,
            backend=self.details.backend,
        )
        return dict(msgspec.to_builtins(counts))

    @classmethod
    def from_counts(cls, test: str, place: Place, entry: Mapping[str, Any]) -> "Result":
        counts = msgspec.convert(entry, _Counts)
        return cls(
            test,
            place,
            programs=counts.programs,
            matched_programs=counts.matched_programs,
            known_programs=counts.known_programs,
            checks=Counter(counts.checks),
            known=Counter(counts.known),
            reasons=counts.reasons,
            ops=dict.fromkeys(counts.ops),
            features_covered=set(counts.covered),
            features_wanted=set(counts.wanted),
            features_failed=set(counts.failed),
            known_titles=counts.known_titles,
            fired=Counter(counts.fired),
            details=Details(backend=counts.backend),
            compared_checks=counts.compared_checks or counts.checks.get(Verdict.MATCH, 0),
        )

    def conclusion(self) -> tuple[Status, str]:
        status, reason = self._conclusion()
        return status, printable_lines(reason)

    def _conclusion(self) -> tuple[Status, str]:
        if self.failures or self.complaint:
            texts = [*(failure.text for failure in self.failures), self.complaint]
            return "failed", "\n\n".join(filter(None, texts))
        if self.unavailable:
            return "failed" if self.failed_checks else "skipped", self.unavailable
        judged = self.matched_programs + self.known_programs
        if self.matched_programs and self.disputed_programs > _DISPUTED_PER_JUDGED * judged:
            return "failed", (
                f"Too little was compared: {self.matched_programs} of {self.programs} programs "
                f"matched, and {self.disputed_programs} were disputed. "
                f"The first: {self.reasons.get(Verdict.DISPUTED)}"
            )
        if self.matched_programs >= max(self.min_matches, 1):
            return "passed", ""
        explained = self.matched_programs + self.known_programs >= self.min_matches
        kinds = [verdict for verdict in sorted(_EXPLAINED) if self.checks[verdict]]
        if kinds and (explained or not self.matched_programs):
            return "xfailed", ": ".join(filter(None, map(", ".join, (kinds, self.known))))
        ran = self.checks.total() - self.checks[Verdict.INVALID] - self._disputed_fallbacks
        why = "; ".join(f"{verdict}: {reason}" for verdict, reason in self.reasons.items())
        if 0 < ran == sum(self.checks[verdict] for verdict in _NOT_EXECUTED):
            return "skipped", why
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.checks.items())
        if self.matched_programs:
            lead = f"Only {self.matched_programs} of {self.min_matches} required programs matched"
        else:
            lead = "Nothing was compared"
        return "failed", f"{lead} ({counts or 'no program was run'}). {why}".strip()

    def record(self) -> Record:
        """Its entry in results.json."""
        status, reason = self.conclusion()
        failed = self.features_failed - self.features_covered
        return Record(
            test=self.test,
            place=self.place.id,
            status=status,
            ops=list(self.ops),
            programs=self.programs,
            checks={str(verdict): count for verdict, count in self.checks.items()},
            failures=[failure.relative_path for failure in self.failures],
            signatures=[s for failure in self.failures if (s := failure.facts.signature)],
            reason=self.complaint if self.failures else reason,
            reasons={str(verdict): text for verdict, text in self.reasons.items()},
            required=self.required,
            matched_programs=self.matched_programs,
            compared_checks=self.compared_checks,
            known=dict(self.known),
            known_titles=dict(self.known_titles),
            base=self.base,
            base_outcomes=list(self.base_outcomes.values()),
            passes=list(self.passes),
            fired=dict(self.fired),
            notes=list(self.notes),
            remarks=list(self.remarks),
            evidence=plain(self.evidence),
            not_applicable=dict(self.not_applicable),
            elements={"compared": self.compared, "masked": self.masked} if self.compared else {},
            worst_error=plain(self.worst_error),
            covered=sorted(self.features_covered),
            not_covered=sorted(self.features_wanted - self.features_covered | failed),
            failed_features=sorted(failed),
            support=nested(self.support),
            timing=MedianTimes(**summarised(self.timings)) if self.timings else None,  # type: ignore[arg-type]
            **msgspec.structs.asdict(self.details),
        )


def _against_base(check: Check) -> BaseOutcome | None:
    base = check.base
    kind: BaseKind
    if check.verdict is Verdict.PREEXISTING:
        kind, failing = "preexisting", check
    elif check.verdict is Verdict.UNDECIDED:
        kind, failing = "undecided", check
    elif check.verdict is Verdict.MATCH and base and base.failed:
        kind, failing = "fixed", base
    else:
        return None
    own = Verdict.MISMATCH if check.symptom else Verdict.ERROR  # where only this build failed
    verdict = base.verdict if base and base.failed else own
    ops, message = tuple(operators_in(check.case.model)), first_line(gist(failing.message), 300)
    return BaseOutcome(kind, str(verdict), ops, 1, failing.symptom or "", message, failing.known)
