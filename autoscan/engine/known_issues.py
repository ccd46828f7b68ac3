"""Whether known issues explain a failure, and whether a backend's gaps cover a refusal."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from autoscan.backends.protocol import BuildOptions
from autoscan.findings.checks import FAILURES, GAPS, Case, Check, Verdict
from autoscan.findings.known import Issue, KnownIssues, Rule
from autoscan.findings.predicates import GraphView
from autoscan.oracle.graph import all_nodes
from autoscan.places import Config, Place, TargetType
from autoscan.programs.loading import outputs_for
from autoscan.programs.models import operators_in
from autoscan.programs.surgery import keep_nodes
from autoscan.values import Feeds
from autoscan.workers.pool import Pool

R = TypeVar("R", bound=Rule)
_HANG_SECONDS = 10.0  # enough for a minimal reproducer
_HOME_TARGETS = (TargetType.X86, TargetType.Host)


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
        # For the caller to take: fixed issues, and predicates that raised.
        self.remarks: list[str] = []

    def with_gaps_applied(self, check: Check) -> Check:
        if check.verdict not in GAPS:
            return check
        listed_ops = self._config.tables[check.place.table].gaps
        name = self._pool.info(check.place).name
        has_list = any(gap.backend in (name, check.place.table) for gap in self._known().gaps)
        if listed_ops is None and not has_list:
            return check
        if set(listed_ops or ()) & set(operators_in(check.case.model)):
            return check
        gaps = [
            gap for gap in self._of_backend(self._known().gaps, check) if gap.covers_failure(check)
        ]
        is_covered = bool(gaps) and any(self._matches(gaps, _view(check), check.place))
        return check if is_covered else replace(check, lost_coverage=True)

    def describes(self, check: Check, among: Iterable[Issue] | None = None) -> bool:
        """By kind and predicate alone, with no further run."""
        candidates = self._of_backend(self._known().issues if among is None else among, check)
        issues = [issue for issue in candidates if issue.covers_failure(check)]
        return bool(issues) and any(self._matches(issues, _view(check), check.place))

    def with_issues_applied(self, check: Check) -> Check:
        """Take out the nodes that live issues describe; what is left must match."""
        ids: list[str] = []
        rest = check
        while rest.verdict in FAILURES:
            issues = self._of_backend(self._known().issues, rest)
            if not issues:
                return rest
            view = _view(rest)
            blamed = self._blame(issues, view, rest)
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
        if rest.verdict in (Verdict.UNSUPPORTED, Verdict.DISPUTED):
            message = f"{ids[0]} describes a node, and the rest is {rest.verdict} without it"
            return replace(explained, verdict=Verdict.DISPUTED, message=message)
        return explained

    def _blame(self, issues: list[Issue], view: GraphView, check: Check) -> dict[int, str]:
        blamed: dict[int, str] = {}
        alone: dict[int, Check] = {}
        for issue, position in self._matches(issues, view, check.place):
            if position in blamed:
                continue
            fits = issue.covers_failure(check)
            if not fits and len(view.nodes) > 1 and issue.ops:
                # Downstream, a wrong shape shows as an error, and a NaN as a wrong value.
                if position not in alone:
                    alone[position] = self._judge_part(check, {position}, view)
                fits = issue.covers_failure(alone[position])
            if fits and self.is_live(issue, check.place):
                blamed[position] = issue.id
        return blamed

    def _judge_part(self, whole: Check, kept: set[int], view: GraphView) -> Check:
        try:
            model, inputs = keep_nodes(whole.case.model, kept, view.trace)
        except KeyError:  # the reference has no value to put in a node's place
            return replace(whole, verdict=Verdict.DISPUTED)
        case = Case(model, whole.case.options, whole.case.tolerance)
        return self._judge(case, whole.place, inputs)

    def is_live(self, issue: Issue, place: Place) -> bool:
        key = issue.id, place.table
        if key not in self._is_live:
            check = self.reproduce(issue, place)
            if check.verdict is not Verdict.MATCH and not issue.covers_failure(check):
                # Another bug or a gap hides it here. Folding constants may still meet it.
                check = self._reproduce_at_home(issue, place) or check
            self._is_live[key] = issue.covers_failure(check)
            if check.verdict is Verdict.MATCH:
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
        ops = {node.op_type for node in all_nodes(check.case.model.graph)}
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
