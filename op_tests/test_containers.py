from autoscan import OperatorTest


class TestSequenceConstruct(OperatorTest):
    operator = "SequenceConstruct"


class TestSequenceEmpty(OperatorTest):
    operator = "SequenceEmpty"


class TestSequenceAt(OperatorTest):
    operator = "SequenceAt"


class TestSequenceLength(OperatorTest):
    operator = "SequenceLength"


class TestSequenceErase(OperatorTest):
    operator = "SequenceErase"


class TestSequenceInsert(OperatorTest):
    operator = "SequenceInsert"


class TestConcatFromSequence(OperatorTest):
    operator = "ConcatFromSequence"


class TestSplitToSequence(OperatorTest):
    operator = "SplitToSequence"


class TestOptional(OperatorTest):
    operator = "Optional"


class TestOptionalGetElement(OperatorTest):
    operator = "OptionalGetElement"


class TestOptionalHasElement(OperatorTest):
    operator = "OptionalHasElement"
