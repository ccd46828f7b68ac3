from autoscan import OperatorTest


class TestConv(OperatorTest):
    operator = "Conv"


class TestConvTranspose(OperatorTest):
    operator = "ConvTranspose"
