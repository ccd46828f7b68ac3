"""Activations."""

from autoscan import OperatorTest


class TestRelu(OperatorTest):
    operator = "Relu"


class TestSigmoid(OperatorTest):
    operator = "Sigmoid"


class TestHardSwish(OperatorTest):
    operator = "HardSwish"


class TestSoftplus(OperatorTest):
    operator = "Softplus"


class TestSoftsign(OperatorTest):
    operator = "Softsign"


class TestMish(OperatorTest):
    operator = "Mish"


class TestLeakyRelu(OperatorTest):
    operator = "LeakyRelu"


class TestElu(OperatorTest):
    operator = "Elu"


class TestCelu(OperatorTest):
    operator = "Celu"


class TestSelu(OperatorTest):
    operator = "Selu"


class TestHardSigmoid(OperatorTest):
    operator = "HardSigmoid"


class TestThresholdedRelu(OperatorTest):
    operator = "ThresholdedRelu"


class TestGelu(OperatorTest):
    operator = "Gelu"


class TestSwish(OperatorTest):
    operator = "Swish"


class TestGeGLU(OperatorTest):
    operator = "GeGLU"


class TestSwiGLU(OperatorTest):
    operator = "SwiGLU"


class TestPRelu(OperatorTest):
    operator = "PRelu"


class TestShrink(OperatorTest):
    operator = "Shrink"


class TestClip(OperatorTest):
    operator = "Clip"


class TestSoftmax(OperatorTest):
    operator = "Softmax"


class TestLogSoftmax(OperatorTest):
    operator = "LogSoftmax"


class TestHardmax(OperatorTest):
    operator = "Hardmax"
