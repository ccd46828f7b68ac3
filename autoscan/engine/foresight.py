"""Which known issues and gaps describe a program that has not run yet."""

import contextlib
from collections.abc import Sequence

from autoscan.engine.core import Engine
from autoscan.findings.checks import GAPS, Check, Verdict
from autoscan.findings.known import Issue, Rule
from autoscan.findings.predicates import GraphView
from autoscan.generate.coverage import Candidate, Obstacle, Outcome
from autoscan.places import Place


class Foresight:
    def __init__(self, engine: Engine, place: Place, operator: str) -> None:
        """A rule with no `when` is left out: it describes every program, though few may meet it.

        So is an accepted one, unless it is a hang. To accept a failure then changes no choice of
        programs, and other programs would meet other bugs.
        """
        self._accepted = {issue.id for issue in engine.known.issues if issue.is_accepted}
        info, self._place = engine.pool.info(place), place
        self._rules = [
            rule
            for rule in (*engine.known.gaps, *engine.known.issues)
            if (not rule.ops or operator in rule.ops)
            and rule.when
            and (not rule.is_accepted or Verdict.TIMEOUT in rule.kinds)
            and not getattr(rule, "passes", ())
            and rule.covers_backend(info.name, info.version, place)
        ]

    def rules_for(self, candidate: Candidate) -> list[Obstacle] | None:
        """Those that describe it, on its plain data.

        None if one is a hang: to meet that again would cost the table's whole timeout.
        """
        if not self._rules:
            return []
        nodes = GraphView(candidate.trial.case.model, candidate.values()).nodes
        found = []
        for rule in self._rules:
            with contextlib.suppress(Exception):  # a `when` that raises does not hold
                found += [rule] * any(rule.covers_node(node, self._place) for node in nodes)
        may_hang = any(Verdict.TIMEOUT in rule.kinds for rule in found)
        return None if may_hang else list(map(_obstacle, found))

    def outcome_of(self, candidate: Candidate, checks: list[Check]) -> Outcome:
        """The same for a program that fails, and for that program once its failure is accepted."""
        for index, check in enumerate(checks):
            if check.failed or check.verdict in GAPS or self._accepted.intersection(check.known):
                return Outcome(
                    candidate.matching(checks[:index]), self._came_true(checks[: index + 1])
                )
        return Outcome(candidate.matching(checks), self._came_true(checks))

    def _came_true(self, checks: Sequence[Check]) -> list[Obstacle]:
        """Those of the issues that excused them, and of the gaps that fit their refusal."""
        return [
            _obstacle(rule)
            for rule in self._rules
            for check in checks
            if (rule.id in check.known if isinstance(rule, Issue) else rule.covers_failure(check))
        ]


def _obstacle(rule: Rule) -> Obstacle:
    return Obstacle(id(rule), Verdict.MISMATCH in rule.kinds)
