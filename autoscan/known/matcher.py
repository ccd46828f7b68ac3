"""Whether known issues explain a failure, and whether a backend's gaps cover a refusal."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from autoscan.known.error_limits import WrongValues, has_wrong_values
from autoscan.known.plain_forms import plainer
from autoscan.known.reproducers import Backends, Judge, Reproducers
from autoscan.known.rules import Issue, KnownIssues, Rule, load_known_issues
from autoscan.known.traces import view_of
from autoscan.places import Config, Place
from autoscan.programs.dataflow import nested_nodes
from autoscan.programs.domains import operator_of
from autoscan.programs.models import digest_of_data, operators_in
from autoscan.programs.views import GraphView, NodeView
from autoscan.records.checks import FAILURES, GAPS, UNCLAIMED, Case, Check, Verdict
from autoscan.values import Feeds

R = TypeVar("R", bound=Rule)
_WRONG_VALUES = frozenset({"value", "special"})
_RADII = (0, 1, 2, 3, 5, 8)  # the longest patterns that are fused have about as many nodes


class Matcher:
    def __init__(
        self, known: Callable[[], KnownIssues], config: Config, pool: Backends, judge: Judge
    ) -> None:
        """`judge` gives a verdict that ignores known issues and gaps."""
        self._known, self._config, self._pool, self._judge = known, config, pool, judge
        self._reproducers = Reproducers(config, pool, judge)
        self.reproduce, self.home_of = self._reproducers.reproduce, self._reproducers.home_of
        self.insist = self._reproducers.insist
        # For the caller to take: fixed issues, and conditions that raised.
        self.remarks = self._reproducers.remarks
        self._of_place: dict[Place, tuple[KnownIssues, list[Rule]]] = {}

    def explain(self, check: Check, *, use_issues: bool = True) -> Check:
        """The step after judging: by gaps, by the test's own known issues, or by the others."""
        check = self.with_gaps_applied(check)
        if not use_issues or check.verdict is Verdict.MATCH:
            return check
        if check.case.excuse and (note := check.case.excuse(check)) is not None:
            return replace(check, verdict=Verdict.KNOWN, known=(note,), lost_coverage=False)
        check = self.with_issues_applied(check)
        if self.may_have_overrun(check):
            self._pool.note_damage(check.place)
        return check

    def may_have_overrun(self, explained: Check) -> bool:
        """Its bug may have damaged the worker's heap, and with that a later program."""
        ids = explained.known
        issues = [issue for issue in self._known().issues if issue.id in ids] if ids else []
        return any(explained.symptom == "shape" or issue.may_overrun for issue in issues)

    def names(self, check: Check, among: Iterable[Rule] | None = None) -> tuple[str, ...]:
        """The ids of the issues and the titles of the gaps that describe it. Nothing runs."""
        rules = self._rules(check.case, check.place) if among is None else among
        fitting = [rule for rule in rules if rule.covers_failure(check)]
        found = self.matches(fitting, view_of(check), check.place) if fitting else ()
        return tuple(dict.fromkeys(rule.name for rule, _ in found))

    def describes(self, check: Check, among: Iterable[Rule] | None = None) -> bool:
        return bool(self.names(check, among))

    def may_hang(self, case: Case, place: Place, inputs: Feeds) -> bool:
        """Whether a known hang describes a program that has not run yet."""
        hangs = [rule for rule in self._rules(case, place) if Verdict.TIMEOUT in rule.kinds]
        unrun = Check(case, place, inputs, Verdict.TIMEOUT)
        return bool(hangs) and any(self.matches(hangs, view_of(unrun), place))

    def matches(self, rules: list[R], view: GraphView, place: Place) -> Iterator[tuple[R, int]]:
        """Each rule with each node that it describes. An inner node counts for its holder."""
        for position, node in enumerate(view.nodes):
            for rule in rules:
                try:
                    holds = rule.covers_node(node, place) or any(
                        rule.covers_node(inner, place)
                        for inner in node.inner
                        if not rule.when or inner.has_known_operands
                    )
                except Exception as error:
                    self.remarks.append(f"The `when` of {rule.title!r} raised {error!r}.")
                else:
                    if holds:
                        yield rule, position

    def _rules(self, case: Case, place: Place) -> list[Rule]:
        """Those of this backend, of the case's operators and of its passes."""
        known = self._known()
        if place not in self._of_place or self._of_place[place][0] is not known:
            info, rules = self._pool.info(place), (*known.issues, *known.gaps)
            own = [rule for rule in rules if rule.covers_backend(info.name, info.version, place)]
            self._of_place[place] = known, own
        ops = set(map(operator_of, nested_nodes(case.model.graph.node)))
        return [
            rule
            for rule in self._of_place[place][1]
            if not (rule.ops and rule.ops.isdisjoint(ops))
            and all(name in case.options.passes for name in rule.passes)
        ]

    def with_gaps_applied(self, check: Check) -> Check:
        if check.verdict not in GAPS or check.message.startswith(UNCLAIMED):
            return check
        model, place = check.case.model, check.place
        if self.describes(check) or not self.lists_gaps(place):
            return check
        listed_ops = set(self._config.tables[place.table].gaps or ())
        if listed_ops & {*operators_in(model), *(node.op_type for node in model.graph.node)}:
            return check
        if flat := plainer(check):
            lost = self.with_gaps_applied(replace(check, case=flat, expectation=None)).lost_coverage
            return replace(check, lost_coverage=lost)
        return replace(check, lost_coverage=True)

    def lists_gaps(self, place: Place) -> bool:
        """Then any other refusal is lost coverage.

        The packaged gaps say nothing of a release older than those that they were recorded on.
        """
        info, packaged = self._pool.info(place), load_known_issues()
        gaps = self._known().gaps
        recorded = [issue for issue in packaged.issues if issue.backend == info.name]
        if recorded and all(issue.is_newer_than(info.version) for issue in recorded):
            gaps = gaps[len(packaged.gaps) :]
        is_in_table = self._config.tables[place.table].gaps is not None
        return is_in_table or any(gap.backend in (info.name, place.table) for gap in gaps)

    def with_issues_applied(self, check: Check) -> Check:
        explained = self._without_described_nodes(check)
        if explained.verdict not in FAILURES or not (case := plainer(check)):
            return explained
        # The plainer program stands for this one only if it fails in the same way. A wrong shape
        # becomes an error where a branch's result has its memory already.
        flat = self._judge(case, check.place, check.inputs)
        is_misfit = flat.symptom == "shape" and check.verdict is Verdict.ERROR and check.built
        is_misfit &= any(node.op_type in ("If", "Loop") for node in check.case.model.graph.node)
        if is_misfit or (flat.verdict, flat.symptom) == (check.verdict, check.symptom):
            flat = self.with_issues_applied(flat)
            if flat.known:
                return replace(check, verdict=flat.verdict, known=flat.known, message=flat.message)
        return explained

    def _without_described_nodes(self, check: Check) -> Check:
        """Take out the nodes that live issues describe; what is left must match."""
        ids: list[str] = []
        rest = check
        while rest.verdict in FAILURES:
            view = view_of(rest)
            blamed, unlike = self._blame(view, rest)
            if unlike and not blamed:
                hint = f"{unlike[0]} describes a node here, but its errors are not like this one."
                return replace(rest, message=f"{rest.message}\n{hint}")
            if not blamed:
                return rest
            ids += blamed.values()
            kept = set(range(len(view.nodes))) - blamed.keys()
            if all(view.nodes[position].op == "Constant" for position in kept):
                break
            rest = self._judge_part(rest, kept, view)
        if not ids:
            return check
        explained = replace(check, verdict=Verdict.KNOWN, known=tuple(dict.fromkeys(ids)))
        if rest.verdict in (Verdict.UNSUPPORTED, Verdict.DISPUTED) and not rest.agrees:
            message = f"{ids[0]} describes a node, and the rest is {rest.verdict} without it"
            return replace(explained, verdict=Verdict.DISPUTED, message=message)
        return explained

    def _blame(self, view: GraphView, check: Check) -> tuple[dict[int, str], list[str]]:
        """The issue at each position, and the issues that fit but for their wrong values."""
        issues = [rule for rule in self._rules(check.case, check.place) if isinstance(rule, Issue)]
        if len(view.nodes) == 1:  # no later node can change the kind of its failure
            issues = [issue for issue in issues if check.verdict in issue.kinds]
        candidates: dict[int, list[Issue]] = defaultdict(list)
        for issue, position in self.matches(issues, view, check.place):
            candidates[position].append(issue)

        @functools.cache
        def part(kept: frozenset[int]) -> Check:
            return check if len(kept) == len(view.nodes) else self._judge_part(check, kept, view)

        blamed: dict[int, str] = {}
        unlike: list[str] = []
        for position, described in candidates.items():
            # Downstream, a wrong shape shows as an error, and a NaN as a wrong value.
            live = [
                issue
                for issue in described
                if issue.covers_failure(check)
                or (issue.ops and issue.covers_failure(part(frozenset({position}))))
                if self._reproducers.is_live(issue, check.place)
            ]
            if live and all(issue.symptoms & _WRONG_VALUES for issue in live):
                # Later nodes change what an error looks like, so it is judged where it first shows.
                parts = ((kept, part(kept)) for kept in _neighbourhoods(view, position))
                kept, first = next((p for p in parts if p[1].verdict in FAILURES), (None, check))
                node, first_view = view.nodes[position], view if first is check else view_of(first)
                alike = self._alike(described, live, first, first_view, node)
                if alike and kept and first is not check and len(candidates) == 1:
                    # What these nodes gave within the whole graph must be no worse.
                    own = {name for index in kept for name in view.flow.writes[index]}
                    alike = self._alike(described, alike, check, view, node, own)
                unlike += [] if alike else [issue.id for issue in live]
                live = alike
            if live:
                blamed[position] = live[0].id
        return blamed, unlike

    def _alike(
        self,
        described: list[Issue],
        live: list[Issue],
        check: Check,
        view: GraphView,
        node: NodeView,
        only: set[str] | None = None,
    ) -> list[Issue]:
        """Of the issues of one node, those that together account for every wrong element."""
        if not has_wrong_values(check):
            return live
        wrong = WrongValues(check, view, only, varies=lambda: self._varies(check))
        left, alike = np.ones(wrong.got.shape, bool), []
        # One tensor may show a wrong value of one issue, and a lost NaN of another.
        others = (i for i in described if i not in live and i.symptoms & _WRONG_VALUES)
        for issue in (*live, *others):
            fits = self._reproducers.limits(issue, check.place).admit(wrong, node)
            if "value" not in issue.symptoms and check.symptom != "shape":
                fits &= ~np.isfinite(wrong.expected) | (wrong.got == wrong.expected)
            if (fits & left).any() and self._reproducers.is_live(issue, check.place):
                alike.append(issue)
                left &= ~fits
            if not left.any():
                return alike or live
        return []

    def _varies(self, check: Check) -> bool:
        """Whether the next run, or one in a new process, gives another result."""

        def result(each: Check) -> str:
            return digest_of_data({str(n): value for n, value in enumerate(each.outputs or ())})

        def differs() -> bool:
            return result(self._judge(check.case, check.place, check.inputs)) != result(check)

        if check.varies or differs():
            return True
        self._pool.restart(check.place)
        return differs()

    def has_its_own_errors(self, issue: Issue, check: Check) -> bool:
        """Whether a failure of its reproducer keeps within the issue's limits."""
        view = view_of(check)
        nodes = (view.nodes[position] for _, position in self.matches([issue], view, check.place))
        return any(self._alike([issue], [issue], check, view, node) for node in nodes)

    def _judge_part(self, whole: Check, kept: Collection[int], view: GraphView) -> Check:
        try:
            model, inputs = view.flow.cut(kept, view.trace.__getitem__)
        except KeyError:  # the reference has no value to put in a node's place
            return replace(whole, verdict=Verdict.DISPUTED, comparison=None)
        case = Case(model, whole.case.options, whole.case.tolerance)
        return self._judge(case, whole.place, inputs)


def _neighbourhoods(view: GraphView, position: int) -> Iterator[frozenset[int]]:
    """The node alone, then with more and more of the nodes before and after it."""
    kept = frozenset({position})
    for radius in range(_RADII[-1] + 1):
        if radius in _RADII:
            yield kept
        kept = view.flow.around(kept)
