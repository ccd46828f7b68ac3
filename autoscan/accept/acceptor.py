"""From a failing check to the entries that explain it, and no more than it."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autoscan.accept.conditions import simplest_condition
from autoscan.accept.entries import STRAY_MEMORY, gap_keys, issue_keys, reproducers
from autoscan.accept.experiments import Experiments, Observation
from autoscan.accept.file import AcceptedFile, Entry
from autoscan.accept.forms import form_behind, without_functions
from autoscan.engine.core import Engine
from autoscan.engine.repeats import ANOTHER_WRONG
from autoscan.known.error_limits import DEFAULT_LIMITS
from autoscan.known.rules import Issue, KnownIssues, Rule
from autoscan.places import Place
from autoscan.programs.custom import find_custom
from autoscan.programs.views import NodeView
from autoscan.records.checks import GAPS, Check, Verdict
from autoscan.records.labels import Severity
from autoscan.triage.canonicalize import canonicalize
from autoscan.triage.reduce import PATIENCE_SECONDS, Reducer, SafetyStop, Steps, reduce
from autoscan.triage.reduce_nodes import fewest_nodes
from autoscan.triage.severity import severity_of
from autoscan.triage.shrink_values import crop_tensors, simplify_values
from autoscan.triage.signature import Signature

_MOST_CAUSES = 12  # in one program
# For one error of one operator. If it escapes them all, they missed its cause: its message must do.
_MOST_CONDITIONS = 2
_SMALL = 64  # elements of a reproducer that can be read at a glance
_STEPS = 100  # for each way of reducing a failure. One attempt that hangs takes them all.
_NO_OTHER_GAP = "Nothing else is lacking, so a refusal is lost coverage"


class CannotAccept(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Accepted:
    entry: Entry
    severity: Severity
    failures: list[Observation]  # all that this process has seen of it


class _Cause(NamedTuple):
    op: str  # empty if any will do
    when: str
    alike: list[Observation]  # the failures that it covers
    variants: list[Observation]  # of the first
    works: bool  # the operator does, in some program


class Acceptor:
    def __init__(self, engine: Engine, file: AcceptedFile) -> None:
        self.engine, self.file = engine, file
        self.accepted: list[Accepted] = []
        self.working: set[tuple[str, str]] = set()  # tables, with operators that matched there
        # The same, with those whose tests may fail though they passed: an entry is gone, or they
        # now go round a hang, and so run other programs.
        self.changed: set[tuple[str, str]] = set()
        self.was_stopped = False  # by the clock, while a failure was reduced
        self._experiments, self._stop = Experiments(engine), SafetyStop()

    def accept(self, check: Check, subject: str = "") -> Check:
        """Each cause that its program meets, one behind the other. Returns what is left of it."""
        for _ in range(_MOST_CAUSES):
            started, is_a_hang = time.monotonic(), check.verdict is Verdict.TIMEOUT
            with self._experimenting(0 if is_a_hang else math.inf, varies=bool(check.varies)):
                left = self.engine.check(check.case, check.place, check.inputs)
            if not left.failed:
                return left
            usual = 0 if left.verdict is Verdict.TIMEOUT else time.monotonic() - started
            with self._experimenting(usual, varies=bool(check.varies)):
                self._stop = SafetyStop.after(4 * _STEPS)
                self._accept_first_cause(left, subject)
                self.was_stopped |= self._stop.has_struck
        raise CannotAccept(f"it still fails after {_MOST_CAUSES} causes")

    def accept_refusals(self, op: str, place: Place) -> None:
        """Those of the operator's own programs. A run keeps none while it has no list of gaps."""
        with self._experimenting():
            is_known_to_work = (place.table, op) in self.working
            drawn = self._experiments.draw(op, place, is_known_to_work=is_known_to_work)
        refused = (each for each in drawn if each.check.verdict in GAPS)
        for each in sorted(refused, key=lambda each: each.size):
            if self.engine.matcher.with_gaps_applied(each.check).failed:
                self.accept(each.check, op)

    def close_gaps(self, place: Place) -> bool:
        """Makes sure that its table has a list of gaps. False if it had one."""
        if self.engine.matcher.lists_gaps(place):
            return False
        keys = {"title": _NO_OTHER_GAP, "backend": place.table, "message": "(?!)"}
        self._add(Entry.of("gap", keys, self.file.path))
        return True

    def adopt(self, entry: Entry, severity: Severity) -> None:
        """One that another process has accepted."""
        self._add(entry)
        self.accepted.append(Accepted(entry, severity, []))

    def remove(self, entry: Entry) -> None:
        self.file.entries.remove(entry)
        known, rule = self.engine.known, entry.rule
        self.engine.known = KnownIssues(
            tuple(issue for issue in known.issues if issue.id != getattr(rule, "id", None)),
            tuple(gap for gap in known.gaps if _identity(gap) != _identity(rule)),
        )
        self.changed |= {(rule.backend, op) for op in rule.ops}

    def _add(self, entry: Entry) -> None:
        self.file.entries.append(entry)
        known, rule = self.engine.known, entry.rule
        if isinstance(rule, Issue):
            self.engine.known = KnownIssues((*known.issues, rule), known.gaps)
        else:
            self.engine.known = KnownIssues(known.issues, (*known.gaps, rule))
        if Verdict.TIMEOUT in rule.kinds:
            self.changed |= {(rule.backend, op) for op in rule.ops}

    @contextmanager
    def _experimenting(self, usual: float = 0, *, varies: bool = False) -> Iterator[None]:
        """A program hangs if it takes far more than the `usual` seconds."""
        with (
            self.engine.pool.waiting_at_most(2 * PATIENCE_SECONDS + 10 * usual),
            self.engine.repeating(varies),
        ):
            yield

    def _accept_first_cause(self, whole: Check, subject: str) -> None:
        if whole.symptom == "ops":
            raise CannotAccept("only its test knows which operators must be left")
        if whole.case.earlier:
            raise CannotAccept("it needs earlier runs, and a reproducer is one run")
        whole = without_functions(self.engine, whole)
        small = fewest_nodes(self.engine, whole, Steps(10 * _STEPS, self._stop))
        if not Observation(small).is_by_chance:  # a smaller sample may pass by luck
            small = self._reduced(small, crop_tensors)
        failure = Observation(small)
        if form := form_behind(self.engine, small, failure.view.nodes):
            when, small = form
            cause = _Cause("", when, [Observation(small)], variants=[], works=True)
        else:
            cause = self._cause_in(failure, _culprit(failure.view.nodes, subject))
        op, when, alike, variants, works = cause
        if small.verdict in GAPS:
            keys = gap_keys(small, op, when, alike, ever_works=works)
            entry, severity = Entry.of("gap", keys, self.file.path), Severity.REFUSAL
        else:
            faces = STRAY_MEMORY if _reads_stray_memory(self.engine, failure, variants) else {}
            entry = self._issue(whole, op, when, alike, faces)
            severity = self._severity(small)
        if entry in self.file.entries:
            raise CannotAccept("an entry describes it, and yet does not excuse it")
        self._add(entry)
        # What it covers whole was written with less evidence.
        for earlier in [a for a in self.accepted if a.failures and set(a.failures) <= set(alike)]:
            self.accepted.remove(earlier)
            self.remove(earlier.entry)
        self.accepted.append(Accepted(entry, severity, alike))

    def _cause_in(self, failure: Observation, node: NodeView) -> _Cause:
        if node.proto.domain and not (
            node.packaged_schema or find_custom(node.proto.domain, node.op)
        ):
            raise CannotAccept(f"no known issue can name {node.proto.domain}.{node.op}")
        works = (failure.check.place.table, node.op) in self.working
        variants = self._experiments.around(failure, node.op, is_known_to_work=works)
        seen = self._experiments.of(node.op, failure.check)
        is_elusive = len(self._entries_of_error(failure.check, node.op)) >= _MOST_CONDITIONS
        when = "" if is_elusive else simplest_condition(failure, node, variants, seen)
        keys = {"title": "-", "backend": "-", "ops": [node.op], "when": when}
        rule = Entry.of("gap", keys, self.file.path).rule
        alike = [failure] + [
            each
            for each in seen
            if each is not failure and each.outcome == failure.outcome
            if any(self.engine.matcher.matches([rule], each.view, each.check.place))
        ]
        return _Cause(node.op, when, alike, variants, works or any(each.passes for each in seen))

    def _entries_of_error(self, check: Check, op: str) -> list[Entry]:
        return [
            entry
            for entry in self.file.entries
            if check.verdict is Verdict.ERROR and entry.rule.covers_failure(check)
            if (entry.rule.backend, entry.rule.ops) == (check.place.table, {op})
        ]

    def _issue(
        self, whole: Check, op: str, when: str, alike: list[Observation], faces: dict[str, Any]
    ) -> Entry:
        engine, own = self.engine, alike[0]
        # No spec vouches for a variant, so none becomes the reproducer.
        drawn = sorted((each for each in alike if each.is_drawn), key=lambda each: each.size)[:1]
        smaller = [each.check for each in drawn if own.size > max(each.size, _SMALL)]
        for check in (*smaller, own.check, *(each.check for each in drawn), whole):
            if not all(isinstance(value, np.ndarray) for value in check.inputs.values()):
                continue  # a reproducer's inputs are tensors
            for form in self._plainest_first(check):
                keys = issue_keys(form, op, when, alike, str(engine.pool.info(form.place))) | faces
                for reproducer in reproducers(form):
                    if isinstance(reproducer, bytes):
                        reproducer = {"reproducer": self.file.store_reproducer(reproducer)}
                    entry = Entry.of("issue", keys | reproducer, self.file.path)
                    if self._is_checked(entry, form.place):
                        return entry
        raise CannotAccept("its reproducer does not fail in the same way each time")

    def _is_checked(self, entry: Entry, place: Place) -> bool:
        """As `autoscan known` checks it."""
        issue, matcher = entry.rule, self.engine.matcher
        assert isinstance(issue, Issue)
        check = matcher.reproduce(issue, place)
        return matcher.describes(check, [issue]) and matcher.has_its_own_errors(issue, check)

    def _severity(self, check: Check) -> Severity:
        if check.verdict is not Verdict.MISMATCH:
            return Severity.of_verdict(check.verdict)
        plain = self._reduced(check, canonicalize)
        return severity_of(plain, Signature.of(plain, ""))

    def _plainest_first(self, check: Check) -> Iterator[Check]:
        if check.symptom and Observation(check).size > _SMALL // 8:
            yield self._reduced(check, simplify_values)
        yield check

    def _reduced(self, check: Check, by: Callable[[Reducer], None]) -> Check:
        return reduce(self.engine, check, [by], Steps(_STEPS, self._stop))


def _reads_stray_memory(engine: Engine, failure: Observation, variants: list[Observation]) -> bool:
    """It is wrong in another way each time, and far out of range or close to a crash."""
    check, wrong = failure.check, failure.wrong
    if not wrong or failure.is_by_chance:
        return False
    is_wild = not DEFAULT_LIMITS.admit(wrong, None).all()
    is_wild |= any(each.check.verdict is Verdict.CRASH for each in variants)
    return is_wild and ANOTHER_WRONG in engine.with_variation(replace(check, varies="")).varies


def _culprit(nodes: Collection[NodeView], subject: str) -> NodeView:
    """Each of several nodes is needed, so any will do to hang the condition on."""
    return max(reversed(list(nodes)), key=lambda node: (node.op == subject, not node.is_idle))


def _identity(rule: Rule) -> tuple[object, ...]:
    return rule.title, rule.backend, rule.ops, rule.message, rule.when and rule.when.text
