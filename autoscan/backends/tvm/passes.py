"""Which passes a build runs, given the passes that a test asks for or leaves out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.remote_function import RemoteFunction
from autoscan.backends.tvm.graph import (
    GPU_RULES,
    KERNEL_PASSES,
    OPERATOR_PASSES,
    VM_PASSES,
    make_pass,
)
from autoscan.errors import UsageError, suggest
from autoscan.places import DataLayoutType

STANDARD = (*OPERATOR_PASSES, *KERNEL_PASSES, *VM_PASSES)
# TVM cannot build a program without the other standard passes.
OPTIMIZATIONS = (
    "AnnotateTIROpPattern",
    "FoldConstant",
    "FuseOps",
    "RewriteDataflowReshape",
    "DeadCodeElimination",
    "StaticPlanBlockMemory",
    "KillAfterLastUse",
)
RULES = (
    *GPU_RULES,
    *(f"dlight.gpu.{name}" for name in ("LowBatchGEMV", "RMSNorm", "Transpose")),
    *(f"dlight.cpu.{name}" for name in ("GEMV", "Reduction")),
)
# Of `relax.transform`: what is no pass, or has nothing to act on in a model that ONNX can hold.
_INAPPLICABLE = {
    "classes": "DataflowBlockPass FunctionPass FusionPattern PatternCheckContext",
    "an old name": "VMBuiltinLower",
    "training": "DecomposeOpsForTraining Gradient",
    "other code generators and libraries": "AllocateWorkspace AlterOpImpl AttachExternModules "
    "OptimizeLayoutTransform RunCodegen SplitCallTIRByPattern",
    "CUDA, or several devices": "IPCAllReduceRewrite LowerGPUIPCAllocStorage RealizeVDevice "
    "RewriteCUDAGraph UpdateVDevice",
    "tuning": "AttachAttrLayoutFreeBuffers MetaScheduleApplyDatabase MetaScheduleTuneIRMod "
    "MetaScheduleTuneTIR SplitLayoutRewritePreproc",
    "another way to call the model": "LazyGetInput LazySetOutput LazyTransformParams "
    "UpdateParamType",
    "what the importer never writes": "DispatchSampling Normalize NormalizeGlobalVar",
}


@dataclass(frozen=True)
class Pipeline:
    """Names or pass objects. The stages run in this order."""

    extra: tuple[Any, ...]
    operator: tuple[str, ...]
    kernel: tuple[str, ...]
    rules: tuple[str, ...]  # a GPU's schedule; the rules for a CPU are the last of `kernel`
    vm: tuple[str, ...]

    def names(self) -> list[str]:
        return [name_of(each) for stage in vars(self).values() for each in stage]

    def without(self, passes: Iterable[Any]) -> "Pipeline":
        """To see what these passes do. The result may be impossible to build."""
        names = set(map(name_of, passes))
        if names & {"AnnotateTIROpPattern", "FuseTIR"}:
            names = (names | {"FuseOps"}) - {"FuseTIR"}
        stages = vars(self).values()
        return Pipeline(*(tuple(p for p in stage if name_of(p) not in names) for stage in stages))


def pipeline_for(
    options: BuildOptions, layout: DataLayoutType = DataLayoutType.NCHW, kind: str = "llvm"
) -> Pipeline:
    """`kind` is the target's. A rule for the other kind of processor is ignored."""
    asked = {name_of(each) for each in options.passes}
    left_out = {name_of(each) for each in options.without_passes}
    for name in sorted(left_out):
        if name in (*STANDARD, GPU_RULES[-1]) and name not in (*OPTIMIZATIONS, "FuseTIR"):
            choices = ", ".join(OPTIMIZATIONS)
            raise UsageError(f"TVM cannot build without {name}. These can be left out: {choices}.")
    for each in (*options.passes, *options.without_passes):
        if isinstance(each, str):
            _check_name(each)
    if not options.optimize:
        left_out |= set(OPTIMIZATIONS) - asked
    # FuseOps only groups kernels, by their annotated patterns; FuseTIR merges each group.
    if left_out & {"AnnotateTIROpPattern", "FuseTIR"}:
        left_out = (left_out | {"FuseOps"}) - {"FuseTIR"}
    extra = tuple(
        each.within(tvm.target.Target.current) if isinstance(each, RemoteFunction) else each
        for each in options.passes
        if name_of(each) not in left_out
        and not (isinstance(each, str) and (each in STANDARD or _is_rule(each)))
    )
    family = "dlight.cpu." if kind == "llvm" else "dlight.gpu."
    named = (each for each in (*options.passes, *GPU_RULES) if isinstance(each, str))
    rules = tuple(dict.fromkeys(n for n in named if n.startswith(family) and n not in left_out))
    # With these, the layout rewrite sees through tuples and can pack all constants ahead of time.
    preparation = () if layout is DataLayoutType.NCHW else ("CanonicalizeBindings", "FoldConstant")
    operator, kernel, vm = (
        tuple(name for name in stage if name not in left_out)
        for stage in (OPERATOR_PASSES + preparation, KERNEL_PASSES, VM_PASSES)
    )
    if kind == "llvm":
        return Pipeline(extra, operator, (*kernel, *rules), (), vm)
    return Pipeline(extra, operator, kernel, rules, vm)


def optional_passes(options: BuildOptions, is_gpu: bool) -> list[Any]:
    needed = {*STANDARD, GPU_RULES[-1]} - {*OPTIMIZATIONS, "FuseTIR"}
    asked = [each for each in options.passes if not (isinstance(each, str) and each in needed)]
    # Leaving out AnnotateTIROpPattern only takes FuseOps along, which is then the one to blame.
    standard = (*OPTIMIZATIONS[1:], *(GPU_RULES[:-1] if is_gpu else ()))
    return [*asked, *(name for name in standard if name not in asked)]


def passes_and_rules(is_gpu: bool) -> list[str]:
    """Those that can change an imported model for that kind of processor."""
    inapplicable = " ".join(_INAPPLICABLE.values()).split()
    names = dict.fromkeys([*STANDARD, *_relax_passes()])
    rules = [name for name in RULES if (".gpu." in name) == is_gpu]
    return [*(name for name in names if name not in inapplicable), *rules]


def name_of(graph_pass: Any) -> str:
    if isinstance(graph_pass, str):
        return graph_pass
    if isinstance(graph_pass, RemoteFunction):
        return graph_pass.name
    if isinstance(graph_pass, tvm.transform.Pass):
        return str(graph_pass.info.name)
    if not callable(graph_pass):
        raise UsageError(f"A TVM pass is a name or a pass object, not {graph_pass!r}.")
    return getattr(graph_pass, "__name__", type(graph_pass).__name__)


def _is_rule(name: str) -> bool:
    return name.startswith("dlight.")


def _relax_passes() -> list[str]:
    return [name for name in dir(relax.transform) if name[0].isupper()]


def _check_name(name: str) -> None:
    if name in STANDARD:
        return
    bare, known = name.partition("(")[0], [*STANDARD, *_relax_passes(), *RULES]
    if bare not in known:
        raise UsageError(f"TVM has no Relax pass or rule {bare!r}. {suggest(bare, known)}")
    try:
        make_pass(name)
    except (TypeError, ValueError, SyntaxError) as error:
        if name != bare:
            raise UsageError(
                f"The arguments of {name} must be literals that fit: {error}"
            ) from None
        raise UsageError(
            f"{name} needs arguments: write them after its name, or give the pass object, "
            f"relax.transform.{name}(...)."
        ) from None
