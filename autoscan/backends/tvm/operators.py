"""Which operators are left after the graph passes."""

import re
from collections import Counter

import onnx
import tvm
from tvm import relax

from autoscan.backends.tvm.running import input_names
from autoscan.backends.tvm.schedule import find_all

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


def onnx_ops(
    model: onnx.ModelProto, imported: tvm.IRModule, optimised: tvm.IRModule, *, folds: bool
) -> tuple[str, ...]:
    """The model's nodes, less those that the extra passes removed or constant folding computed.

    An operator in a fused kernel still runs, so it counts as left.
    """
    before = Counter(map(_plain, native_ops(imported)))
    after = Counter(map(_plain, native_ops(relax.transform.DeadCodeElimination()(optimised))))
    removed = before - after
    for name, count in (after - before).items():  # such as NT_matmul for matmul
        removed -= Counter({core: count for core in removed if name.endswith(core)})
    left = []
    for node in reversed(_running_nodes(model, folds)):
        core = _CORES.get(node.op_type, node.op_type.lower().removeprefix("reduce"))
        if removed[core] > 0:
            removed[core] -= 1
        else:
            left.append(node.op_type)
    return tuple(reversed(left))


def _plain(name: str) -> str:
    return re.sub(r"_|\dd", "", name).lower()


def _running_nodes(model: onnx.ModelProto, folds: bool) -> list[onnx.NodeProto]:
    variable, nodes = set(input_names(model)), []
    for node in model.graph.node:
        if node.op_type != "Constant" and (not folds or variable.intersection(node.input)):
            variable.update(node.output)
            nodes.append(node)
    return nodes
