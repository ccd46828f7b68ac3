"""Near misses of every pattern and exporter block, through all of ONNX Runtime's optimisers, and
through ONNX-to-ONNX ones."""

import pytest

from autoscan import AutoScanTest, FusePassAutoScanTest, TargetType
from autoscan.generate.blocks import draw_block
from autoscan.ops.exported import all_blocks
from autoscan.ops.patterns import all_patterns

# A pattern has some 25 kinds of variation, and each of them several sites. A block is four times
# as long, and an ONNX-to-ONNX optimiser five times as slow.
PATTERNS_ON_HOST, BLOCKS_ON_HOST, ON_AN_OPTIMISER = 150, 60, 30


class OnOptimisers:
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place(TargetType.Host)

    def collect_places(self, config):
        return [*super().collect_places(config), *config.optimizers]

    def run_programs(self, on_host):
        is_host = self.place.target is TargetType.Host
        self.run_and_statis(max_examples=on_host if is_host else ON_AN_OPTIMISER)


class TestNearMisses(OnOptimisers, FusePassAutoScanTest):
    near_misses = 1

    @pytest.mark.parametrize("pattern", sorted(all_patterns()))
    def test(self, pattern):
        self.pattern = pattern
        self.run_programs(PATTERNS_ON_HOST)


class TestVariedBlocks(OnOptimisers, AutoScanTest):
    @pytest.mark.parametrize("block", sorted(all_blocks()))
    def test(self, block):
        self.block = block
        self.run_programs(BLOCKS_ON_HOST)

    def sample_program_configs(self, draw):
        return draw_block(draw, self.block, self.place.precision, near=True)
