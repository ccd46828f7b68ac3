"""Whether known issues explain a failure, and whether a backend's gaps cover a refusal."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from autoscan.backends.protocol import BuildOptions
from autoscan.findings.checks import FAILURES, GAPS, UNCLAIMED, Case, Check, Verdict
from autoscan.findings.error_limits import DEFAULT_LIMITS, ErrorLimits, WrongValues
from autoscan.findings.known import Issue, KnownIssues, Rule
from autoscan.findings.predicates import GraphView, NodeView
from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.functions import inlined
from autoscan.oracle.graph import all_nodes
from autoscan.places import Config, Place, TargetType
from autoscan.programs.domains import operator_of
from autoscan.programs.loading import outputs_for
from autoscan.programs.models import names_read_by, operators_in
from autoscan.programs.surgery import keep_nodes
from autoscan.values import Feeds
from autoscan.workers.pool import Pool

R = TypeVar("R", bound=Rule)
_HANG_SECONDS = 10.0  # enough for a minimal reproducer
_HOME_TARGETS = (TargetType.X86, TargetType.Host)
_WRONG_VALUES = frozenset({"value", "special"})
_RADII = (0, 1, 2, 3, 5, 8)  # the longest patterns that are fused have about as many nodes


class IssueMatcher:
    def __init__(
        self,
        known: Callable[[], KnownIssues],
        config: Config,
        pool: Pool,
        judge: Callable[[Case, Place, Feeds], Check],
    ) -> None:
        self._known, self._config, self._pool, self._judge = known, config, pool, judge
        self._is_live: dict[tuple[str, str], bool] = {}
        self._learnt: dict[tuple[str, str], ErrorLimits] = {}
        # For the caller to take: fixed issues, and predicates that raised.
        self.remarks: list[str] = []

    def with_gaps_applied(self, check: Check) -> Check:
        if check.verdict not in GAPS or check.message.startswith(UNCLAIMED):
            return check
        listed_ops = self._config.tables[check.place.table].gaps
        name = self._pool.info(check.place).name
        has_list = any(gap.backend in (name, check.place.table) for gap in self._known().gaps)
        if listed_ops is None and not has_list:
            return check
        types = (node.op_type for node in check.case.model.graph.node)
        if set(listed_ops or ()) & {*operators_in(check.case.model), *types}:
            return check
        gaps = [
            gap for gap in self._of_backend(self._known().gaps, check) if gap.covers_failure(check)
        ]
        is_covered = bool(gaps) and any(self._matches(gaps, _view(check), check.place))
        if not is_covered and check.case.model.functions:
            with contextlib.suppress(ReferenceFailure):
                flat = replace(check, case=Case(inlined(check.case.model), check.case.options))
                is_covered = not self.with_gaps_applied(flat).lost_coverage
        return check if is_covered else replace(check, lost_coverage=True)

    def describes(self, check: Check, among: Iterable[Issue] | None = None) -> bool:
        """By kind and predicate alone, with no further run."""
        candidates = self._of_backend(self._known().issues if among is None else among, check)
        issues = [issue for issue in candidates if issue.covers_failure(check)]
        return bool(issues) and any(self._matches(issues, _view(check), check.place))

    def with_issues_applied(self, check: Check) -> Check:
        explained = self._without_described_nodes(check)
        if explained.verdict not in FAILURES or not check.case.model.functions:
            return explained
        # No issue sees a node within a local function, unless the same happens without them.
        try:
            case = Case(inlined(check.case.model), check.case.options, check.case.tolerance)
        except ReferenceFailure:
            return explained
        flat = self._judge(case, check.place, check.inputs)
        if (flat.verdict, flat.symptom) == (check.verdict, check.symptom):
            flat = self._without_described_nodes(flat)
            if flat.known:
                return replace(check, verdict=flat.verdict, known=flat.known, message=flat.message)
        return explained

    def _without_described_nodes(self, check: Check) -> Check:
        """Take out the nodes that live issues describe; what is left must match."""
        ids: list[str] = []
        rest = check
        while rest.verdict in FAILURES:
            issues = self._of_backend(self._known().issues, rest)
            if not issues:
                return rest
            view = _view(rest)
            blamed, unlike = self._blame(issues, view, rest)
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

    def _blame(
        self, issues: list[Issue], view: GraphView, check: Check
    ) -> tuple[dict[int, str], list[str]]:
        """The issue at each position, and the issues that fit but for their wrong values."""
        candidates: dict[int, list[Issue]] = defaultdict(list)
        for issue, position in self._matches(issues, view, check.place):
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
                if self.is_live(issue, check.place)
            ]
            if not live:
                continue
            if all(issue.symptoms & _WRONG_VALUES for issue in live):
                # Later nodes change what an error looks like, so it is judged where it first shows.
                parts = ((kept, part(kept)) for kept in _neighbourhoods(view, position))
                kept, first = next((p for p in parts if p[1].verdict in FAILURES), (None, check))
                alike = self._alike(described, live, first, view.nodes[position])
                if alike and kept and first is not check and len(candidates) == 1:
                    # What these nodes gave within the whole graph must be no worse.
                    own = {name for index in kept for name in view.nodes[index].proto.output}
                    alike = self._alike(described, alike, check, view.nodes[position], own)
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
        node: NodeView,
        only: set[str] | None = None,
    ) -> list[Issue]:
        """Of the issues of one node, those that together account for every wrong element."""
        if not _has_wrong_values(check):
            return live
        wrong = WrongValues(check, _view(check), only)
        left, alike = np.ones(wrong.got.shape, bool), []
        # One tensor may show a wrong value of one issue, and a lost NaN of another.
        others = (i for i in described if i not in live and i.symptoms & _WRONG_VALUES)
        for issue in (*live, *others):
            fits = self._limits(issue, check.place).admit(wrong, node)
            if "value" not in issue.symptoms and check.symptom != "shape":
                fits &= ~np.isfinite(wrong.expected) | (wrong.got == wrong.expected)
            if (fits & left).any() and self.is_live(issue, check.place):
                alike.append(issue)
                left &= ~fits
            if not left.any():
                return alike or live
        return []

    def has_its_own_errors(self, issue: Issue, check: Check) -> bool:
        """Whether a failure of its reproducer keeps within the issue's limits."""
        view = _view(check)
        nodes = (view.nodes[position] for _, position in self._matches([issue], view, check.place))
        return any(self._alike([issue], [issue], check, node) for node in nodes)

    def _limits(self, issue: Issue, place: Place) -> ErrorLimits:
        return issue.limits or self._learnt.get((issue.id, place.table), DEFAULT_LIMITS)

    def _judge_part(self, whole: Check, kept: Collection[int], view: GraphView) -> Check:
        try:
            model, inputs = keep_nodes(whole.case.model, kept, view.trace)
        except KeyError:  # the reference has no value to put in a node's place
            return replace(whole, verdict=Verdict.DISPUTED, comparison=None)
        case = Case(model, whole.case.options, whole.case.tolerance)
        return self._judge(case, whole.place, inputs)

    def is_live(self, issue: Issue, place: Place) -> bool:
        key = issue.id, place.table
        if key not in self._is_live:
            check = self.reproduce(issue, place)
            if not check.agrees and not issue.covers_failure(check):
                # Another bug or a gap hides it here. Folding constants may still meet it.
                check = self._reproduce_at_home(issue, place) or check
            self._is_live[key] = issue.covers_failure(check)
            if self._is_live[key] and not issue.limits and _has_wrong_values(check):
                self._learnt[key] = ErrorLimits.like(WrongValues(check, _view(check)))
            if check.agrees:
                self.remarks.append(f"{issue.id} is fixed on {place.table}: its reproducer passes.")
            elif not self._is_live[key]:
                self.remarks.append(
                    f"{issue.id} excuses nothing on {place.table}: its reproducer gives "
                    f"{check.verdict}, not the failure that it describes."
                )
        return self._is_live[key]

    def _reproduce_at_home(self, issue: Issue, away: Place) -> Check | None:
        """On its own place, or else the first target's with the same backend."""
        name = self._pool.info(away).name
        for home in [issue.place] if issue.place else map(Place, _HOME_TARGETS):
            if home.table != away.table and not self._pool.why_unavailable(home):
                info = self._pool.info(home)
                if info.name == name and issue.covers_backend(name, info.version, home):
                    return self.reproduce(issue, home)
        return None

    def reproduce(self, issue: Issue, near: Place) -> Check:
        """Run its reproducer on the table of `near`, at the axes that the issue names."""
        table = self._config.tables[near.table]
        place = replace(
            issue.place or Place(near.target), target=table.target, variant=table.variant
        )
        if self._pool.why_unavailable(place):
            own = issue.place
            place = own if own and not self._pool.why_unavailable(own) else near
        model, inputs = issue.load_reproducer()
        case = Case(model, BuildOptions(passes=issue.passes))
        if issue.outputs:
            case = case.held_to(outputs_for(model, issue.outputs))
        is_a_hang = Verdict.TIMEOUT in issue.kinds
        with self._pool.waiting_at_most(_HANG_SECONDS if is_a_hang else math.inf):
            return self._judge(case, place, inputs)

    def _of_backend(self, rules: Iterable[R], check: Check) -> list[R]:
        info = self._pool.info(check.place)
        ops = set(map(operator_of, all_nodes(check.case.model.graph)))
        return [
            rule
            for rule in rules
            if (not rule.ops or rule.ops & ops)
            and rule.covers_backend(info.name, info.version, check.place)
            and all(name in check.case.options.passes for name in getattr(rule, "passes", ()))
        ]

    def _matches(self, rules: list[R], view: GraphView, place: Place) -> Iterator[tuple[R, int]]:
        for position, node in enumerate(view.nodes):
            for rule in rules:
                try:
                    holds = any(rule.covers_node(part, place) for part in (node, *node.inner))
                except Exception as error:
                    self.remarks.append(f"The `when` of {rule.title!r} raised {error!r}.")
                else:
                    if holds:
                        yield rule, position


def _view(check: Check) -> GraphView:
    return GraphView(check.case.model, check.case.reference.trace(check.inputs))


def _has_wrong_values(check: Check) -> bool:
    return check.verdict is Verdict.MISMATCH and check.symptom in (*_WRONG_VALUES, "shape")


def _neighbourhoods(view: GraphView, position: int) -> Iterator[frozenset[int]]:
    """The node alone, then with more and more of the nodes before and after it."""
    reads = [set(names_read_by(node.proto)) for node in view.nodes]
    writes = [set(filter(None, node.proto.output)) for node in view.nodes]
    kept = {position}
    for radius in range(_RADII[-1] + 1):
        if radius in _RADII:
            yield frozenset(kept)
        read, written = (set[str]().union(*(side[i] for i in kept)) for side in (reads, writes))
        kept |= {i for i in range(len(reads)) if writes[i] & read or reads[i] & written}
