"""Growing a random graph around what is known to fail or be refused: that hides all else in it."""

from collections.abc import Callable, Iterable

from autoscan.engine.core import Engine
from autoscan.generate.features import Features
from autoscan.places import Place
from autoscan.programs.views import GraphView
from autoscan.records.checks import Verdict
from autoscan.triage.features import unusual_features, without_tags


def steps_to_avoid(
    engine: Engine, place: Place, troubles: Iterable[Features]
) -> Callable[[GraphView], bool]:
    """A step with all the features of one of `troubles` is likely to fail as others did."""
    info = engine.pool.info(place)
    refusals = [gap for gap in engine.known.gaps if Verdict.UNSUPPORTED in gap.kinds]
    rules = [
        rule
        for rule in (*refusals, *(engine.known.issues if engine.use_known else ()))
        if (rule.ops or rule.when) and rule.covers_backend(info.name, info.version, place)
    ]
    untagged, missing = set(map(without_tags, troubles)), engine.config.tables[place.table].gaps

    def avoids(view: GraphView) -> bool:
        if untagged and any(map(unusual_features(view).issuperset, untagged)):
            return True
        is_missing = any(node.op in (missing or ()) for node in view.nodes)
        return is_missing or any(engine.matcher.matches(rules, view, place))

    return avoids
