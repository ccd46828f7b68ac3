"""ONNX Runtime's optimisers by name. It ignores a name that it lacks."""

from collections.abc import Iterable
from typing import Any

from autoscan.backends.protocol import BuildOptions
from autoscan.errors import UsageError, suggest

# Each rewrite rule, and what a model needs for it to fire: one operator of each group.
_NEEDS = {
    "EliminateIdentity": "Identity",
    "EliminateSlice": "Slice",
    "UnsqueezeElimination": "Unsqueeze",
    "EliminateDropout": "Dropout",
    "ExpandElimination": "Expand",
    "CastElimination": "Cast|CastLike",
    "CastChainElimination": "Cast|CastLike",
    "PreShapeNodeElimination": "Shape Cast|Transpose",
    "NoopElimination": "Add|Sub|Mul|Div",
    "DivMulFusion": "Div Mul",
    "FuseReluClip": "Relu Clip",
    "GemmSumFusion": "Gemm|MatMul Sum",
    "GemmTransposeFusion": "Gemm|MatMul Transpose",
    "NotWhereFusion": "Not Where",
    "ConvAddFusion": "Conv Add",
    "ConvMulFusion": "Conv Mul",
    "ConvBNFusion": "Conv BatchNormalization",
    "Pad_Fusion": "Pad",
    "MatMul_BatchNormalization_Fusion": "MatMul BatchNormalization",
    "LabelEncoderFusion": "LabelEncoder",
    "ClipQuantRewrite": "Clip QuantizeLinear",
    "ReluQuantRewrite": "Relu QuantizeLinear",
}
RULES = {rule: [group.split("|") for group in needs.split()] for rule, needs in _NEEDS.items()}
TRANSFORMERS = """
    DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding
    MatMulAddFusion ReshapeFusion FreeDimensionOverrideTransformer SliceConcatToSpaceToDepthFusion
    GeluFusionL1 LayerNormFusionL1 QDQPropagationTransformer WeightBiasQuantization WhereDummyDq
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer
    QDQSelectorActionTransformer GemmActivationFusion MatMulIntegerToFloatFusion
    DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusionL2 LayerNormFusionL2
    SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion GatherSliceToSplitFusion
    GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion GroupQueryAttentionFusion
    SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion
    GeluApproximation BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion
    MatMulNBitsFusion GroupQueryAttentionPreNormFusion QDQFinalCleanupTransformer NchwcTransformer
    NhwcTransformer ConvAddActivationFusion FuseFp16InitializerToFp32NodeTransformer
"""
PASSES = (*RULES, *TRANSFORMERS.split())
# The names of their classes, where an optimiser goes by another or runs twice.
_ALIASES = {
    "GeluFusion": ("GeluFusionL1", "GeluFusionL2"),
    "LayerNormFusion": ("LayerNormFusionL1", "LayerNormFusionL2"),
    "TransposeOptimizer": ("TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"),
    "PadFusion": ("Pad_Fusion",),
    "MatmulBNFusion": ("MatMul_BatchNormalization_Fusion",),
    "ReluQuantFusion": ("ReluQuantRewrite",),
    "ClipQuantFusion": ("ClipQuantRewrite",),
}
# These run only when asked for.
SWITCHES = {
    "CastChainElimination": "optimization.enable_cast_chain_elimination",
    "GeluApproximation": "optimization.enable_gelu_approximation",
}
# They depend on the CPU, and redo or hide the work of other passes.
_LAYOUTS = ("NchwcTransformer", "NhwcTransformer")


def pass_settings(options: BuildOptions) -> dict[str, list[str]]:
    """Arguments of `open_session`."""
    asked, left_out = resolved(options.passes), resolved(options.without_passes)
    if asked:
        left_out += [name for name in _LAYOUTS if name not in asked]
    return {"disabled": left_out, "switches": [SWITCHES[n] for n in asked if n in SWITCHES]}


def resolved(passes: Iterable[Any]) -> list[str]:
    names: list[str] = []
    for name in passes:
        if not isinstance(name, str):
            raise UsageError(f"ONNX Runtime takes its passes by name, not as objects: {name!r}.")
        if name not in PASSES and name not in _ALIASES:
            hint = suggest(name, [*PASSES, *_ALIASES])
            raise UsageError(f"ONNX Runtime has no optimiser {name!r}. {hint}")
        names += _ALIASES.get(name, (name,))
    return names
