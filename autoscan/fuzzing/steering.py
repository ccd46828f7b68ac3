"""Keeping away from what is known to fail or be refused: it hides all else in a program."""

from collections.abc import Iterable

from autoscan.engine.core import Engine
from autoscan.findings.checks import Verdict
from autoscan.findings.known import Rule
from autoscan.findings.predicates import GraphView, NodeView
from autoscan.generate.features import Features
from autoscan.places import Place
from autoscan.triage.features import unusual_features, without_tags


class Steering:
    def __init__(self, engine: Engine, place: Place, troubles: Iterable[Features]) -> None:
        """A program with all the features of one of `troubles` is likely to fail as others did."""
        info = engine.pool.info(place)
        refusals = [gap for gap in engine.known.gaps if Verdict.UNSUPPORTED in gap.kinds]
        self._rules = [
            rule
            for rule in (*refusals, *(engine.known.issues if engine.use_known else ()))
            if (rule.ops or rule.when) and rule.covers_backend(info.name, info.version, place)
        ]
        self._place = place
        self._troubles = set(troubles)
        self._troubled_ops = {feature.operator for each in self._troubles for feature in each}
        self._untagged_troubles = set(map(without_tags, self._troubles))
        self._missing = set(engine.config.tables[place.table].gaps or ())

    def concerns(self, ops: set[str]) -> bool:
        """A quick test of whether `avoids` is worth asking. Rules for all operators aside."""
        return bool(ops & self._troubled_ops) or any(rule.ops & ops for rule in self._rules)

    def avoids(self, view: GraphView, noted: Features | None = None) -> bool:
        """`noted` has the features of the program's tags. Without it, it may have any."""
        troubles = self._untagged_troubles if noted is None else self._troubles
        if troubles and any(map(unusual_features(view).union(noted or ()).issuperset, troubles)):
            return True
        return any(
            node.op in self._missing or any(self._covers(rule, node) for rule in self._rules)
            for node in view.nodes
        )

    def _covers(self, rule: Rule, node: NodeView) -> bool:
        try:
            return rule.covers_node(node, self._place)
        except Exception:  # it does not hold; the engine reports that where it matters
            return False
