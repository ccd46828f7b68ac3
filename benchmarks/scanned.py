"""autoscan's side of the benchmarks, as a user's tests."""

from typing import Any

from programs import draw_program

from autoscan import AutoScanTest, ProgramConfig, TargetType


class TestStatic(AutoScanTest):
    def __init__(self) -> None:
        targets = [TargetType.Host, TargetType.X86, TargetType.ARM, TargetType.OpenCL]
        self.enable_testing_on_place(targets, thread=[1, 4])

    def sample_program_configs(self, draw: Any) -> ProgramConfig:
        return draw_program(draw)


class TestOneDataSet(TestStatic):
    data_sets = 1


class TestDynamic(TestStatic):
    dynamic_shapes = True


# Several tests, so that two workers have items to share. Each name draws other programs.
for _number in range(24):
    globals()[f"TestPart{_number}"] = type(f"TestPart{_number}", (TestStatic,), {})
