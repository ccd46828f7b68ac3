"""Drawing many programs, and choosing the ones that add features and pairs of features."""

import functools
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from autoscan.generate.drawing import ChoiceSequence, Drawn, draw_again, draw_random
from autoscan.generate.features import Features, features_of, labels
from autoscan.generate.scarce import ScarceDraws
from autoscan.ops.choices import Draw
from autoscan.programs.instance import Instance

Sample = Callable[[Draw, int], Instance]  # from the draw function, and the seed of the data

_CANDIDATES, _FIRST_CANDIDATES = 3, 12
_PATIENCE = 400  # draws in a row that bring nothing new, before the strategy counts as used up
_MAX_PAIRED_FEATURES = 24
_SATURATED_AFTER = 50  # programs in a row without a new feature or pair: rivals no longer pay


@dataclass(frozen=True)
class Chosen:
    instance: Instance
    choices: ChoiceSequence
    features: Features
    nodes: tuple[Any, ...] = ()

    @classmethod
    def of(cls, drawn: Drawn[Instance]) -> "Chosen":
        return cls(drawn.value, drawn.choices, features_of(drawn.value), drawn.nodes)

    @cached_property
    def labels(self) -> frozenset[str]:
        return labels(self.features)


class Novelty:
    """How much a program would add to the earlier ones. `seen` counts their features."""

    def __init__(self, seen: Mapping[str, int] | None) -> None:
        self.counts: Counter[str] = Counter(seen)
        self._pairs: set[int] = set()
        self._barren = 0

    def of(self, chosen: Chosen) -> float:
        # Shares, not sums: the program with the most oddities is the likeliest to be refused.
        pairs = _pairs(chosen.labels)
        rarity = math.fsum(1 / (1 + self.counts[feature]) ** 2 for feature in chosen.labels)
        return rarity / len(chosen.labels) + len(pairs - self._pairs) / (1 + len(pairs))

    def add(self, chosen: Chosen) -> None:
        known = len(self.counts) + len(self._pairs)
        self.counts.update(chosen.labels)
        self._pairs |= _pairs(chosen.labels)
        self._barren = 0 if len(self.counts) + len(self._pairs) > known else self._barren + 1

    @property
    def is_saturated(self) -> bool:
        return self._barren >= _SATURATED_AFTER


def seed_from(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


def chosen_again(sample: Sample, data_seed: int, choices: ChoiceSequence) -> Chosen | None:
    drawn = draw_again(lambda draw: sample(draw, data_seed), choices)
    return Chosen.of(drawn) if drawn else None


def chosen_programs(
    sample: Sample,
    seed: int,
    seen: Mapping[str, int] | None = None,
    among: int = _CANDIDATES,
    bold_share: float = 0.0,
    *,
    persistent: bool = False,
) -> Iterator[Chosen]:
    """The sequence depends on the arguments alone, not on how much of it is taken.

    Each is the most novel `among` so many. `seen` counts the features of earlier sequences.
    In `bold_share` of the draws, rare turns are common. If `persistent`, it goes on with a
    strategy that rejects nearly every draw.
    """
    random = Random(seed)
    taken: set[int] = set()
    novelty = Novelty(seen)
    scarce = ScarceDraws(random)

    def candidate() -> Chosen | None:
        for _ in range(_PATIENCE):
            data_seed = random.getrandbits(32)
            seeded = functools.partial(_with_seed, sample, data_seed)
            if not persistent:
                drawn = draw_random(seeded, random, bold=data_seed < bold_share * 2**32)
            elif (drawn := scarce.draw(seeded)) is None and scarce.is_hopeless:
                break
            if drawn and hash(repr(drawn.choices)) not in taken:
                return Chosen.of(drawn)
        return None

    while True:
        rivals = 1 if scarce.is_scarce or novelty.is_saturated else among
        count = rivals if novelty.counts else _FIRST_CANDIDATES
        candidates = list(itertools.islice(iter(candidate, None), count))
        if not candidates:
            return
        key = novelty.of if novelty.counts else _is_ordinary
        best = max(candidates, key=key) if count > 1 else candidates[0]
        taken.add(hash(repr(best.choices)))
        novelty.add(best)
        yield best


def random_programs(sample: Sample, seed: int, flags: int) -> Iterator[Chosen]:
    """Distinct ones, as they come. `flags` go into their data seeds."""
    random, taken, barren = Random(seed), set(), 0
    while barren < _PATIENCE:
        data_seed = random.getrandbits(32) | flags
        drawn = draw_random(lambda draw: sample(draw, data_seed), random)  # noqa: B023
        barren += 1
        if drawn and (key := repr(drawn.choices)) not in taken:
            taken.add(key)
            barren = 0
            yield Chosen.of(drawn)


def _with_seed(sample: Sample, data_seed: int, draw: Draw) -> Instance:
    return sample(draw, data_seed)


def _pairs(features: frozenset[str]) -> set[int]:
    return set(map(hash, itertools.combinations(sorted(features)[:_MAX_PAIRED_FEATURES], 2)))


def _is_ordinary(chosen: Chosen) -> tuple[bool, bool, bool, bool]:
    """The first program may be the only one, so it should compute on real data at run time."""
    program = chosen.instance.program
    shapes = [tensor.shape for tensor in program.inputs.values()]
    return (
        bool(shapes) and not any(0 in tensor.shape for tensor in program.tensors.values()),
        all(tensor.data is None for tensor in program.inputs.values()),
        any(math.prod(size if isinstance(size, int) else 2 for size in s) > 8 for s in shapes),
        chosen.instance.opset <= 22,
    )
