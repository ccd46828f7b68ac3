"""Near misses of every pattern, through all of ONNX Runtime's optimisers, and ONNX-to-ONNX ones."""

import pytest

from autoscan import FusePassAutoScanTest, TargetType
from autoscan.ops.patterns import all_patterns


class TestNearMisses(FusePassAutoScanTest):
    near_misses = 1

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place(TargetType.Host)

    def collect_places(self, config):
        return [*super().collect_places(config), *config.optimizers]

    @pytest.mark.parametrize("pattern", sorted(all_patterns()))
    def test(self, pattern):
        self.pattern = pattern
        self.run_and_statis(max_examples=30)
