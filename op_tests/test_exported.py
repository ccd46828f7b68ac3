"""Programs as exporters write them. These are samples: `autoscan fuzz` goes deep."""

import pytest
from hypothesis import strategies as st

from autoscan import AutoScanTest, TargetType, operator_programs, random_graphs
from autoscan.generate.blocks import draw_block
from autoscan.generate.outlining import with_functions
from autoscan.generate.symbolic import with_symbols
from autoscan.ops import all_specs
from autoscan.ops.exported import all_blocks

PROGRAMS = {TargetType.Host: 25, TargetType.X86: 5, TargetType.ARM: 2, TargetType.OpenCL: 2}


class ExportTest(AutoScanTest):
    targets = tuple(PROGRAMS)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place(self.targets)

    def collect_places(self, config):
        return [*super().collect_places(config), *config.devices]

    def start_item(self, item):
        # Or reports would name an item of one program after that program's operator.
        item.result.details.subject = type(self).__name__.removeprefix("Test")
        super().start_item(item)

    def test(self):
        self.run_and_statis(max_examples=PROGRAMS.get(self.place.target, 10))


def operator_or_graph(draw):
    if draw(st.integers(0, 3)) == 3:
        return draw(random_graphs(max_ops=6))
    spec = all_specs()[draw(st.sampled_from(sorted(all_specs())))]
    return draw(operator_programs(spec.op, precision=spec.precisions[0]))


class TestSymbolicDimensions(ExportTest):
    def sample_program_configs(self, draw):
        return with_symbols(draw, operator_or_graph(draw), self.place.precision)


class TestBlocks(ExportTest):
    """Transformers, quantised layers, loops, and arithmetic on sizes: a sample of all of them."""

    def sample_program_configs(self, draw):
        return draw_block(draw, draw(st.sampled_from(sorted(all_blocks()))), self.place.precision)


class TestEachBlock(ExportTest):
    """pass_tests/test_near_misses.py has their variations."""

    targets = (TargetType.Host, TargetType.X86)

    @pytest.mark.parametrize("block", sorted(all_blocks()))
    def test(self, block):
        self.block = block
        self.run_and_statis(max_examples=10 if self.place.target is TargetType.Host else 3)

    def sample_program_configs(self, draw):
        return draw_block(draw, self.block, self.place.precision)


class TestLocalFunctions(ExportTest):
    def sample_program_configs(self, draw):
        return with_functions(draw, operator_or_graph(draw))
