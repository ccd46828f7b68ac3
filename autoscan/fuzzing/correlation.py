"""Which features went with failures, and which with matches."""

from collections import defaultdict, deque
from collections.abc import Iterable

from autoscan.records.checks import Verdict
from autoscan.triage.features import without_details, without_tags
from autoscan.triage.signature import Signature

_KEPT_OBSERVATIONS = 1500
_SIMILAR_RATE = 0.5
_MOST_OF_A_KIND, _MOST_ALIKE = 12, 3


def has_room_among(filed: Iterable[Signature], new: Signature) -> bool:
    """Whether it may have a folder on any doubt that it has an earlier failure's cause.

    Failure rates cannot tell: where an operator has many bugs, all its programs fail often.
    """
    of_its_kind = [old for old in filed if (old.kind, old.ops) == (new.kind, new.ops)]
    needs = without_details(new.features)
    alike = [old for old in of_its_kind if without_details(old.features) == needs]
    tags = {old.features - without_tags(old.features) for old in (*alike, new)}
    has_other_tags = len(tags) > len(alike)
    return len(of_its_kind) < _MOST_OF_A_KIND and len(alike) < _MOST_ALIKE and has_other_tags


class Correlation:
    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], deque[Signature]] = defaultdict(
            lambda: deque(maxlen=_KEPT_OBSERVATIONS)
        )

    def add(self, observations: Iterable[Signature]) -> None:
        for observation in observations:
            for op in observation.ops:
                self._seen[observation.backend, op].append(observation)

    def have_one_cause(self, old: Signature, new: Signature) -> bool:
        """Shrinking leaves features behind that don't matter. These did not, if programs without
        them fail about as often, given the features that both failures have."""
        if (old.kind, old.ops) != (new.kind, new.ops):
            return False
        if without_details(old.features) == without_details(new.features):
            return True
        shared = old.features & new.features
        seen = [o for o in self._seen[old.backend, min(old.ops)] if shared <= o.features]

        def rate(observations: Iterable[Signature]) -> float:
            told = [
                o.kind for o in observations if o.verdict == Verdict.MATCH or o.kind == old.kind
            ]
            return (told.count(old.kind) + 0.5) / (len(told) + 0.5)

        with_all = rate(o for o in seen if old.features <= o.features)
        without = rate(o for o in seen if not old.features <= o.features)
        return without >= _SIMILAR_RATE * with_all
