"""From an ONNX model to scheduled kernels, with evidence. All TVM targets share this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import onnx
import tvm
import tvm_ffi

from autoscan.backends.protocol import CONTROL, BuildOptions, Evidence, Unsupported
from autoscan.backends.tvm import evidence, graph, operators, shortcuts
from autoscan.backends.tvm.layout_evidence import layout_evidence
from autoscan.backends.tvm.layouts import pack_module
from autoscan.backends.tvm.packing import PACKINGS
from autoscan.backends.tvm.passes import Pipeline, name_of, pipeline_for
from autoscan.backends.tvm.refusals import raise_unless_from_tvm, recognising_refusals
from autoscan.backends.tvm.tiling import tile_heaviest
from autoscan.errors import UsageError
from autoscan.places import DataLayoutType, Place

# Takes a module and a list to which it adds what it could not do; returns the new module.
Step = Callable[[tvm.IRModule, list[str]], tvm.IRModule]


@dataclass(frozen=True)
class PassRunner:
    """Applies passes, and notes those that change the module."""

    target: Any
    fired: list[str] = field(default_factory=list)

    def __call__(self, mod: tvm.IRModule, passes: Iterable[Any]) -> tvm.IRModule:
        for each in passes:
            # A pass may change the module that it is given.
            before, mod = mod, graph.apply_passes(mod.clone(), [each], self.target)
            if not tvm_ffi.structural_equal(before, mod):
                self.fired.append(name_of(each).partition("(")[0])
        return mod


@dataclass(frozen=True)
class Lowered:
    mod: tvm.IRModule
    run_passes: PassRunner
    pipeline: Pipeline
    evidence: Evidence

    @property
    def target(self) -> Any:
        return self.run_passes.target

    def build(self, *last_passes: Any) -> Any:
        """A `relax.VMExecutable`."""
        with recognising_refusals():
            checked = not shortcuts.arguments_are_proven(self.mod)
            mod = self.run_passes(self.mod, self.pipeline.vm)
            return graph.build(mod, self.target, last_passes, checked=checked)

    def final_evidence(self) -> Evidence:
        """After `build`, whose passes count too."""
        return evidence.merged(self.evidence, Evidence(fired=tuple(self.run_passes.fired)))


def unchanged(mod: tvm.IRModule, problems: list[str]) -> tvm.IRModule:
    return mod


def lower(
    model: onnx.ModelProto,
    place: Place,
    options: BuildOptions,
    target: Any,
    *,
    schedule: Step = unchanged,
) -> Lowered:
    """`schedule` comes after the rules for a CPU, and before those for a GPU."""
    layout, run_passes = place.layout, PassRunner(target)
    if layout is not DataLayoutType.NCHW and layout.value not in PACKINGS:
        raise Unsupported(f"TVM has no {layout} layout on this target.")
    pipeline = pipeline_for(options, layout, target.kind.name)
    _check_tiles(options.tiles)
    shortcuts.reuse_folding_kernels()

    def optimise(passes: Pipeline, run: PassRunner) -> tuple[tvm.IRModule, tvm.IRModule, Evidence]:
        optimised = run(imported, passes.extra)
        return optimised, *_make_kernels(run(optimised, passes.operator), layout, passes, run)

    def left_by(passes: Pipeline, optimised: tvm.IRModule, fused: tvm.IRModule) -> dict[str, Any]:
        folds = "FoldConstant" in passes.kernel
        native = operators.native_ops(fused)
        if any(name_of(each) in graph.VM_PASSES for each in options.passes):
            native += operators.memory_ops(fused, passes.vm, target)
        onnx_ops = operators.onnx_ops(model, imported, optimised, folds=folds)
        return {"onnx_ops": onnx_ops, "native_ops": native}

    imported = import_model(model)
    with recognising_refusals():
        optimised, fused, layout_part = optimise(pipeline, run_passes)
    mod, schedule_part = _schedule(fused, schedule, options, target)
    mod = run_passes(mod, pipeline.rules)
    parts = [evidence.kernel_evidence(mod), evidence.precision_evidence(mod, model, place)]
    parts += [schedule_part, layout_part]
    if options.report_ops:
        left = left_by(pipeline, optimised, fused)
        facts: dict[str, Any] = {"passes": pipeline.names(), "operators": left["native_ops"]}
        if options.passes:
            control = pipeline.without(options.passes)
            try:
                without = optimise(control, PassRunner(target))[:2]
            except Exception as error:  # then it lowers thanks to the passes alone
                raise_unless_from_tvm(error, "building without the passes")
                facts["fails_without_passes"] = str(error).strip().partition("\n")[0]
            else:
                facts[CONTROL] = left_by(control, *without)
        parts.append(Evidence(facts=facts, **left))
    return Lowered(mod, run_passes, pipeline, evidence.merged(*parts))


def import_model(model: onnx.ModelProto) -> tvm.IRModule:
    _refuse_other_inputs(model)
    with recognising_refusals():
        return graph.import_model(model)


def _make_kernels(
    mod: tvm.IRModule, layout: DataLayoutType, pipeline: Pipeline, run: PassRunner
) -> tuple[tvm.IRModule, Evidence]:
    if layout is DataLayoutType.NCHW:
        return run(mod, pipeline.kernel), Evidence(facts={"layout": "nchw"})
    problems: list[str] = []
    mod = pack_module(mod, layout.value, problems)
    # Later passes turn an unpack that moves nothing into a view, which hides what was packed.
    fusion_end = pipeline.kernel.index("FuseTIR") + 1
    mod = run(mod, pipeline.kernel[:fusion_end])
    seen = layout_evidence(mod, layout.value, problems)
    return run(mod, pipeline.kernel[fusion_end:]), seen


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
