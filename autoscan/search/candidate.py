"""A drawn program, and the features that it has."""

import functools
import itertools
import re
from collections.abc import Callable
from functools import cached_property

from autoscan.generate.cache import remembered
from autoscan.generate.features import GIVEN, labels
from autoscan.generate.stream import DrawnProgram, random_programs
from autoscan.generate.trials import Trial
from autoscan.ops import spec_of
from autoscan.ops.choices import Draw
from autoscan.places import PrecisionType
from autoscan.programs.instance import Instance
from autoscan.search.relevance import FREE_TEXT, MAX_NODES, Probe, probes_of

_FEWEST_DRAWS, _MOST_DRAWS = 30, 400
_TYPE = re.compile(r"[^=] (b?float|u?int|bool|object|complex)\w*$")


class Candidate:
    def __init__(self, chosen: DrawnProgram, make_trial: Callable[[Instance], Trial]) -> None:
        self.chosen, self._make_trial = chosen, make_trial

    @cached_property
    def trial(self) -> Trial:
        return self._make_trial(self.chosen.instance)

    @cached_property
    def features(self) -> dict[str, Probe | None]:
        return _features_of(self.chosen)


def _features_of(chosen: DrawnProgram) -> dict[str, Probe | None]:
    """By label. One with a probe may be there and not matter."""
    probes = probes_of(chosen.instance)
    if len(chosen.instance.program.ops) > MAX_NODES:  # nothing tells whether a setting matters
        return dict.fromkeys(sorted(labels(chosen.features.difference(probes))))
    found = (
        f for f in chosen.features.union(probes) if f.aspect not in FREE_TEXT or f.value == GIVEN
    )
    return dict(sorted((str(feature), probes.get(feature)) for feature in found))


@functools.cache
def features_of_operator(name: str, precision: PrecisionType) -> frozenset[str]:
    """All that its spec draws, whatever the seed and the place.

    They are drawn in its first precision. For another, those that name a type are left out.
    """
    if precision is spec_of(name).precisions[0]:
        return remembered(f"features {name}", lambda: _drawn_features(name))
    first = features_of_operator(name, spec_of(name).precisions[0])
    return frozenset(label for label in first if not _TYPE.search(label))


def _drawn_features(name: str) -> frozenset[str]:
    """From so many draws that the second half brought none."""
    spec, found, last_news = spec_of(name), set[str](), 0

    def sample(draw: Draw, seed: int) -> Instance:
        precision = spec.precisions[0]
        return Instance(spec.draw_program(draw, precision), precision, seed)

    for count, chosen in enumerate(itertools.islice(random_programs(sample, 0), _MOST_DRAWS), 1):
        if not (own := _features_of(chosen).keys()) <= found:
            found, last_news = found | own, count
        if count >= max(_FEWEST_DRAWS, 2 * last_news):
            break
    return frozenset(found)
