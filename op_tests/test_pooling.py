from autoscan import OperatorTest


class TestMaxPool(OperatorTest):
    operator = "MaxPool"


class TestAveragePool(OperatorTest):
    operator = "AveragePool"


class TestLpPool(OperatorTest):
    operator = "LpPool"


class TestGlobalMaxPool(OperatorTest):
    operator = "GlobalMaxPool"


class TestGlobalAveragePool(OperatorTest):
    operator = "GlobalAveragePool"


class TestGlobalLpPool(OperatorTest):
    operator = "GlobalLpPool"


class TestMaxUnpool(OperatorTest):
    operator = "MaxUnpool"
