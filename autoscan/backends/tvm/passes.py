"""Which passes a build runs, given the passes that a test asks for or leaves out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.remote_function import RemoteFunction
from autoscan.backends.tvm.graph import KERNEL_PASSES, OPERATOR_PASSES, VM_PASSES, make_pass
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


@dataclass(frozen=True)
class Pipeline:
    """Names or pass objects. The stages run in this order."""

    extra: tuple[Any, ...]
    operator: tuple[str, ...]
    kernel: tuple[str, ...]
    vm: tuple[Any, ...]

    def names(self) -> list[str]:
        return [name_of(each) for each in (*self.extra, *self.operator, *self.kernel, *self.vm)]

    def without(self, passes: Iterable[Any]) -> "Pipeline":
        """To see what these passes do. The result may be impossible to build."""
        names = set(map(name_of, passes))
        if names & {"AnnotateTIROpPattern", "FuseTIR"}:
            names = (names | {"FuseOps"}) - {"FuseTIR"}
        stages = (self.extra, self.operator, self.kernel, self.vm)
        return Pipeline(*(tuple(p for p in stage if name_of(p) not in names) for stage in stages))


def pipeline_for(options: BuildOptions, layout: DataLayoutType = DataLayoutType.NCHW) -> Pipeline:
    asked = {name_of(each) for each in options.passes}
    left_out = {name_of(each) for each in options.without_passes}
    for name in sorted(left_out):
        if name in STANDARD and name not in (*OPTIMIZATIONS, "FuseTIR"):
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
        if name_of(each) not in left_out and not (isinstance(each, str) and each in STANDARD)
    )
    # With these, the layout rewrite sees through tuples and can pack all constants ahead of time.
    preparation = () if layout is DataLayoutType.NCHW else ("CanonicalizeBindings", "FoldConstant")
    operator, kernel, vm = (
        tuple(name for name in stage if name not in left_out)
        for stage in (OPERATOR_PASSES + preparation, KERNEL_PASSES, VM_PASSES)
    )
    return Pipeline(extra, operator, kernel, vm)


def optional_passes(options: BuildOptions) -> list[Any]:
    needed = set(STANDARD) - {*OPTIMIZATIONS, "FuseTIR"}
    asked = [each for each in options.passes if not (isinstance(each, str) and each in needed)]
    # Leaving out AnnotateTIROpPattern only takes FuseOps along, which is then the one to blame.
    return [*asked, *(name for name in OPTIMIZATIONS[1:] if name not in asked)]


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


def _check_name(name: str) -> None:
    if name in STANDARD:
        return
    known = [known for known in dir(relax.transform) if known[0].isupper()]
    if name not in known:
        raise UsageError(f"TVM has no Relax pass {name!r}. {suggest(name, known)}")
    try:
        make_pass(name)
    except TypeError:
        raise UsageError(
            f"{name} needs arguments: give the pass object, relax.transform.{name}(...)."
        ) from None
