"""Which operators are left after the graph passes."""

import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnx
import tvm
from tvm import relax, topi

from autoscan.backends.tvm.graph import VM_PASSES, apply_passes
from autoscan.backends.tvm.running import input_names
from autoscan.backends.tvm.schedule import find_all
from autoscan.errors import UsageError, suggest
from autoscan.programs.models import names_read_by
from autoscan.programs.schemas import operator_names

_PLANNING = VM_PASSES[: VM_PASSES.index("KillAfterLastUse") + 1]
_OTHER_WORDS = {"fused", "tir", "te", "NT"}

# The Relax operator at the heart of an ONNX one, where their names differ by more than spelling.
_CORES = {
    "AveragePool": "avgpool",
    "BatchNormalization": "batchnorm",
    "Cast": "astype",
    "Div": "divide",
    "Flatten": "reshape",
    "Gather": "take",
    "Gemm": "matmul",
    "LayerNormalization": "layernorm",
    "Mul": "multiply",
    "Neg": "negative",
    "Pow": "power",
    "Slice": "stridedslice",
    "Sub": "subtract",
    "Transpose": "permutedims",
    "Unsqueeze": "expanddims",
}


def native_ops(mod: tvm.IRModule) -> tuple[str, ...]:
    """What `main` calls, in order: kernels such as fused_conv2d_add_relu, and Relax operators."""
    names = []
    for call in find_all(mod["main"].body, relax.Call):
        callee = call.op
        if isinstance(callee, tvm.ir.Op) and callee.name.startswith("relax.call_"):
            callee = call.args[0]
        if isinstance(callee, tvm.ir.Op):
            if callee.name.startswith("relax."):
                names.append(callee.name.rpartition(".")[2])
        elif isinstance(callee, tvm.ir.GlobalVar):
            # TVM numbers the kernels that share a name.
            names.append(re.sub(r"(?<=[a-z])\d+(?=_|$)", "", callee.name_hint))
        elif isinstance(callee, relax.ExternFunc):
            names.append(str(callee.global_symbol))
    return tuple(names)


def memory_ops(mod: tvm.IRModule, vm_passes: Sequence[str], target: Any) -> tuple[str, ...]:
    """The VM's allocations and releases, for tests of the passes that plan them."""
    planned = apply_passes(mod, [name for name in vm_passes if name in _PLANNING], target)
    return tuple(name for name in native_ops(planned) if name.startswith(("alloc_", "kill_")))


def require_native_name(name: str) -> None:
    """A kernel is named after the operators in it, so each word must come from one."""
    relax_ops = (each for each in tvm.ir.Op.list_op_names() if each.startswith("relax."))
    names = {*(each.rpartition(".")[2] for each in relax_ops), *dir(topi), *dir(topi.nn)}
    words = {word for each in names for word in each.split("_")} | _OTHER_WORDS
    for word in name.split("_"):
        if "*" not in word and not fnmatch.filter(words, word):
            hint = suggest(word, sorted(filter(str.islower, words)))
            raise UsageError(f"No TVM kernel is named {name!r}: {word!r} is no operator. {hint}")


def onnx_ops(
    model: onnx.ModelProto, imported: tvm.IRModule, optimised: tvm.IRModule, *, folds: bool
) -> tuple[str, ...]:
    """The model's nodes, as the extra passes changed them, less those that folding computed.

    An operator in a fused kernel still runs, so it counts as left.
    """
    before = Counter(map(_plain, native_ops(imported)))
    after = Counter(map(_plain, native_ops(relax.transform.DeadCodeElimination()(optimised))))
    removed = before - after
    for name, count in (after - before).items():  # such as NT_matmul for matmul
        removed -= Counter({core: count for core in removed if name.endswith(core)})
    left = []
    for node in reversed(_running_nodes(model, folds)):
        core = _core_of(node.op_type)
        if removed[core] > 0:
            removed[core] -= 1
        else:
            left.append(node.op_type)
    by_core = {_core_of(op): op for op in (*operator_names(), "MatMul", "Reshape")}
    added = (by_core[core] for core in (after - before).elements() if core in by_core)
    return (*reversed(left), *added)


def _core_of(op: str) -> str:
    return _CORES.get(op, op.lower().removeprefix("reduce"))


def _plain(name: str) -> str:
    return re.sub(r"_|\dd", "", name).lower()


def _running_nodes(model: onnx.ModelProto, folds: bool) -> list[onnx.NodeProto]:
    needed, live = {output.name for output in model.graph.output}, []
    for node in reversed(model.graph.node):  # the importer drops the others
        if needed.intersection(node.output):
            needed.update(names_read_by(node))
            live.append(node)
    variable, nodes = set(input_names(model)), []
    for node in reversed(live):
        if node.op_type != "Constant" and (not folds or variable.intersection(node.input)):
            variable.update(node.output)
            nodes.append(node)
    return nodes
