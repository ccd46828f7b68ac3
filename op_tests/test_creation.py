from autoscan import OperatorTest


class TestConstant(OperatorTest):
    operator = "Constant"


class TestConstantOfShape(OperatorTest):
    operator = "ConstantOfShape"


class TestRange(OperatorTest):
    operator = "Range"


class TestEyeLike(OperatorTest):
    operator = "EyeLike"
