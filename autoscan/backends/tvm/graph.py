"""From ONNX to Relax, and the named passes that lower it."""

import ast
import contextlib
import io
import math
import operator
import warnings
from collections.abc import Iterable
from typing import Any

import onnx
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.relax.frontend.onnx import from_onnx

from autoscan.backends.tvm.running import poison_for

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
# Those of TVM's default GPU pipeline. Each takes the kernels that none before it has scheduled.
GPU_RULES = tuple(
    f"dlight.gpu.{name}" for name in ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback")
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
    """A name may end in literal arguments, as that of `TopologicalSort("breadth-first")` does."""
    bare, parenthesis, rest = name.partition("(")
    arguments = ast.literal_eval(f"[{rest.removesuffix(')')}]") if parenthesis else []
    if bare.startswith("dlight."):
        from tvm.s_tir import dlight

        rule = operator.attrgetter(bare.removeprefix("dlight."))(dlight)
        return dlight.ApplyDefaultSchedule(rule(*arguments))
    home = relax.backend if bare.startswith("Dispatch") else relax.transform
    return getattr(home, bare)(*arguments)


def apply_passes(mod: tvm.IRModule, passes: Iterable[Any], target: Any) -> tvm.IRModule:
    """Each pass is a name or a pass object."""
    with target:
        for each in passes:
            if each == "DecomposeOpsForInference" and is_training(mod):
                continue  # it would put the stored statistics in place of the batch's
            mod = (make_pass(each) if isinstance(each, str) else each)(mod)
    return mod


def is_training(mod: tvm.IRModule) -> bool:
    functions = (f for f in mod.functions.values() if isinstance(f, relax.Function))
    blocks = (block for function in functions for block in function.body.blocks)
    values = (binding.value for block in blocks for binding in block.bindings)
    return any(getattr(getattr(value, "attrs", None), "training", False) for value in values)


def kernels_of(mod: tvm.IRModule) -> dict[str, Any]:
    functions = {name.name_hint: function for name, function in mod.functions_items()}
    return {n: f for n, f in sorted(functions.items()) if isinstance(f, tirx.PrimFunc)}


def poison_scratch(statements: Any) -> Any:
    """Fills each buffer that a kernel allocates for itself."""
    result = []
    for statement in statements.seq:
        result.append(statement)
        if isinstance(statement, tirx.AllocBuffer):
            buffer = statement.buffer
            dtype = tvm_ffi.dtype(str(buffer.ty.dtype))
            size = math.prod(n.astype("int64") for n in buffer.ty.shape) * dtype.itemsize
            fill = tirx.call_extern("handle", "memset", buffer.data, poison_for(dtype), size)
            result.append(tirx.Evaluate(fill))
    return tirx.SeqStmt(result) if len(result) > len(statements.seq) else statements


def poisoning_pipeline() -> tuple[Any, ...]:
    standard, *finishing = tirx.get_tir_pipeline("default")

    def pipeline(mod: tvm.IRModule) -> tvm.IRModule:
        mod = standard(mod)
        for name, kernel in kernels_of(mod).items():
            body = tvm_ffi.structural_map(kernel.body, (tirx.SeqStmt, poison_scratch))
            mod[mod.get_global_var(name)] = kernel.with_body(body)
        return mod

    return (pipeline, *finishing)


def build(mod: tvm.IRModule, target: Any, passes: Iterable[Any], *, checked: bool = True) -> Any:
    """Unless `checked`, kernels trust the shapes and types of their arguments."""
    tirx.compilation_pipeline.register_tir_pipeline("poisoning", poisoning_pipeline)
    tir_pipeline = "poisoning" if target.kind.name == "llvm" else "default"
    mod = apply_passes(mod, passes, target)
    with tvm.transform.PassContext(config={"tirx.disable_assert": not checked}):
        return relax.build(mod, target, relax_pipeline=None, tir_pipeline=tir_pipeline)
