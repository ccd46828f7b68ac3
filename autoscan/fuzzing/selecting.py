"""Which programs of an operator or a pattern are worth a check, of the many that a job draws."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from random import Random

from autoscan.engine.core import Engine
from autoscan.findings.checks import Verdict
from autoscan.findings.predicates import GraphView
from autoscan.fuzzing.jobs import Job
from autoscan.fuzzing.pairs import PairCoverage
from autoscan.fuzzing.steering import Steering
from autoscan.generate.novelty import Chosen, Sample, chosen_programs
from autoscan.generate.trials import Recipe
from autoscan.programs.instance import Instance
from autoscan.triage.features import tag_features
from autoscan.triage.signature import Signature, names_in, wording_of

_MAX_ROUNDS, _ACCEPTED_SHARE, _MAX_RIVALS = 4, 0.5, 8
_BOLD_SHARE, _STEERED_SHARE = 0.6, 0.8
_DRAWS_FOR_A_CANDIDATE = 4  # of a single operator, whose draw costs a fifth of its screening


class Selection:
    """All candidates go through the backend's first steps, so its loud errors hide no others."""

    def __init__(self, engine: Engine, job: Job, recipe: Recipe, sample: Sample, seed: int) -> None:
        self._job, self._recipe, self._random = job, recipe, Random(seed)
        self._accepted: list[Chosen] = []
        self._by_message: dict[str, list[Chosen]] = defaultdict(list)
        count, drawn, started = job.programs * job.candidates, 0, time.monotonic()
        stream = chosen_programs(sample, seed, job.seen, among=1, bold_share=_BOLD_SHARE)
        if job.topic.kind == "operator" and job.seen:
            stream = _best_of_each(_DRAWS_FOR_A_CANDIDATE, stream, job)
        # Where most are rejected, one round would leave none to choose from.
        while drawn < count * _MAX_ROUNDS and len(self._accepted) < count * _ACCEPTED_SHARE:
            if not (candidates := list(itertools.islice(stream, count))):
                break
            drawn += len(candidates)
            self._screen(engine, candidates)
        self.candidate_seconds = (time.monotonic() - started) / max(drawn, 1)

    @property
    def is_all_rejected(self) -> bool:
        return not self._accepted

    def rejected(self, steering: Steering) -> Iterator[Chosen]:
        """One for each message. Many wrong shapes have the same, so it steers among them."""
        for alike in self._by_message.values():
            others = (c for c in alike[:_MAX_RIVALS] if not self._is_avoided(c.instance, steering))
            yield next(others, alike[0]) if len(alike) > 1 else alike[0]

    def _screen(self, engine: Engine, drawn: list[Chosen]) -> None:
        place, special_values = self._recipe.place, self._recipe.special_values
        drawn = _without_hangs(drawn, self._job.filed, engine.pool.info(place).name) or drawn
        models = [chosen.instance.model(special_values=special_values) for chosen in drawn]
        failures = engine.pool.screen(place, [model.SerializeToString() for model in models])
        for chosen, model, failure in itertools.zip_longest(drawn, models, failures):
            if failure:
                self._by_message[wording_of(failure.message, names_in(model))].append(chosen)
            else:
                self._accepted.append(chosen)

    def most_novel(self, count: int, steering: Steering) -> Iterator[Chosen]:
        """Of those that the backend accepted, mostly without known troubles."""
        coverage = PairCoverage(self._job.seen, self._job.recent)
        for start in range(min(count, len(self._accepted))):
            # A topic's first program may be its only one, and the first drawn is an ordinary one.
            rivals = self._accepted[start::count] if coverage.features else self._accepted[:1]
            rivals.sort(key=coverage.gain, reverse=True)
            best = rivals[0]
            if len(rivals) > 1 and self._random.random() < _STEERED_SHARE:
                best = next((r for r in rivals if not self._is_avoided(r.instance, steering)), best)
            coverage.add(best)
            yield best

    def _is_avoided(self, instance: Instance, steering: Steering) -> bool:
        ops = list({op.type for op in instance.program.ops})
        if not steering.concerns(set(ops)):
            return False
        trial = replace(self._recipe, data_sets=1).trial(instance)
        view = GraphView(trial.case.model, trial.case.reference.trace(trial.data_sets[0]))
        return steering.avoids(view, tag_features(instance.program.tags, ops))


def _best_of_each(count: int, stream: Iterator[Chosen], job: Job) -> Iterator[Chosen]:
    coverage = PairCoverage(job.seen, job.recent)
    while rivals := list(itertools.islice(stream, count)):
        coverage.add(best := max(rivals, key=coverage.gain))
        yield best


def _without_hangs(drawn: list[Chosen], filed: Iterable[Signature], backend: str) -> list[Chosen]:
    """To meet one again costs as much as a hundred checks."""
    hangs = [s.ops for s in filed if (s.backend, s.verdict) == (backend, Verdict.TIMEOUT)]
    return [
        chosen
        for chosen in drawn
        if not any(map({op.type for op in chosen.instance.program.ops}.issuperset, hangs))
    ]
