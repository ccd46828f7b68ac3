"""From an ONNX model to scheduled kernels, with evidence. All TVM targets share this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import CONTROL, BuildOptions, Evidence, Unsupported
from autoscan.backends.tvm import evidence, graph, operators, shortcuts
from autoscan.backends.tvm.layout_evidence import layout_evidence
from autoscan.backends.tvm.layouts import pack_module
from autoscan.backends.tvm.packing import PACKINGS
from autoscan.backends.tvm.passes import Pipeline, name_of, pipeline_for
from autoscan.backends.tvm.refusals import raise_unless_from_tvm, recognising_refusals
from autoscan.backends.tvm.schedule import schedule_cpu
from autoscan.backends.tvm.tiling import tile_heaviest
from autoscan.errors import UsageError
from autoscan.places import DataLayoutType, Place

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
            checked = not shortcuts.arguments_are_proven(self.mod)
            return graph.build(self.mod, self.target, self.pipeline.vm, checked=checked)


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
    layout = DataLayoutType.NCHW if rewrite else place.layout
    if layout is not DataLayoutType.NCHW and layout.value not in PACKINGS:
        raise Unsupported(f"TVM has no {layout} layout on this target.")
    pipeline = pipeline_for(options, layout)
    _check_tiles(options.tiles)
    shortcuts.reuse_folding_kernels()

    def optimise(passes: Pipeline) -> tuple[tvm.IRModule, tvm.IRModule, Evidence]:
        # A pass may change the module that it is given.
        optimised = graph.apply_passes(imported.clone(), passes.extra, target)
        mod = graph.apply_passes(optimised, passes.operator, target)
        if rewrite:
            with target:
                mod = rewrite(mod, [])
        return optimised, *_make_kernels(mod, layout, passes, target)

    def left_by(passes: Pipeline, optimised: tvm.IRModule, fused: tvm.IRModule) -> dict[str, Any]:
        folds = "FoldConstant" in passes.kernel
        native = operators.native_ops(fused)
        if any(name_of(each) in graph.VM_PASSES for each in options.passes):
            native += operators.memory_ops(fused, passes.vm, target)
        onnx_ops = operators.onnx_ops(model, imported, optimised, folds=folds)
        return {"onnx_ops": onnx_ops, "native_ops": native}

    imported = import_model(model)
    with recognising_refusals():
        optimised, fused, layout_part = optimise(pipeline)
    mod, schedule_part = _schedule(fused, schedule, options, target)
    parts = [evidence.kernel_evidence(mod), evidence.precision_evidence(mod, model, place)]
    parts += [schedule_part] if rewrite else [schedule_part, layout_part]
    if options.report_ops:
        left = left_by(pipeline, optimised, fused)
        facts: dict[str, Any] = {"passes": pipeline.names(), "operators": left["native_ops"]}
        if options.passes:
            control = pipeline.without(options.passes)
            try:
                without = optimise(control)[:2]
            except Exception as error:  # then it lowers thanks to the passes alone
                raise_unless_from_tvm(error, "building without the passes")
                facts["fails_without_passes"] = str(error).strip().partition("\n")[0]
            else:
                facts[CONTROL] = left_by(control, *without)
        parts.append(Evidence(facts=facts, **left))
    return Lowered(mod, target, pipeline, evidence.merged(*parts))


def import_model(model: onnx.ModelProto) -> tvm.IRModule:
    _refuse_other_inputs(model)
    with recognising_refusals():
        return graph.import_model(model)


def _make_kernels(
    mod: tvm.IRModule, layout: DataLayoutType, pipeline: Pipeline, target: Any
) -> tuple[tvm.IRModule, Evidence]:
    if layout is DataLayoutType.NCHW:
        return graph.apply_passes(mod, pipeline.kernel, target), Evidence(facts={"layout": "nchw"})
    problems: list[str] = []
    mod = pack_module(mod, layout.value, problems)
    # Later passes turn an unpack that moves nothing into a view, which hides what was packed.
    fusion_end = pipeline.kernel.index("FuseTIR") + 1
    mod = graph.apply_passes(mod, pipeline.kernel[:fusion_end], target)
    seen = layout_evidence(mod, layout.value, problems)
    return graph.apply_passes(mod, pipeline.kernel[fusion_end:], target), seen


def _schedule(
    mod: tvm.IRModule, schedule: Step, options: BuildOptions, target: Any
) -> tuple[tvm.IRModule, Evidence]:
    untiled: list[str] = []
    unscheduled: list[str] = []
    with target:
        if options.tiles and target.kind.name == "llvm":
            mod = tile_heaviest(mod, options.tiles, untiled)
        elif options.tiles:
            untiled.append(f"a {target.kind.name} kernel")
        mod = schedule(mod, unscheduled)
    facts: dict[str, Any] = {"unscheduled": unscheduled} if unscheduled else {}
    for name, extents in evidence.kernel_attributes(mod, "tiled_loops").items():
        facts["tiled_loops"] = {name: [list(nest) for nest in extents]}
    return mod, Evidence({"variant": f"could not tile {untiled[0]}"} if untiled else {}, (), facts)


def _check_tiles(tiles: tuple[tuple[int, int], ...]) -> None:
    for pair in tiles:
        if len(pair) != 2 or not all(isinstance(size, int) and size > 0 for size in pair):
            raise UsageError(f"A loop's tiles are two whole numbers above 0, not {pair!r}.")


def _refuse_other_inputs(model: onnx.ModelProto) -> None:
    """Relax has no type for these, so there is no way to hand one over."""
    for value in model.graph.input:
        if (kind := value.type.WhichOneof("value")) != "tensor_type":
            raise Unsupported(f"TVM takes only tensors as inputs, and {value.name!r} is a {kind}.")
