from autoscan import OperatorTest


class TestBlockedQuantizeLinear(OperatorTest):
    operator = "BlockedQuantizeLinear"


class TestBlockedDequantizeLinear(OperatorTest):
    operator = "BlockedDequantizeLinear"
