from autoscan import OperatorTest


class TestReduceSum(OperatorTest):
    operator = "ReduceSum"


class TestReduceMean(OperatorTest):
    operator = "ReduceMean"


class TestReduceProd(OperatorTest):
    operator = "ReduceProd"


class TestReduceMax(OperatorTest):
    operator = "ReduceMax"


class TestReduceMin(OperatorTest):
    operator = "ReduceMin"


class TestReduceL1(OperatorTest):
    operator = "ReduceL1"


class TestReduceL2(OperatorTest):
    operator = "ReduceL2"


class TestReduceSumSquare(OperatorTest):
    operator = "ReduceSumSquare"


class TestReduceLogSum(OperatorTest):
    operator = "ReduceLogSum"


class TestReduceLogSumExp(OperatorTest):
    operator = "ReduceLogSumExp"


class TestArgMax(OperatorTest):
    operator = "ArgMax"


class TestArgMin(OperatorTest):
    operator = "ArgMin"


class TestCumSum(OperatorTest):
    operator = "CumSum"


class TestCumProd(OperatorTest):
    operator = "CumProd"


class TestLogCumSumExp(OperatorTest):
    operator = "LogCumSumExp"


class TestTopK(OperatorTest):
    operator = "TopK"
