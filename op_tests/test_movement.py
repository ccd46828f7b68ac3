from autoscan import OperatorTest


class TestTranspose(OperatorTest):
    operator = "Transpose"


class TestConcat(OperatorTest):
    operator = "Concat"


class TestSplit(OperatorTest):
    operator = "Split"


class TestSlice(OperatorTest):
    operator = "Slice"


class TestPad(OperatorTest):
    operator = "Pad"


class TestTile(OperatorTest):
    operator = "Tile"


class TestCenterCropPad(OperatorTest):
    operator = "CenterCropPad"


class TestTrilu(OperatorTest):
    operator = "Trilu"


class TestReverseSequence(OperatorTest):
    operator = "ReverseSequence"
