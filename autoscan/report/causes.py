"""A run's failures, and its outcomes against the base build, grouped by cause."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from autoscan.errors import UsageError
from autoscan.records import FailureFacts, Record, load_facts
from autoscan.records.checks import FAILURES, Verdict
from autoscan.records.failure_text import gist
from autoscan.records.labels import Severity
from autoscan.records.results import BaseKind, BaseOutcome
from autoscan.records.stored import StoredSignature
from autoscan.report import grid
from autoscan.text import abridged, counted, first_line
from autoscan.triage.dedup import Seen
from autoscan.triage.issue import what_happens
from autoscan.triage.signature import Signature, wording_of


class OnBase(enum.IntEnum):
    """What the base made of a new failure's program. Regressions come first."""

    NO_BASE, PASSED, OTHER_FAILURE, NOT_RUN = range(4)

    @classmethod
    def of(cls, facts: FailureFacts) -> "OnBase":
        if not facts.base:
            return cls.NO_BASE
        if facts.base.verdict in (Verdict.MATCH, Verdict.FALLBACK, Verdict.DISPUTED):
            return cls.PASSED
        return cls.OTHER_FAILURE if facts.base.verdict in FAILURES else cls.NOT_RUN


@dataclass
class Group:
    """The failures of one cause. The first one stands for them."""

    facts: FailureFacts
    paths: list[str] = field(default_factory=list)
    tables: dict[str, None] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)  # what tells it from others of its title

    @property
    def title(self) -> str:
        title = first_line(self.facts.title or f"{self.facts.verdict}: {self.facts.message}", 140)
        return f"{title} ({abridged(self.needs, 3)})" if self.needs else title

    def includes(self, other: FailureFacts) -> bool:
        """Beyond signatures: one fault shows in many settings, while loading and while running."""
        own = self.facts
        if (own.verdict, own.item) != (other.verdict, other.item):
            return False
        shared = len({*own.ops} & {*other.ops})
        is_one_pass = own.culprit and own.culprit.kind == "pass" and own.culprit == other.culprit
        if own.verdict == Verdict.UNSUPPORTED:
            return gist(own.message) == gist(other.message)
        if own.verdict != Verdict.ERROR:  # a general pass has many faults
            return bool(is_one_pass) and 2 * shared > len(own.ops)
        ours, theirs = (wording_of(gist(each.message)) for each in (own, other))
        return ours == theirs and bool(is_one_pass or shared == len(own.ops))

    def row(self, out: Path) -> list[str]:
        more = f" and {len(self.paths) - 1} more" if self.paths[1:] else ""
        folder = f"{out / self.paths[0]}{more}"
        return [Severity.of_facts(self.facts), ", ".join(self.tables), folder, self.title]


def by_cause(records: Iterable[Record], failures: Mapping[str, FailureFacts]) -> list[Group]:
    """Regressions first, then the worst. `failures` has the facts of the records' paths."""
    tables: dict[str, dict[str, None]] = {}
    for record in records:
        for path in filter(failures.__contains__, record.failures):
            tables.setdefault(path, {})[record.table] = None
    signatures = {path: signature_of(failures[path].signature) for path in tables}

    def order(path: str) -> tuple[int, bool, int, str]:
        """The failure that needs least explains the others."""
        facts, signature = failures[path], signatures[path]
        needed = len(signature.features) if signature else 0
        return Severity.of_facts(facts).rank, not facts.shrunk, needed, path

    seen_in, groups = defaultdict[str, Seen](Seen), dict[object, Group]()
    for path in sorted(tables, key=order):
        facts, signature = failures[path], signatures[path]
        # Where a test's own code fails, such as its kernel, the cause lies in that test.
        seen = seen_in[owner := facts.test if facts.item else ""]
        key = owner, (signature and seen.explanation(signature)) or signature or path
        if key not in groups:
            earlier = (group for group in groups.values() if group.includes(facts))
            groups[key] = next(earlier, Group(facts))
            seen.signatures += [signature] if signature else []
        groups[key].paths.append(path)
        groups[key].tables |= tables[path]
    distinct = list({id(group): group for group in groups.values()}.values())
    for group in distinct:  # one program that the base passes makes it a regression
        group.paths.sort(key=lambda path: OnBase.of(failures[path]))
        group.facts = failures[group.paths[0]]
    _tell_apart(distinct)
    return sorted(
        distinct, key=lambda g: (OnBase.of(g.facts), Severity.of_facts(g.facts).rank, g.title)
    )


def _tell_apart(groups: Sequence[Group]) -> None:
    namesakes = defaultdict(list)
    for group in groups:
        if signature := signature_of(group.facts.signature):
            namesakes[group.title].append((group, signature.features))
    for alike in namesakes.values():
        counts = Counter(feature for _, features in alike for feature in features)
        for group, features in alike:
            own = [feature for feature in features if counts[feature] < len(alike)]
            own.sort(key=lambda feature: (counts[feature], feature.is_plain, str(feature)))
            rarest = {f.aspect or str(f): f for f in reversed(own)}.values()  # one for each aspect
            words = (str(f).rpartition(": ")[2] or f.operator for f in own if f in rarest)
            group.needs = list(dict.fromkeys(words))


def facts_in(out: Path, records: Sequence[Record]) -> dict[str, FailureFacts]:
    found: dict[str, FailureFacts] = {}
    for path in {path for record in records for path in record.failures}:
        try:
            found[path] = load_facts(out / path)
        except UsageError as error:
            found[path] = FailureFacts(place="", title=str(error))
    return found


def signature_of(stored: StoredSignature | None) -> Signature | None:
    """Older folders have none."""
    try:
        return Signature.from_json(stored or {})
    except (KeyError, TypeError, ValueError, AttributeError):
        return None


@dataclass
class BaseCause:
    """Outcomes against the base that look like one bug. The smallest program stands for them."""

    first: BaseOutcome
    records: list[Record] = field(default_factory=list)
    ops: dict[str, None] = field(default_factory=dict)
    checks: int = 0

    @property
    def severity(self) -> Severity:
        is_special = self.first.symptom == "special"
        return (
            Severity.SPECIAL
            if is_special
            else Severity.of_verdict(self.first.verdict, self.first.message)
        )

    @property
    def title(self) -> str:
        first = self.first
        if first.known:
            titles = self.records[0].known_titles
            return "; ".join(f"{id}: {titles[id]}" if id in titles else id for id in first.known)
        what = what_happens(first.verdict, first.symptom, first.message)
        return f"{'Each of ' * (len(self.ops) > 1)}{abridged(list(self.ops), 4)} {what}"

    def row(self) -> list[str]:
        tables = ", ".join(grid.in_order(record.table for record in self.records))
        return [self.severity, tables, counted(self.checks, "check"), first_line(self.title, 140)]


def base_causes(records: Iterable[Record]) -> dict[BaseKind, list[BaseCause]]:
    """They are not shrunk, so a known issue's name, a message or the operators must tell."""
    outcomes = [(outcome, record) for record in records for outcome in record.base_outcomes]
    alike: dict[tuple[object, ...], list[BaseCause]] = {}
    for outcome, record in sorted(outcomes, key=lambda pair: (len(pair[0].ops), pair[0].ops)):
        is_silent = outcome.symptom or outcome.verdict in ("crash", "timeout")
        manner = outcome.symptom if is_silent else wording_of(outcome.message, outcome.ops)
        key = outcome.kind, record.backend, outcome.known or (outcome.verdict, manner)
        # All wrong values look alike: a program joins a smaller one whose operators it has.
        by_ops = is_silent and not outcome.known
        own = alike.setdefault(key, [])
        cause = next((c for c in own if not by_ops or {*c.first.ops} <= {*outcome.ops}), None)
        if cause is None:
            own.append(cause := BaseCause(outcome))
        if not any({*name.split(" + ")} <= {*outcome.ops} for name in cause.ops):
            cause.ops[" + ".join(outcome.ops)] = None
        cause.records.append(record)
        cause.checks += outcome.checks
    causes = [cause for own in alike.values() for cause in own]
    causes.sort(key=lambda cause: (cause.severity.rank, -cause.checks, cause.title))
    return {kind: [c for c in causes if c.first.kind == kind] for kind in get_args(BaseKind)}
