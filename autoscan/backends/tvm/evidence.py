"""Evidence, read from the lowered kernels."""

from dataclasses import replace
from typing import Any

import onnx
import tvm
from tvm import tirx

from autoscan.backends.protocol import Evidence
from autoscan.backends.tvm.graph import kernels_of
from autoscan.backends.tvm.schedule import find_all
from autoscan.places import Place


def merged(*parts: Evidence) -> Evidence:
    return Evidence(
        fallback={axis: why for part in parts for axis, why in part.fallback.items()},
        not_applicable=tuple(axis for part in parts for axis in part.not_applicable),
        facts={key: fact for part in parts for key, fact in part.facts.items()},
        fired=tuple(dict.fromkeys(name for part in parts for name in part.fired)),
        onnx_ops=next((part.onnx_ops for part in parts if part.onnx_ops is not None), None),
        native_ops=next((part.native_ops for part in parts if part.native_ops is not None), None),
    )


def kernel_evidence(mod: tvm.IRModule) -> Evidence:
    kernels = kernels_of(mod)
    kinds = [loop.kind for kernel in kernels.values() for loop in find_all(kernel.body, tirx.For)]
    return Evidence(
        facts={
            "kernels": list(kernels),
            "parallel_loops": kinds.count(tirx.ForKind.PARALLEL),
            "vector_loops": kinds.count(tirx.ForKind.VECTORIZED),
        }
    )


def kernel_attributes(mod: tvm.IRModule, key: str) -> dict[str, Any]:
    return {name: k.attrs[key] for name, k in kernels_of(mod).items() if key in k.attrs}


def precision_evidence(mod: tvm.IRModule, model: onnx.ModelProto, place: Place) -> Evidence:
    buffers = [p for k in kernels_of(mod).values() for p in k.params if tirx.is_buffer_var(p)]
    dtypes = sorted({str(buffer.ty.dtype) for buffer in buffers})
    evidence, wanted = Evidence(facts={"dtypes": dtypes}), place.precision.dtype_name
    if wanted in dtypes:
        return evidence
    given = {
        onnx.helper.tensor_dtype_to_np_dtype(element).name
        for value in model.graph.input
        if (element := value.type.tensor_type.elem_type)
    }
    taken = {str(getattr(parameter.ty, "dtype", "")) for parameter in mod["main"].params}
    if dtypes and wanted in given - taken and len(model.graph.input) == len(mod["main"].params):
        return replace(evidence, fallback={"precision": f"the kernels use {', '.join(dtypes)}"})
    return replace(evidence, not_applicable=("precision",))


def with_threads(evidence: Evidence, asked: int, observed: int) -> Evidence:
    """Adds the threads axis of a CPU target, given how many threads its pool was seen to use."""
    if evidence.facts["parallel_loops"]:
        fallback = {} if observed == asked else {"threads": f"{observed} ran instead of {asked}"}
        return merged(evidence, Evidence(fallback, facts={"threads": observed}))
    if asked > 1 and (problems := evidence.facts.get("unscheduled")):
        fallback = {"threads": f"autoscan could not schedule {problems[0]}"}
        return merged(evidence, Evidence(fallback, facts={"threads": 1}))
    return merged(evidence, Evidence(not_applicable=("threads",), facts={"threads": 1}))
