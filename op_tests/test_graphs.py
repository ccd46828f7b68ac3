"""Random graphs of up to 20 nodes. `autoscan fuzz` runs many more, in every layout."""

from autoscan import AutoScanTest, TargetType, random_graphs


class TestRandomGraphs(AutoScanTest):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        # The graphs for fp32 have the other types too.
        targets = [TargetType.Host, TargetType.X86, TargetType.ARM, TargetType.OpenCL]
        self.enable_testing_on_place(targets, thread=[1, 4])

    def collect_places(self, config):
        return [*super().collect_places(config), *config.optimizers]

    def sample_program_configs(self, draw):
        return draw(random_graphs(precision=self.place.precision))
