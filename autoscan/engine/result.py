"""What one test found on one place, and the status that follows from it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from autoscan.engine.support import Fact, nested, support_facts
from autoscan.engine.timing import Timing, summarised
from autoscan.findings.checks import GAPS, Check, Verdict
from autoscan.findings.folders import Failure
from autoscan.places import Place
from autoscan.programs.models import operators_in
from autoscan.records.results import BaseOutcome
from autoscan.text import first_line

Status = Literal["passed", "failed", "xfailed", "skipped"]
_NOT_EXECUTED = frozenset({*GAPS, Verdict.COMPILED})
_EXPLAINED = frozenset({Verdict.KNOWN, Verdict.PREEXISTING, Verdict.UNDECIDED})
_DISPUTED_PER_JUDGED = 9  # beyond this, the few matches speak for too little
_COUNTS = ("programs", "matched_programs", "known_programs")


@dataclass
class Result:
    test: str
    place: Place
    min_matches: int = 1
    unavailable: str | None = None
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
    # Further keys for results.json.
    extra: dict[str, Any] = field(default_factory=dict)
    _disputed_fallbacks: int = 0

    def add_program(self, checks: Sequence[Check]) -> bool:
        """Count one program's checks. True if it matched."""
        self.programs += 1
        self.ops |= dict.fromkeys(operators_in(checks[0].case.model))
        for check in checks:
            self._add(check)
        self.support.update(support_facts(checks, self.extra.get("subject")))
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
        self.compared_checks += check.verdict is Verdict.MATCH or bool(check.symptom)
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
            elif name in ("required", "base", "passes"):
                setattr(self, name, ours or theirs)
            elif isinstance(ours, Counter | int | list) and name != "min_matches":
                setattr(self, name, ours + theirs)
            elif isinstance(ours, dict | set):
                setattr(self, name, theirs | ours)

    def counts(self) -> dict[str, Any]:
        """What a campaign stores between its runs."""
        sets = {"ops": self.ops, "covered": self.features_covered, "wanted": self.features_wanted}
        names = (*_COUNTS, "checks", "known", "known_titles", "reasons")
        plain = {name: getattr(self, name) for name in names}
        return plain | {name: sorted(each) for name, each in sets.items()}

    @classmethod
    def from_counts(cls, test: str, place: Place, counts: Mapping[str, Any]) -> "Result":
        result = cls(test, place, ops=dict.fromkeys(counts["ops"]), known=Counter(counts["known"]))
        vars(result).update({name: int(counts[name]) for name in _COUNTS})
        result.checks.update({Verdict(name): int(n) for name, n in counts["checks"].items()})
        result.reasons = {Verdict(name): why for name, why in counts["reasons"].items()}
        result.known_titles = dict(counts.get("known_titles", {}))
        result.features_covered = set(counts["covered"])
        result.features_wanted = set(counts["wanted"])
        return result

    def conclusion(self) -> tuple[Status, str]:
        if self.failures:
            return "failed", "\n\n".join(failure.text for failure in self.failures)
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

    def record(self) -> dict[str, Any]:
        """Its entry in results.json."""
        status, reason = self.conclusion()
        optional = {
            "reason": "" if self.failures else reason,
            "signatures": [failure.facts["signature"] for failure in self.failures],
            "matched_programs": self.matched_programs,
            "known": dict(self.known),
            "known_titles": self.known_titles,
            "reasons": {str(verdict): text for verdict, text in self.reasons.items()},
            "notes": list(self.notes),
            "remarks": list(self.remarks),
            "evidence": self.evidence,
            "not_applicable": dict(self.not_applicable),
            "elements": {"compared": self.compared, "masked": self.masked} if self.compared else {},
            "worst_error": self.worst_error,
            "covered": sorted(self.features_covered),
            "not_covered": sorted(self.features_wanted - self.features_covered),
            "failed_features": sorted(self.features_failed),
            "required": self.required,
            "compared_checks": self.compared_checks,
            "base": self.base,
            "base_outcomes": msgspec.to_builtins(list(self.base_outcomes.values())),
            "passes": list(self.passes),
            "fired": dict(self.fired),
            "support": nested(self.support),
            "timing": summarised(self.timings) if self.timings else {},
            **self.extra,
        }
        return {
            "test": self.test,
            "place": self.place.id,
            "status": status,
            "ops": list(self.ops),
            "programs": self.programs,
            "checks": {str(verdict): count for verdict, count in self.checks.items()},
            "failures": [failure.relative_path for failure in self.failures],
            **{key: value for key, value in optional.items() if value},
        }


def _against_base(check: Check) -> BaseOutcome | None:
    base = check.base
    kind: Literal["preexisting", "undecided", "fixed"]
    if check.verdict is Verdict.PREEXISTING:
        kind, failing = "preexisting", check
    elif check.verdict is Verdict.UNDECIDED:
        kind, failing = "undecided", check
    elif check.verdict is Verdict.MATCH and base and base.failed:
        kind, failing = "fixed", base
    else:
        return None
    verdict = base.verdict if base and base.failed else Verdict.MISMATCH
    ops, message = tuple(operators_in(check.case.model)), first_line(failing.message, 300)
    return BaseOutcome(kind, str(verdict), ops, failing.symptom or "", message, failing.known)
