"""ONNX Runtime's optimisers by name. It cannot list them, and ignores a name that it lacks."""

from collections.abc import Iterable
from typing import Any

from autoscan.backends.protocol import BuildOptions
from autoscan.errors import UsageError, suggest

RULES = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination
    CastElimination CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion
    FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion
    ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite
    ReluQuantRewrite
"""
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
PASSES = (*RULES.split(), *TRANSFORMERS.split())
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
_SWITCHES = {
    "CastChainElimination": "optimization.enable_cast_chain_elimination",
    "GeluApproximation": "optimization.enable_gelu_approximation",
}
# They depend on the CPU, and redo or hide the work of other passes.
_LAYOUTS = ("NchwcTransformer", "NhwcTransformer")


def pass_settings(options: BuildOptions) -> dict[str, list[str]]:
    """Arguments of `open_session`."""
    asked, left_out = _resolved(options.passes), _resolved(options.without_passes)
    if asked:
        left_out += [name for name in _LAYOUTS if name not in asked]
    return {"disabled": left_out, "switches": [_SWITCHES[n] for n in asked if n in _SWITCHES]}


def _resolved(passes: Iterable[Any]) -> list[str]:
    names: list[str] = []
    for name in passes:
        if not isinstance(name, str):
            raise UsageError(f"ONNX Runtime takes its passes by name, not as objects: {name!r}.")
        if name not in PASSES and name not in _ALIASES:
            hint = suggest(name, [*PASSES, *_ALIASES])
            raise UsageError(f"ONNX Runtime has no optimiser {name!r}. {hint}")
        names += _ALIASES.get(name, (name,))
    return names
