from autoscan import OperatorTest


class TestQuantizeLinear(OperatorTest):
    operator = "QuantizeLinear"


class TestDequantizeLinear(OperatorTest):
    operator = "DequantizeLinear"


class TestDynamicQuantizeLinear(OperatorTest):
    operator = "DynamicQuantizeLinear"


class TestQLinearConv(OperatorTest):
    operator = "QLinearConv"


class TestQLinearMatMul(OperatorTest):
    operator = "QLinearMatMul"


class TestConvInteger(OperatorTest):
    operator = "ConvInteger"


class TestMatMulInteger(OperatorTest):
    operator = "MatMulInteger"
