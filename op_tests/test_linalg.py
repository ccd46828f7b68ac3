from autoscan import OperatorTest


class TestMatMul(OperatorTest):
    operator = "MatMul"


class TestGemm(OperatorTest):
    operator = "Gemm"


class TestEinsum(OperatorTest):
    operator = "Einsum"


class TestDet(OperatorTest):
    operator = "Det"
