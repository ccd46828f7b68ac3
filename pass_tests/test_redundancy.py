"""Work that is done ahead of time, done once, or left out."""

from autoscan import OrtPassTest, TvmPassTest


class TestConstantFoldingOnOrt(OrtPassTest):
    pattern = "constant_expression"
    passes = ["ConstantFolding"]
    op_list = ["Add"]


class TestConstantFoldingOnTvm(TvmPassTest):
    pattern = "constant_expression"
    passes = ["FoldConstant"]
    op_list = ["add"]


class TestNeutralElementOnOrt(OrtPassTest):
    pattern = "neutral_element"
    passes = ["NoopElimination"]
    op_list = ["Tanh", "Abs"]


class TestReciprocalProductOnOrt(OrtPassTest):
    pattern = "reciprocal_product"
    passes = ["DivMulFusion"]
    op_list = ["Div"]


class TestNotWhereOnOrt(OrtPassTest):
    pattern = "not_where"
    passes = ["NotWhereFusion"]
    op_list = ["Where"]


class TestIdleOperatorOnOrt(OrtPassTest):
    pattern = "idle_operator"
    passes = ["EliminateIdentity", "EliminateDropout", "ExpandElimination", "EliminateSlice"]
    op_list = ["Tanh", "Abs"]


class TestCommonSubexpressionOnOrt(OrtPassTest):
    pattern = "common_subexpression"
    passes = ["CommonSubexpressionElimination"]
    op_list = ["LeakyRelu", "Tanh", "Mul"]


class TestCommonSubexpressionOnTvm(TvmPassTest):
    pattern = "common_subexpression"
    passes = ["EliminateCommonSubexpr"]
    op_list = ["fused_leaky_relu_tir_tanh_multiply"]


class TestDeadCodeOnTvm(TvmPassTest):
    """Passes that no build can do without remove it too, so none is named to be left out."""

    pattern = "dead_code"
    op_list = ["tir_tanh"]


class TestReshapeChainOnOrt(OrtPassTest):
    pattern = "reshape_chain"
    passes = ["ReshapeFusion"]
    op_list = ["Tanh", "Reshape"]


class TestReshapeChainOnTvm(TvmPassTest):
    pattern = "reshape_chain"
    passes = ["RemoveRedundantReshape"]
    op_list = ["fused_tir_tanh_reshape"]


class TestComputedShapeOnOrt(OrtPassTest):
    pattern = "computed_reshape"
    passes = ["ConstantFolding"]
    op_list = ["Expand", "Add"]


class TestTransposePairOnOrt(OrtPassTest):
    pattern = "transpose_pair"
    passes = ["TransposeOptimizer"]
    op_list = ["*"]


class TestIdleCastOnOrt(OrtPassTest):
    pattern = "idle_cast"
    passes = ["CastElimination"]
    op_list = ["Tanh", "Abs"]


class TestGathersIntoSplitOnOrt(OrtPassTest):
    pattern = "gathered_parts"
    passes = ["GatherSliceToSplitFusion"]
    op_list = ["Split"]
    exact_ops = False


class TestMemoryPlanningOnTvm(TvmPassTest):
    """Without the pass, there are more allocations."""

    pattern = "long_chain"
    passes = ["StaticPlanBlockMemory"]
    op_list = ["alloc_storage"]
    exact_ops = False


class TestCastChainOnOrt(OrtPassTest):
    """It runs only when asked for."""

    pattern = "cast_chain"
    passes = ["CastChainElimination"]
    must_fire = True

    def test(self):
        self.run_and_statis(max_examples=40)


class TestLabelEncodersOnOrt(OrtPassTest):
    pattern = "label_encoders"
    passes = ["LabelEncoderFusion"]
    op_list = ["LabelEncoder"]

    def test(self):
        self.run_and_statis(max_examples=40)
