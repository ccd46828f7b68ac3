from autoscan import OperatorTest


class TestQLinearAdd(OperatorTest):
    operator = "com.microsoft.QLinearAdd"


class TestQLinearMul(OperatorTest):
    operator = "com.microsoft.QLinearMul"


class TestQLinearSigmoid(OperatorTest):
    operator = "com.microsoft.QLinearSigmoid"


class TestQLinearLeakyRelu(OperatorTest):
    operator = "com.microsoft.QLinearLeakyRelu"


class TestQLinearSoftmax(OperatorTest):
    operator = "com.microsoft.QLinearSoftmax"


class TestQLinearAveragePool(OperatorTest):
    operator = "com.microsoft.QLinearAveragePool"


class TestQLinearGlobalAveragePool(OperatorTest):
    operator = "com.microsoft.QLinearGlobalAveragePool"


class TestNhwcMaxPool(OperatorTest):
    operator = "com.microsoft.NhwcMaxPool"


class TestQLinearConcat(OperatorTest):
    operator = "com.microsoft.QLinearConcat"


class TestQLinearWhere(OperatorTest):
    operator = "com.microsoft.QLinearWhere"


class TestContribQLinearConv(OperatorTest):
    operator = "com.microsoft.QLinearConv"
