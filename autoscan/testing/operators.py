"""OperatorTest: a test of one operator's spec, on every place where the operator is valid."""

import unittest
from dataclasses import replace
from typing import Any, ClassVar

from autoscan.ops import IMAGE_LAYOUTS, find_spec, spec_of
from autoscan.places import Config, Place, PrecisionType, TargetType
from autoscan.programs.config import ProgramConfig
from autoscan.programs.schemas import why_onnx_is_too_old
from autoscan.runners.scan import ScanDefinition
from autoscan.search.plan import Plan
from autoscan.testing.base import AutoScanTest, Item

_FLOATS = (PrecisionType.FP32, PrecisionType.FP16)
_CPUS = (TargetType.X86, TargetType.ARM)


class OperatorTest(AutoScanTest):
    """Set `operator`. A subclass that declares places of its own runs on those alone."""

    operator: ClassVar[str] = ""

    def sample_program_configs(self, draw: Any) -> ProgramConfig:
        return spec_of(self.operator).draw_program(draw, self.place.precision, self.place.layout)

    def collect_places(self, config: Config) -> list[Place]:
        if reason := why_onnx_is_too_old(self.operator):
            raise unittest.SkipTest(reason)
        if not self._declarations:
            self._declare_every_valid_place(config)
            self.sampled_spec = spec_of(self.operator)
        places = super().collect_places(config)
        if (spec := self.sampled_spec) and spec.domain:
            tables = {n for n, t in config.tables.items() if t.has_operator(spec.op, spec.domain)}
            return [p for p in places if p.table in tables or p.variant in self.named_devices]
        return places

    def start_item(self, item: Item) -> None:
        op = spec.op if (spec := find_spec(self.operator)) else self.operator
        item.result.ops[op] = None
        item.result.details.subject = op
        super().start_item(item)

    def _definition(self, programs: int, quant: bool, passes: tuple[Any, ...]) -> ScanDefinition:
        if not self.operator:  # a subclass that draws its own programs may name none
            return super()._definition(programs, quant, passes)
        spec, depth = spec_of(self.operator), self._running().depth
        from_spec = type(self).sample_program_configs is OperatorTest.sample_program_configs
        table = self._running().engine.config.tables[self.place.table]
        plan = Plan.of(spec, depth, table, self.place, draws_large=from_spec) if depth else None
        return replace(super()._definition(programs, quant, passes), spec=spec, plan=plan)

    def _declare_every_valid_place(self, config: Config) -> None:
        spec = spec_of(self.operator)
        precisions = [*spec.precisions, *([PrecisionType.INT8] if spec.quantised else [])]
        targets = [TargetType.Host, *_CPUS, TargetType.OpenCL]
        self.enable_testing_on_place(targets, precisions, thread=[1, 4])
        devices = [
            table for table in config.tables.values() if table.target is TargetType.NNAdapter
        ]
        others = [TargetType.Metal, TargetType.CUDA, *([TargetType.NNAdapter] if devices else [])]
        self.enable_testing_on_place(others, precisions)
        for table in devices:  # on one thread, unless its table lists more
            more = [count for count in table.threads or () if count > 1]
            if more and (not self.named_devices or table.variant in self.named_devices):
                own = [Place(table.target, p, variant=table.variant) for p in precisions]
                self.enable_testing_on_place(places=own, thread=more)
        # A layout moves elements whatever their type, so two widths show all that it does.
        widths = [p for p in precisions if p in _FLOATS] or precisions[:1]
        for layout in spec.layouts:
            if layout in IMAGE_LAYOUTS:
                if widths[0] in _FLOATS:
                    self.enable_testing_on_place(TargetType.OpenCL, widths, layout)
            else:
                self.enable_testing_on_place(_CPUS, widths, layout, thread=[1, 4])
