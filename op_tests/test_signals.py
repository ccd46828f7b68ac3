from autoscan import OperatorTest


class TestHannWindow(OperatorTest):
    operator = "HannWindow"


class TestHammingWindow(OperatorTest):
    operator = "HammingWindow"


class TestBlackmanWindow(OperatorTest):
    operator = "BlackmanWindow"


class TestDFT(OperatorTest):
    operator = "DFT"


class TestSTFT(OperatorTest):
    operator = "STFT"


class TestMelWeightMatrix(OperatorTest):
    operator = "MelWeightMatrix"
