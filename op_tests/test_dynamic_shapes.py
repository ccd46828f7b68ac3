"""One build with symbolic dimensions, run on many shapes."""

from autoscan import OperatorTest, TargetType


class DynamicTest(OperatorTest):
    dynamic_shapes = True

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        targets = [TargetType.Host, TargetType.X86, TargetType.ARM, TargetType.OpenCL]
        self.enable_testing_on_place(targets, thread=[1, 4])

    def collect_places(self, config):
        return [*super().collect_places(config), *config.devices]

    def test(self):
        self.run_and_statis(max_examples=1)  # it runs on 36 shapes


class TestDynamicAdd(DynamicTest):
    operator = "Add"


class TestDynamicConv(DynamicTest):
    operator = "Conv"


class TestDynamicMatMul(DynamicTest):
    operator = "MatMul"


class TestDynamicSoftmax(DynamicTest):
    operator = "Softmax"
