"""From ONNX to Relax, and the named passes that lower it."""

import contextlib
import io
import warnings
from collections.abc import Iterable
from typing import Any

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

# The layout rewrite follows these: it sees plain Relax operators.
OPERATOR_PASSES = ("DecomposeOpsForInference",)
# The schedule follows these: it sees the fused kernels.
KERNEL_PASSES = (
    "DispatchSampling",
    "DispatchSortScan",
    "LegalizeOps",
    "AnnotateTIROpPattern",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "RewriteDataflowReshape",
    "DeadCodeElimination",
)
VM_PASSES = (
    "ToNonDataflow",
    "RemovePurityChecking",
    "CallTIRRewrite",
    "StaticPlanBlockMemory",
    "LowerAllocTensor",
    "KillAfterLastUse",
    "LowerRuntimeBuiltin",
    "ComputePrimValue",
    "VMShapeLower",
    "AttachGlobalSymbol",
)


def import_model(model: onnx.ModelProto) -> tvm.IRModule:
    # The importer warns of every renamed input, and prints the operands of a failing node.
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return from_onnx(model)


def make_pass(name: str) -> Any:
    return getattr(relax.backend if name.startswith("Dispatch") else relax.transform, name)()


def apply_passes(mod: tvm.IRModule, passes: Iterable[Any], target: Any) -> tvm.IRModule:
    """Each pass is a name or a pass object."""
    with target:
        for each in passes:
            mod = (make_pass(each) if isinstance(each, str) else each)(mod)
    return mod


def kernels_of(mod: tvm.IRModule) -> dict[str, Any]:
    functions = {name.name_hint: function for name, function in mod.functions_items()}
    return {n: f for n, f in sorted(functions.items()) if isinstance(f, tvm.tirx.PrimFunc)}


def build(mod: tvm.IRModule, target: Any, passes: Iterable[Any] = VM_PASSES) -> Any:
    return relax.build(apply_passes(mod, passes, target), target, relax_pipeline=None)
