"""Run it in this folder, where places.toml names the backend."""

from autoscan import OperatorTest, TargetType


class TestAdd(OperatorTest):
    operator = "Add"

    def __init__(self):
        self.enable_testing_on_place(TargetType.NNAdapter)
        self.enable_devices_on_nnadapter("numpy")


class TestMul(TestAdd):
    operator = "Mul"


class TestRelu(TestAdd):
    operator = "Relu"
