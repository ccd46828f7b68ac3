from autoscan import OperatorTest


class TestContribGelu(OperatorTest):
    operator = "com.microsoft.Gelu"


class TestBiasGelu(OperatorTest):
    operator = "com.microsoft.BiasGelu"


class TestFastGelu(OperatorTest):
    operator = "com.microsoft.FastGelu"


class TestQuickGelu(OperatorTest):
    operator = "com.microsoft.QuickGelu"


class TestFusedConv(OperatorTest):
    operator = "com.microsoft.FusedConv"


class TestFusedGemm(OperatorTest):
    operator = "com.microsoft.FusedGemm"


class TestFusedMatMul(OperatorTest):
    operator = "com.microsoft.FusedMatMul"


class TestTransposeMatMul(OperatorTest):
    operator = "com.microsoft.TransposeMatMul"
