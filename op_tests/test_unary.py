"""Functions of one element."""

from autoscan import OperatorTest


class TestAbs(OperatorTest):
    operator = "Abs"


class TestNeg(OperatorTest):
    operator = "Neg"


class TestSign(OperatorTest):
    operator = "Sign"


class TestCeil(OperatorTest):
    operator = "Ceil"


class TestFloor(OperatorTest):
    operator = "Floor"


class TestRound(OperatorTest):
    operator = "Round"


class TestReciprocal(OperatorTest):
    operator = "Reciprocal"


class TestSqrt(OperatorTest):
    operator = "Sqrt"


class TestErf(OperatorTest):
    operator = "Erf"


class TestExp(OperatorTest):
    operator = "Exp"


class TestExpm1(OperatorTest):
    operator = "Expm1"


class TestLog(OperatorTest):
    operator = "Log"


class TestLog1p(OperatorTest):
    operator = "Log1p"


class TestNot(OperatorTest):
    operator = "Not"


class TestBitwiseNot(OperatorTest):
    operator = "BitwiseNot"


class TestSin(OperatorTest):
    operator = "Sin"


class TestCos(OperatorTest):
    operator = "Cos"


class TestTan(OperatorTest):
    operator = "Tan"


class TestAtan(OperatorTest):
    operator = "Atan"


class TestSinh(OperatorTest):
    operator = "Sinh"


class TestCosh(OperatorTest):
    operator = "Cosh"


class TestTanh(OperatorTest):
    operator = "Tanh"


class TestAsinh(OperatorTest):
    operator = "Asinh"


class TestAcosh(OperatorTest):
    operator = "Acosh"


class TestAsin(OperatorTest):
    operator = "Asin"


class TestAcos(OperatorTest):
    operator = "Acos"


class TestAtanh(OperatorTest):
    operator = "Atanh"


class TestIsNaN(OperatorTest):
    operator = "IsNaN"


class TestIsInf(OperatorTest):
    operator = "IsInf"
