"""Graphs in the Q/DQ form."""

from autoscan import OrtPassTest, TvmPassTest


class TestConvOnOrt(OrtPassTest):
    pattern = "quantised_conv"
    passes = ["QDQSelectorActionTransformer"]
    op_list = ["QuantizeLinear", "QLinearConv", "DequantizeLinear"]


class TestMatMulOnOrt(OrtPassTest):
    pattern = "quantised_matmul"
    passes = ["QDQSelectorActionTransformer"]
    op_list = ["QuantizeLinear", "QLinearMatMul", "DequantizeLinear"]


class TestArithmeticOnOrt(OrtPassTest):
    pattern = "quantised_arithmetic"
    passes = ["QDQSelectorActionTransformer"]
    op_list = ["QuantizeLinear", "QuantizeLinear", "QLinear*", "DequantizeLinear"]


class TestArithmeticOnTvm(TvmPassTest):
    pattern = "quantised_arithmetic"
    passes = ["FuseOps"]
    op_list = ["fused_quantize_*_dequantize"]


class TestMovementOnOrt(OrtPassTest):
    pattern = "quantised_movement"
    passes = ["QDQSelectorActionTransformer"]
    op_list = ["QuantizeLinear", "*", "DequantizeLinear"]


class TestDoublePairsOnOrt(OrtPassTest):
    """Each of these passes removes a second pair on the same grid."""

    pattern = "double_quantisation"
    passes = ["DoubleQDQPairsRemover", "QDQFinalCleanupTransformer", "TransposeOptimizer"]
    op_list = ["QuantizeLinear", "DequantizeLinear"]


class TestReluIntoQuantiseOnOrt(OrtPassTest):
    pattern = "relu_quantise"
    passes = ["ReluQuantRewrite"]
    op_list = ["QuantizeLinear"]


class TestClipIntoQuantiseOnOrt(OrtPassTest):
    pattern = "clip_quantise"
    passes = ["ClipQuantRewrite"]
    op_list = ["Neg", "QuantizeLinear"]
