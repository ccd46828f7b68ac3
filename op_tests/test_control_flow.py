from autoscan import OperatorTest


class TestIf(OperatorTest):
    operator = "If"


class TestLoop(OperatorTest):
    operator = "Loop"


class TestScan(OperatorTest):
    operator = "Scan"


class TestSequenceMap(OperatorTest):
    operator = "SequenceMap"
