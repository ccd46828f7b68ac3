from autoscan import OperatorTest


class TestBatchNormalization(OperatorTest):
    operator = "BatchNormalization"


class TestInstanceNormalization(OperatorTest):
    operator = "InstanceNormalization"


class TestLayerNormalization(OperatorTest):
    operator = "LayerNormalization"


class TestGroupNormalization(OperatorTest):
    operator = "GroupNormalization"


class TestRMSNormalization(OperatorTest):
    operator = "RMSNormalization"


class TestLpNormalization(OperatorTest):
    operator = "LpNormalization"


class TestMeanVarianceNormalization(OperatorTest):
    operator = "MeanVarianceNormalization"


class TestLRN(OperatorTest):
    operator = "LRN"
