"""From an ONNX model to scheduled kernels, with evidence. All TVM targets share this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import BuildOptions, Evidence, Unsupported
from autoscan.backends.tvm import evidence, graph, operators
from autoscan.backends.tvm.passes import Pipeline, pipeline_for
from autoscan.backends.tvm.refusals import recognising_refusals
from autoscan.backends.tvm.schedule import schedule_cpu
from autoscan.places import Place

# Takes a module and a list to which it adds what it could not do; returns the new module.
Step = Callable[[tvm.IRModule, list[str]], tvm.IRModule]


@dataclass(frozen=True)
class Lowered:
    mod: tvm.IRModule
    target: Any
    pipeline: Pipeline
    evidence: Evidence

    def build(self) -> Any:
        """A `relax.VMExecutable`."""
        with recognising_refusals():
            return graph.build(self.mod, self.target, self.pipeline.vm)


def lower(
    model: onnx.ModelProto,
    place: Place,
    options: BuildOptions,
    target: Any,
    *,
    schedule: Step = schedule_cpu,
    rewrite: Step | None = None,
) -> Lowered:
    """`rewrite` works on Relax operators. It replaces the shared layouts and their evidence."""
    pipeline = pipeline_for(options)
    _refuse_other_inputs(model)
    unpacked: list[str] = []
    unscheduled: list[str] = []
    with recognising_refusals():
        imported = graph.import_model(model)
        optimised = graph.apply_passes(imported, pipeline.extra, target)
        mod = graph.apply_passes(optimised, pipeline.operator, target)
        if rewrite:
            with target:
                mod = rewrite(mod, unpacked)
        fused = graph.apply_passes(mod, pipeline.kernel, target)
    with target:
        mod = schedule(fused, unscheduled)
    parts = [evidence.kernel_evidence(mod), evidence.precision_evidence(mod, model, place)]
    if unscheduled:
        parts.append(Evidence(facts={"unscheduled": unscheduled}))
    if options.report_ops:
        folds = "FoldConstant" in pipeline.kernel
        onnx_ops = operators.onnx_ops(model, imported, optimised, folds=folds)
        facts = {"passes": pipeline.names()}
        parts.append(Evidence({}, (), facts, onnx_ops, operators.native_ops(fused)))
    return Lowered(mod, target, pipeline, evidence.merged(*parts))


def _refuse_other_inputs(model: onnx.ModelProto) -> None:
    """Relax has no type for these, so there is no way to hand one over."""
    for value in model.graph.input:
        if (kind := value.type.WhichOneof("value")) != "tensor_type":
            raise Unsupported(f"TVM takes only tensors as inputs, and {value.name!r} is a {kind}.")
