from autoscan import OperatorTest


class TestMatMulNBits(OperatorTest):
    operator = "com.microsoft.MatMulNBits"


class TestGatherBlockQuantized(OperatorTest):
    operator = "com.microsoft.GatherBlockQuantized"


class TestDynamicQuantizeMatMul(OperatorTest):
    operator = "com.microsoft.DynamicQuantizeMatMul"


class TestMatMulIntegerToFloat(OperatorTest):
    operator = "com.microsoft.MatMulIntegerToFloat"


class TestQGemm(OperatorTest):
    operator = "com.microsoft.QGemm"


class TestContribQuantizeLinear(OperatorTest):
    operator = "com.microsoft.QuantizeLinear"


class TestContribDequantizeLinear(OperatorTest):
    operator = "com.microsoft.DequantizeLinear"
