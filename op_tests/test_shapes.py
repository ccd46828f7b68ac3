from autoscan import OperatorTest


class TestIdentity(OperatorTest):
    operator = "Identity"


class TestSize(OperatorTest):
    operator = "Size"


class TestShape(OperatorTest):
    operator = "Shape"


class TestReshape(OperatorTest):
    operator = "Reshape"


class TestFlatten(OperatorTest):
    operator = "Flatten"


class TestSqueeze(OperatorTest):
    operator = "Squeeze"


class TestUnsqueeze(OperatorTest):
    operator = "Unsqueeze"


class TestExpand(OperatorTest):
    operator = "Expand"


class TestDepthToSpace(OperatorTest):
    operator = "DepthToSpace"


class TestSpaceToDepth(OperatorTest):
    operator = "SpaceToDepth"
