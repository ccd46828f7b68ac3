"""Arithmetic, comparisons and logic on operands that broadcast."""

from autoscan import OperatorTest


class TestAdd(OperatorTest):
    operator = "Add"


class TestSub(OperatorTest):
    operator = "Sub"


class TestMul(OperatorTest):
    operator = "Mul"


class TestAnd(OperatorTest):
    operator = "And"


class TestOr(OperatorTest):
    operator = "Or"


class TestXor(OperatorTest):
    operator = "Xor"


class TestBitwiseAnd(OperatorTest):
    operator = "BitwiseAnd"


class TestBitwiseOr(OperatorTest):
    operator = "BitwiseOr"


class TestBitwiseXor(OperatorTest):
    operator = "BitwiseXor"


class TestEqual(OperatorTest):
    operator = "Equal"


class TestLess(OperatorTest):
    operator = "Less"


class TestLessOrEqual(OperatorTest):
    operator = "LessOrEqual"


class TestGreater(OperatorTest):
    operator = "Greater"


class TestGreaterOrEqual(OperatorTest):
    operator = "GreaterOrEqual"


class TestDiv(OperatorTest):
    operator = "Div"


class TestMod(OperatorTest):
    operator = "Mod"


class TestPow(OperatorTest):
    operator = "Pow"


class TestBitShift(OperatorTest):
    operator = "BitShift"


class TestSum(OperatorTest):
    operator = "Sum"


class TestMean(OperatorTest):
    operator = "Mean"


class TestMax(OperatorTest):
    operator = "Max"


class TestMin(OperatorTest):
    operator = "Min"


class TestWhere(OperatorTest):
    operator = "Where"
