"""What is folded into convolutions and pools."""

from autoscan import OrtPassTest, TvmPassTest


class TestConvBatchNormOnOrt(OrtPassTest):
    pattern = "conv_batch_norm"
    passes = ["ConvBNFusion"]
    op_list = ["Conv"]


class TestConvBatchNormOnTvm(TvmPassTest):
    pattern = "unbiased_conv_batch_norm"
    passes = ["FoldBatchnormToConv2D"]
    op_list = ["fused_conv2d_add"]


class TestConvBiasOnOrt(OrtPassTest):
    pattern = "conv_bias"
    passes = ["ConvAddFusion"]
    op_list = ["Conv"]


class TestConvBiasOnTvm(TvmPassTest):
    pattern = "conv_bias"
    passes = ["FuseOps"]
    op_list = ["fused_conv2d*_add"]
    exact_ops = False  # automatic padding is a kernel of its own


class TestConvScaleOnOrt(OrtPassTest):
    pattern = "conv_scale"
    passes = ["ConvMulFusion"]
    op_list = ["Conv"]


class TestConvScaleOnTvm(TvmPassTest):
    pattern = "conv_scale"
    passes = ["FuseOps"]
    op_list = ["fused_conv2d*_multiply"]
    exact_ops = False  # automatic padding is a kernel of its own


class TestConvActivationOnOrt(OrtPassTest):
    pattern = "conv_activation"
    passes = ["ConvActivationFusion"]
    op_list = ["FusedConv"]


class TestConvActivationOnTvm(TvmPassTest):
    pattern = "conv_activation"
    passes = ["FuseOps"]
    op_list = ["fused_conv2d_*"]
    exact_ops = False  # automatic padding is a kernel of its own


class TestConvAddActivationOnOrt(OrtPassTest):
    pattern = "conv_add_activation"
    passes = ["ConvAddActivationFusion"]
    op_list = ["FusedConv"]


class TestPadIntoConvOnOrt(OrtPassTest):
    pattern = "pad_conv"
    passes = ["Pad_Fusion"]
    op_list = ["Conv"]


class TestPadIntoAveragePoolOnOrt(OrtPassTest):
    pattern = "pad_average_pool"
    passes = ["Pad_Fusion"]
    op_list = ["AveragePool"]


class TestPadStaysBeforeMaxPoolOnOrt(OrtPassTest):
    """MaxPool's own padding never wins, but a zero may."""

    pattern = "pad_max_pool"
    op_list = ["Pad", "MaxPool"]
    exact_ops = False  # the layout may change
