"""What to try next: the table, place and topic that have had the least of their share."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence

from autoscan.engine.result import Result
from autoscan.fuzzing.jobs import Setup
from autoscan.fuzzing.state import History, State
from autoscan.fuzzing.topics import Kind, Topic
from autoscan.generate.stream import seed_from
from autoscan.places import DataLayoutType, Place, PrecisionType

# Of a place's time, triage included: as a rule, and where a compile is so costly that there would
# be too few programs for each of so many operators.
_SHARES: dict[Kind, tuple[float, float]] = {
    "operator": (0.52, 0.74),
    "symbolic": (0.03, 0.05),
    "pattern": (0.26, 0.03),
    "block": (0.13, 0.13),
    "graphs": (0.04, 0.04),
    "functions": (0.02, 0.01),
    "model": (1.0, 1.0),
}
# For special values and empty tensors, with their triage.
_UNUSUAL_SHARE = 0.12
_BATCH_SECONDS, _FIRST_PROGRAMS, _MAX_PROGRAMS = 0.7, 8, 50
_COSTLY_SECONDS = 0.06
_TIME_WEIGHT = 0.8
_REWARD_POWER, _UNSUPPORTED_DISCOUNT = 0.6, 10
_MAX_REWARDS = 6  # further folders of one topic are mostly duplicates
_MAX_RICHNESS = 150  # each of Einsum's formulas is a feature
# Programs for fp32 have every type, so that place deserves more than its siblings.
_PLAINEST_WEIGHT = 16


class Scheduler:
    def __init__(self, setup: Setup, places: Sequence[Place], state: State) -> None:
        self._setup, self._state = setup, state
        self._places = list(places)
        self._topics: dict[Place, list[Topic]] = {}
        # The effort of this run, by table, by place, and by place and kind of topic.
        self._effort: dict[object, float] = defaultdict(float)
        self._seconds: dict[tuple[str, bool], float] = defaultdict(float)
        self._programs: Counter[Place] = Counter()
        self._found: Counter[tuple[str, Place]] = Counter()
        by_plainness = sorted(places, key=_weight, reverse=True)
        self._first = {place.table: place for place in reversed(by_plainness)}

    def choose(
        self, has: Callable[[Place], bool], busy: Container[tuple[Topic, Place]] = ()
    ) -> tuple[Place, Topic, History, int] | None:
        """For a worker that `has` some places. The last item is a number of programs.

        What others are `busy` with comes last, or two would meet one bug, or wait for one hang.
        """
        effort = self._effort
        while places := list(filter(has, self._places)):
            place = min(places, key=lambda p: (effort[p.table], (effort[p] + 1) / _weight(p)))
            if (first := self._first[place.table]) in places and (topics := self._uncovered(first)):
                place = first
                break
            if topics := self.topics(place):
                break
            self._places.remove(place)
        else:
            return None
        kinds = [kind for kind in _SHARES if any(topic.kind == kind for topic in topics)]
        kind = min(kinds, key=lambda k: effort[place, k] / _SHARES[k][self.is_costly(place)])
        topic = min(
            (topic for topic in topics if topic.kind == kind),
            key=lambda topic: ((topic, place) in busy, self._used_share(topic, place)),
        )
        history = self._state.histories.setdefault(
            (topic.name, place.id), History(Result(topic.test, place))
        )
        history.batches += 1
        affordable = _BATCH_SECONDS * history.result.programs / (history.seconds or math.inf)
        self.spend(place, topic, 0.05)  # so that workers that ask at once get different places
        return place, topic, history, min(max(int(affordable), _FIRST_PROGRAMS), _MAX_PROGRAMS)

    def is_covering(self, place: Place, topic: Topic) -> bool:
        """Each table begins with its operators' features, on its plainest place."""
        history = self._state.histories.get((topic.name, place.id))
        is_due = topic.kind == "operator" and place == self._first[place.table]
        return is_due and not (history and history.is_covered)

    def _uncovered(self, place: Place) -> list[Topic]:
        return [topic for topic in self.topics(place) if self.is_covering(place, topic)]

    def topics(self, place: Place) -> list[Topic]:
        if place not in self._topics:
            topics = self._setup.scope.topics(place, self._setup.config.tables[place.table])
            topics.sort(key=lambda topic: seed_from(self._setup.seed, topic.name, place.id))
            self._topics[place] = topics
        return self._topics[place]

    def spend(self, place: Place, topic: Topic, seconds: float, programs: int = 1) -> None:
        """Between equal time and equal programs: a fast backend gets less time, more programs."""
        self._effort[place.table] += seconds**_TIME_WEIGHT * programs ** (1 - _TIME_WEIGHT)
        self._effort[place] += seconds
        self._programs[place] += programs
        self._effort[place, topic.kind] += seconds

    def spend_on_triage(self, place: Place, topic: Topic, seconds: float) -> None:
        """Or the kinds that meet the most refusals would take the others' time."""
        self._effort[place, topic.kind] += seconds

    def wants_plain(self, place: Place) -> bool:
        """Whether its next job is to look for wrong results on ordinary data."""
        plain, unusual = (self._seconds[place.table, is_plain] for is_plain in (True, False))
        return unusual >= _UNUSUAL_SHARE * (plain + unusual)

    def note_time(self, place: Place, is_plain: bool, seconds: float) -> None:
        self._seconds[place.table, is_plain] += seconds

    def is_costly(self, place: Place) -> bool:
        return self._effort[place] > _COSTLY_SECONDS * (self._programs[place] + _MAX_PROGRAMS)

    def reward(self, place: Place, topic: Topic) -> None:
        """Where one wrong result is, more are."""
        self._found[topic.name, place] += 1

    def retire(self, place: Place, topic: Topic) -> None:
        self._topics[place] = [other for other in self.topics(place) if other != topic]

    def _used_share(self, topic: Topic, place: Place) -> float:
        history = self._state.histories.get((topic.name, place.id))
        if history is None:
            return 0.0
        weight = (1 + min(self._found[topic.name, place], _MAX_REWARDS)) ** _REWARD_POWER
        if history.result.checks.keys() == {"unsupported"}:
            weight /= _UNSUPPORTED_DISCOUNT
        if topic.kind == "block":  # by time: one may have three nodes, and another sixty
            return (history.seconds + history.batches / 10) / weight
        richness = 10.0 + min(len(history.coverage.tries), _MAX_RICHNESS)
        effort = float(history.result.programs + history.batches)
        if topic.kind == "operator":  # it has pairs of features to try, as far as they are cheap
            richness, effort = richness**1.5, math.sqrt(effort * (history.seconds + effort / 100))
        return effort / (weight * richness * (0.5 + history.novelty))


def _weight(place: Place) -> int:
    is_plainest = (place.precision, place.layout) == (PrecisionType.FP32, DataLayoutType.NCHW)
    return _PLAINEST_WEIGHT if is_plainest and place.threads == 1 else 1
