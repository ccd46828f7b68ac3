from autoscan import OperatorTest


class TestAttention(OperatorTest):
    operator = "Attention"


class TestRotaryEmbedding(OperatorTest):
    operator = "RotaryEmbedding"
