from autoscan import OperatorTest


class TestGridSample(OperatorTest):
    operator = "GridSample"


class TestAffineGrid(OperatorTest):
    operator = "AffineGrid"


class TestCol2Im(OperatorTest):
    operator = "Col2Im"


class TestDeformConv(OperatorTest):
    operator = "DeformConv"
