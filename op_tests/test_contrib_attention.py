from autoscan import OperatorTest


class TestContribAttention(OperatorTest):
    operator = "com.microsoft.Attention"


class TestMultiHeadAttention(OperatorTest):
    operator = "com.microsoft.MultiHeadAttention"


class TestGroupQueryAttention(OperatorTest):
    operator = "com.microsoft.GroupQueryAttention"


class TestQAttention(OperatorTest):
    operator = "com.microsoft.QAttention"


class TestContribRotaryEmbedding(OperatorTest):
    operator = "com.microsoft.RotaryEmbedding"
