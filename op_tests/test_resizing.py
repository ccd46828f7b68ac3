from autoscan import OperatorTest


class TestUpsample(OperatorTest):
    operator = "Upsample"


class TestResize(OperatorTest):
    operator = "Resize"
