from autoscan import OperatorTest


class TestGather(OperatorTest):
    operator = "Gather"


class TestGatherElements(OperatorTest):
    operator = "GatherElements"


class TestGatherND(OperatorTest):
    operator = "GatherND"


class TestScatter(OperatorTest):
    operator = "Scatter"


class TestScatterElements(OperatorTest):
    operator = "ScatterElements"


class TestScatterND(OperatorTest):
    operator = "ScatterND"


class TestTensorScatter(OperatorTest):
    operator = "TensorScatter"


class TestOneHot(OperatorTest):
    operator = "OneHot"


class TestCompress(OperatorTest):
    operator = "Compress"


class TestNonZero(OperatorTest):
    operator = "NonZero"


class TestUnique(OperatorTest):
    operator = "Unique"
