from autoscan import OperatorTest


class TestSimplifiedLayerNormalization(OperatorTest):
    operator = "SimplifiedLayerNormalization"


class TestSkipLayerNormalization(OperatorTest):
    operator = "com.microsoft.SkipLayerNormalization"


class TestSkipSimplifiedLayerNormalization(OperatorTest):
    operator = "com.microsoft.SkipSimplifiedLayerNormalization"


class TestEmbedLayerNormalization(OperatorTest):
    operator = "com.microsoft.EmbedLayerNormalization"


class TestQEmbedLayerNormalization(OperatorTest):
    operator = "com.microsoft.QEmbedLayerNormalization"
