"""Passes that change how tensors are stored."""

from autoscan import DataLayoutType, IgnoreReasons, OrtPassTest, TargetType, TvmPassTest


def to_nhwc(mod):
    from tvm import relax

    return relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})(mod)


class TestConvertLayoutOnTvm(TvmPassTest):
    pattern = "conv_block"
    passes = [to_nhwc]
    op_list = ["transpose", "*conv2d*", "*conv2d*"]
    exact_ops = False

    def add_ignore_pass_case(self):
        self.add_ignore_check_case(
            lambda program, config: any(op.type == "Shape" for op in program.ops),
            IgnoreReasons.BACKEND_NOT_SUPPORT,
            "ConvertLayout fails on a shape that is an output: it rewrites a global-scope Var",
        )


class TestFusionInPackedLayoutsOnTvm(TvmPassTest):
    pattern = "conv_block"
    passes = ["FuseOps"]
    op_list = ["fused_*conv*_relu"]
    exact_ops = False
    near_misses = 0  # most leave the layout, which is a fallback

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        layouts = [DataLayoutType.NCHW4c, DataLayoutType.NHWC, DataLayoutType.NC1HWC0]
        self.enable_testing_on_place([TargetType.X86, TargetType.ARM], layout=layouts)


class TestBlockedLayoutOnOrt(OrtPassTest):
    pattern = "conv_block"
    passes = ["NchwcTransformer"]
    op_list = ["ReorderInput", "Conv", "Conv", "ReorderOutput"]
    exact_ops = False


class TestChannelsLastOnOrt(OrtPassTest):
    pattern = "quantised_conv"
    passes = ["NhwcTransformer"]
    op_list = ["QuantizeLinear", "Transpose", "QLinearConv", "Transpose", "DequantizeLinear"]


class TestMixedPrecisionOnTvm(TvmPassTest):
    """The operands of a product are cast to fp16, and it is summed in fp32."""

    pattern = "small_matmul_add"
    passes = ["ToMixedPrecision"]
    op_list = ["*cast", "fused_matmul_cast*"]
    exact_ops = False
    near_misses = 0  # the tolerance holds for the pattern's range of values alone

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place([TargetType.X86, TargetType.ARM])

    def sample_predictor_configs(self):
        # At most 16 products of numbers within 1, whose operands are each rounded to 2**-11.
        # The product and the sum may be rounded to fp16 too.
        return self.get_predictor_configs(), None, (4 * 17 * 2**-11, 0)
