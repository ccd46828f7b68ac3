"""Near misses of every pattern and exporter block, through all of ONNX Runtime's optimisers, and
through ONNX-to-ONNX ones. ONNX Runtime also gets every operator in its surroundings."""

from dataclasses import replace

import onnx
import pytest

from autoscan import AutoScanTest, FusePassAutoScanTest, PrecisionType, TargetType
from autoscan.generate.blocks import draw_block
from autoscan.ops import all_specs
from autoscan.ops.exported import all_blocks
from autoscan.ops.patterns import all_patterns, in_surroundings
from autoscan.programs.dataflow import is_random

# A pattern has some 25 kinds of variation, and each of them several sites. A block is four times
# as long, and an ONNX-to-ONNX optimiser five times as slow.
PATTERNS_ON_HOST, BLOCKS_ON_HOST, ON_AN_OPTIMISER = 150, 60, 30
# Optimisers have rules for what models are made of, and those depend on its settings.
MUCH_USED = """Reshape Slice Gather Concat Split Squeeze Unsqueeze Flatten Expand Tile Pad Transpose
Resize TopK ArgMax ReduceMean ReduceSum ReduceMax Softmax Cast Clip Where Add Mul MatMul Gemm Conv
ConvTranspose MaxPool AveragePool BatchNormalization LayerNormalization InstanceNormalization"""
MUCH_USED_OPERATORS, OTHER_OPERATORS = 250, 30
ON_FLOATS = [
    op
    for op, spec in all_specs().items()
    if PrecisionType.FP32 in spec.precisions
    if not is_random(onnx.NodeProto(op_type=op))  # nothing that follows it could be compared
]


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


class TestSurroundedOperators(AutoScanTest):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place(TargetType.Host)

    @pytest.mark.parametrize("operator", ON_FLOATS)
    def test(self, operator):
        self.spec = all_specs()[operator]
        is_much_used = operator in MUCH_USED.split()
        self.run_and_statis(max_examples=MUCH_USED_OPERATORS if is_much_used else OTHER_OPERATORS)

    def sample_program_configs(self, draw):
        return in_surroundings(draw, self.spec, self.place.precision)

    def _definition(self, programs, quant, passes):
        """With its spec, an operator that is newer than the backend's release is left out."""
        return replace(super()._definition(programs, quant, passes), spec=self.spec)
