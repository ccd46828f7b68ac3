"""Activations after other operators, and functions that are written out."""

from autoscan import OrtPassTest, TvmPassTest


class TestAddActivationOnTvm(TvmPassTest):
    pattern = "add_activation"
    passes = ["FuseOps"]
    op_list = ["fused_add_*"]


class TestReluClipOnOrt(OrtPassTest):
    pattern = "relu_clip"
    passes = ["FuseReluClip"]
    op_list = ["Clip"]


class TestReluClipOnTvm(TvmPassTest):
    pattern = "relu_clip"
    passes = ["FuseOps"]
    op_list = ["fused_relu_*"]


class TestLayerNormOnOrt(OrtPassTest):
    pattern = "layer_norm"
    passes = ["LayerNormFusion"]
    op_list = ["LayerNormalization"]


class TestLayerNormOnTvm(TvmPassTest):
    pattern = "layer_norm"
    passes = ["FuseOps"]
    op_list = ["fused_*_divide_multiply_add"]
    exact_ops = False  # each mean is a kernel of its own


class TestRmsNormOnOrt(OrtPassTest):
    pattern = "rms_norm"
    passes = ["SimplifiedLayerNormFusion"]
    op_list = ["SimplifiedLayerNormalization"]


class TestSkipLayerNormOnOrt(OrtPassTest):
    pattern = "skip_layer_norm"
    passes = ["SkipLayerNormFusion"]
    op_list = ["SkipLayerNormalization"]


class TestGeluOnOrt(OrtPassTest):
    pattern = "gelu"
    passes = ["GeluFusion"]
    op_list = ["Gelu"]


class TestGeluOnTvm(TvmPassTest):
    pattern = "gelu"
    passes = ["FuseOps"]
    op_list = ["fused_*erf*_multiply"]


class TestBiasGeluOnOrt(OrtPassTest):
    pattern = "bias_gelu"
    passes = ["BiasGeluFusion"]
    op_list = ["BiasGelu"]


class TestTanhGeluOnOrt(OrtPassTest):
    pattern = "tanh_gelu"
    passes = ["FastGeluFusion"]
    op_list = ["FastGelu", "Neg"]


class TestSiluOnOrt(OrtPassTest):
    pattern = "silu"
    passes = ["QuickGeluFusion"]
    op_list = ["QuickGelu"]


class TestSiluOnTvm(TvmPassTest):
    pattern = "silu"
    passes = ["FuseOps"]
    op_list = ["fused_*sigmoid_multiply"]


class TestGeluApproximationOnOrt(OrtPassTest):
    """It runs only when asked for, since it changes the result."""

    pattern = "dense_gelu"
    passes = ["GeluApproximation"]
    op_list = ["MatMul", "FastGelu"]
    near_misses = 0

    def sample_predictor_configs(self):
        # The form with tanh is at most 0.0005 from the exact one.
        return self.get_predictor_configs(), None, (1e-3, 1e-3)
