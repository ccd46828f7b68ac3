from autoscan import OperatorTest


class TestRoiAlign(OperatorTest):
    operator = "RoiAlign"


class TestMaxRoiPool(OperatorTest):
    operator = "MaxRoiPool"


class TestNonMaxSuppression(OperatorTest):
    operator = "NonMaxSuppression"
