"""How many programs the standard profile gives one operator on one place."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from autoscan.generate.features import features_in_schema
from autoscan.ops.registry import IMAGE_LAYOUTS, Spec
from autoscan.places import Place, Table
from autoscan.places.sampling import Depth, bucket
from autoscan.programs.data import LARGE_ELEMENTS
from autoscan.programs.models import InvalidProgram
from autoscan.search.candidate import Candidate, features_of_operator
from autoscan.search.selector import Quota

# Features combine, so an operator with many gets more than its share of the programs: about
# features² / (features + this).
_FEATURES_FOR_HALF = 130
_FEWEST_IN_FULL, _MOST_IN_FULL, _MOST_IF_CAPPED = 3, 100, 5
_REFUSALS_IN_FULL = 24  # a backend that takes one program in eight is not given up
_FEWEST_TILED = 32 * 32
_LARGE_DRAWS, _LARGE_CANDIDATES, _MAX_LARGE_ELEMENTS = 60, 3, 3 * LARGE_ELEMENTS


@dataclass(frozen=True)
class Plan:
    spec: Spec
    depth: Depth
    factor: float = 1  # the table's `program_factor`
    draws_large: bool = True  # not if the test draws its programs itself

    @classmethod
    def of(
        cls, spec: Spec, depth: Depth, table: Table, place: Place, *, draws_large: bool = True
    ) -> "Plan":
        """What no batch makes cheap gets no factor: an image's kernel, or an operator that is
        slow to lower."""
        factor = table.program_factor
        if place.layout in IMAGE_LAYOUTS or (spec.is_slow_to_compile and table.is_compiler):
            factor = min(factor, 1)
        return cls(spec, depth, factor, draws_large)

    @property
    def quota(self) -> Quota:
        if self.depth is not Depth.FULL:
            return Quota(self._small_programs(0), patience=_MOST_IF_CAPPED)
        sought = features_of_operator(self.spec.name, self.spec.precisions[0])
        programs = self._small_programs(len(sought))
        return Quota(programs, patience=_REFUSALS_IN_FULL, seeking=programs // 2 + 2, sought=sought)

    def _small_programs(self, features: int) -> int:
        in_full = features**2 / (features + _FEATURES_FOR_HALF)
        counts = {
            Depth.FULL: min(max(in_full, _FEWEST_IN_FULL), _MOST_IN_FULL),
            Depth.CAPPED: min(2 + self._settings // 8, _MOST_IF_CAPPED),
            Depth.SHARED: 1 + self.spec.is_core,
            Depth.BRIEF: 1,
            Depth.THREADS: 0 if self.large_programs else 1,
        }
        # Rounded up for some operators and down for others, so that the total follows the factor.
        count = math.floor(counts[self.depth] * self.factor + bucket(self.spec.name, 100) / 100)
        return max(count, bool(counts[self.depth]))

    @property
    def _settings(self) -> int:
        return len(set().union(*map(features_in_schema, self.spec.schemas.values())))

    @property
    def large_programs(self) -> int:
        is_shallow = self.depth in (Depth.BRIEF, Depth.CAPPED)
        if is_shallow or not self.draws_large or self.spec.stays_small:
            return 0
        return int(self.depth is not Depth.SHARED or self.spec.is_core)

    @property
    def tiled_programs(self) -> int:
        """An elementwise kernel is one loop. The others may split, tile or reduce."""
        spec = self.spec
        if not self.draws_large or spec.stays_small or spec.is_elementwise:
            return 0
        if spec.is_core:  # on every table, since each has its own schedules for these
            return {Depth.FULL: 4, Depth.BRIEF: 0, Depth.THREADS: 1}.get(self.depth, 2)
        return int(self.depth is Depth.FULL)

    @property
    def expected_programs(self) -> int:
        """Without a draw, for the estimate of a run's time."""
        return self._small_programs(3 * self._settings) + self.large_programs + self.tiled_programs

    def tiled_candidates(self, drawn: Iterator[Candidate]) -> Iterator[Candidate]:
        for each in itertools.islice(drawn, _LARGE_DRAWS // 3):
            is_cheap = self.spec.cost_of(each.chosen.instance.program) == 1
            if is_cheap and _FEWEST_TILED <= max(_sizes(each)) <= LARGE_ELEMENTS:
                yield each

    def large_candidates(self, drawn: Iterator[Candidate]) -> list[list[Candidate]]:
        """A few for each large program. The first have the smallest results: long reductions."""
        if not (count := self.large_programs):
            return []
        sized = ((_sizes(each), each) for each in itertools.islice(drawn, _LARGE_DRAWS))
        fitting = (
            (result / max(operand, 1), each)
            for (operand, result), each in sized
            if LARGE_ELEMENTS <= max(operand, result) <= _MAX_LARGE_ELEMENTS
            and self.spec.cost_of(each.chosen.instance.program) == 1
        )
        found = sorted(itertools.islice(fitting, _LARGE_CANDIDATES * count), key=lambda f: f[0])
        step = math.ceil(len(found) / count) or 1
        return [[c for _, c in found[at : at + step]] for at in range(0, len(found), step)]


def _sizes(candidate: Candidate) -> tuple[int, int]:
    """The elements of its largest operand and result; 0 if its data could show no fault."""
    instance = candidate.chosen.instance
    tensors = instance.program.tensors.values()
    generated = [tensor for tensor in tensors if tensor.is_generated and tensor.shape]
    if any(0 in each.shape or each.values.fill in ("zeros", "ones") for each in generated):
        return 0, 0
    try:
        results = [math.prod(shape) for shape in instance.result_shapes()]
    except InvalidProgram:  # a setting that suits a small tensor only, such as an int8 depth
        return 0, 0
    return max((math.prod(each.shape) for each in tensors), default=0), max(results, default=0)
