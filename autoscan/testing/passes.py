"""FusePassAutoScanTest."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from autoscan.errors import UsageError
from autoscan.ops.choices import Choices, Draw
from autoscan.ops.patterns import Pattern, is_near_miss, near_miss, pattern_of
from autoscan.places import Config, Place, PrecisionType, TargetType
from autoscan.places.config import ORT_ON_ARM
from autoscan.programs.config import ProgramConfig
from autoscan.records.checks import Case
from autoscan.runners.scan import ScanDefinition
from autoscan.testing.base import AutoScanTest
from autoscan.testing.predictors import Predictor, for_target

# Not 0, so that either scan can redraw a failure that the other one saved.
_ALMOST_NEVER = 1e-12
# A shorter run may miss what a pass looks for by chance.
_ENOUGH_TO_FIRE = 15


class FusePassAutoScanTest(AutoScanTest):
    """A test of graph passes: the result is right, `op_list` is left, and the passes did that."""

    # A Pattern or its name, in place of `sample_program_configs`.
    pattern: Pattern | str | None = None
    # In place of the op_list of `sample_predictor_configs`, and of `run_and_statis`'s passes.
    op_list: Any = None
    passes: Any = None
    # Whether no operator may be left beyond `op_list`.
    exact_ops: ClassVar[bool] = False
    # The share of the programs that are near misses. By default 0.6 with a `pattern`, else 0.
    near_misses: ClassVar[float | None] = None
    # Whether the item fails unless the backend says that each named pass changed some program.
    must_fire: ClassVar[bool] = False

    def sample_program_configs(self, draw: Any) -> ProgramConfig:
        if self.pattern is None:
            return super().sample_program_configs(draw)
        return self._from_pattern(draw, near=False)

    def run_and_statis(
        self,
        quant: bool = False,
        max_examples: int | None = None,
        reproduce: Any = None,
        min_success_num: int = 1,
        passes: Any = None,
    ) -> None:
        passes = self.passes if passes is None else passes
        super().run_and_statis(quant, max_examples, reproduce, min_success_num, passes)
        result = self._running().result
        if self.must_fire and result.matched_programs >= _ENOUGH_TO_FIRE:
            for each in for_target(passes, self.place.target):
                name = getattr(each, "__name__", str(each)).partition("(")[0]
                if name in result.passes and not result.fired[name]:
                    result.complaint = f"{name} changed none of {result.programs} programs."
            self._conclude()

    def _from_pattern(self, draw: Draw, *, near: bool) -> ProgramConfig:
        chosen = (
            self.pattern if isinstance(self.pattern, Pattern) else pattern_of(str(self.pattern))
        )
        return chosen.draw_program(draw, self._precision, near=near)

    @property
    def _precision(self) -> PrecisionType:
        precision = self.place.precision
        return PrecisionType.FP32 if self._is_quantised and not precision.is_float else precision

    def _definition(self, programs: int, quant: bool, passes: tuple[Any, ...]) -> ScanDefinition:
        self._is_quantised = bool(quant)
        definition = super()._definition(programs, quant, passes)
        own = self._own_predictor().expected_ops(self.place.target)

        def complete(case: Case, program: ProgramConfig) -> Case:
            case = definition.complete(case, program)
            is_varied = program is not None and is_near_miss(program)  # a model has no program
            expected = None if is_varied else own or case.expected_ops
            if expected:
                expected = replace(expected, exact=self.exact_ops, due_to_passes=bool(passes))
            return replace(case, expected_ops=expected)

        name = (
            f"{definition.name} {self.pattern}"
            if isinstance(self.pattern, str)
            else definition.name
        )
        return replace(definition, name=name, complete=complete)

    def _own_predictor(self) -> Predictor:
        return Predictor(op_list=self.op_list)

    def _scan(self, definition: ScanDefinition) -> None:
        result = self._running().result
        share = 0.6 * (self.pattern is not None) if self.near_misses is None else self.near_misses
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise UsageError(f"near_misses is a share from 0 to 1, not {share!r}.")
        if not share:
            super()._scan(definition)
            return
        needed = result.min_matches - result.matched_programs
        exact = min(max(math.ceil(definition.programs * (1 - share)), needed), definition.programs)
        super()._scan(replace(definition, programs=exact, sample=self._sampler(_ALMOST_NEVER)))
        # Near misses must not make up for a pattern that never matched.
        if result.conclusion()[0] == "passed" and definition.reproduce is None:
            before, sample = result.programs, self._sampler(1 - _ALMOST_NEVER)
            rest = replace(
                definition, programs=definition.programs - exact, sample=sample, pinned=()
            )
            super()._scan(rest)
            result.details.near_misses = result.programs - before

    def _sampler(self, chance_of_near_miss: float) -> Callable[[Draw], ProgramConfig]:
        def sample(draw: Draw) -> ProgramConfig:
            if not Choices(draw).chance(chance_of_near_miss):
                return self.sample_program_configs(draw)
            if self.pattern is not None:
                return self._from_pattern(draw, near=True)
            return near_miss(draw, self.sample_program_configs(draw), self._precision)

        return sample


class _BackendPassTest(FusePassAutoScanTest):
    """`op_list` has the backend's own names, and is all that may be left."""

    targets: ClassVar[tuple[TargetType, ...]] = ()
    exact_ops = True

    def collect_places(self, config: Config) -> list[Place]:
        if not self._declarations:
            self.enable_testing_on_place(self.targets)
        return super().collect_places(config)

    def _own_predictor(self) -> Predictor:
        if self.op_list is None or isinstance(self.op_list, Mapping):
            return super()._own_predictor()
        return Predictor(op_list={self.place.target: self.op_list})


class OrtPassTest(_BackendPassTest):
    """A test of ONNX Runtime's optimisers. Unless it declares places, it runs on fp32."""

    targets = (TargetType.Host,)


class TvmPassTest(_BackendPassTest):
    """A test of TVM's passes. Unless it declares places, it runs on fp32 on all three targets."""

    targets = (TargetType.X86, TargetType.ARM, TargetType.OpenCL)

    def collect_places(self, config: Config) -> list[Place]:
        without_tvm = {name for name, table in config.tables.items() if table.backend == ORT_ON_ARM}
        return [place for place in super().collect_places(config) if place.table not in without_tvm]
