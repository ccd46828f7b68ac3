from autoscan import OperatorTest


class TestNegativeLogLikelihoodLoss(OperatorTest):
    operator = "NegativeLogLikelihoodLoss"


class TestSoftmaxCrossEntropyLoss(OperatorTest):
    operator = "SoftmaxCrossEntropyLoss"
