"""What the TVM backends have in common."""

import contextlib
import functools
import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import onnx
import tvm

from autoscan.backends.protocol import Backend, BuildOptions, Evidence, Executable, PlainCall
from autoscan.backends.tvm import graph, operators, passes, plain_calls, result_types, shortcuts
from autoscan.backends.tvm.codegen import Kernels, Unlinked, llvm_identity, with_prefix
from autoscan.backends.tvm.library import why_no_linker
from autoscan.backends.tvm.lowering import Lowered, import_model, lower
from autoscan.backends.tvm.packing import PACKINGS
from autoscan.backends.tvm.refusals import recognising_refusals
from autoscan.backends.tvm.releases import why_other_release
from autoscan.places import DataLayoutType, Place, TargetType
from autoscan.programs.models import has_empty_leaf


@dataclass(frozen=True)
class Prepared:
    """A program that lacks only its machine code."""

    model: onnx.ModelProto
    place: Place
    evidence: Evidence
    code: Unlinked
    target: str
    prefix: str  # of its kernels' symbols, which keeps those of a batch apart

    @classmethod
    def of(cls, lowered: Lowered, model: onnx.ModelProto, place: Place, prefix: str) -> "Prepared":
        renaming = [functools.partial(with_prefix, prefix=prefix)] if prefix else []
        code = Unlinked.of(lambda: lowered.build(*renaming), lowered.target.kind.name)
        return cls(model, place, lowered.final_evidence(), code, str(lowered.target), prefix)


class Spoiled(Exception):
    """These programs of a batch, of which there is one at least, keep it from being linked."""

    def __init__(self, prefixes: set[str]) -> None:
        self.prefixes = prefixes


class TvmBackend(Backend):
    name = "tvm"
    home: ClassVar[TargetType | None] = TargetType.X86
    distributions = ("apache-tvm", "apache-tvm-ffi")
    calls_passes_remotely = True
    own_steps = "autoscan's schedule and runtime for that target"
    checks_passes = True
    is_gpu = False
    lowers_itself = True  # with our own choice of passes, and our schedule

    @classmethod
    def preload(cls) -> None:
        if sys.platform == "linux":
            # Taken now, so that it describes the TVM that was loaded even if that is rebuilt later.
            llvm_identity()
        why_other_release()

    def library(self) -> str:
        return "tvm"

    def version(self) -> str:
        return str(tvm.__version__)

    def why_unavailable(self, place: Place) -> str | None:
        if not tvm.runtime.enabled("llvm"):
            return f"the TVM in {tvm.__path__[0]} was built without LLVM: rebuild it with USE_LLVM"
        return why_other_release() if self.lowers_itself else None

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        mod = import_model(model)  # a fiftieth of a compile, and the source of most exceptions
        result_types.require_declared(mod, model)
        steps: Sequence[str] = (*graph.OPERATOR_PASSES, *graph.KERNEL_PASSES)
        if not has_empty_leaf(model):  # only then do the later ones raise often
            steps = steps[: steps.index("LegalizeOps") + 1]
        with recognising_refusals(), shortcuts.no_folding_kernels():
            graph.apply_passes(mod, steps, tvm.target.Target("llvm"))

    def optional_passes(self, options: BuildOptions) -> list[Any]:
        return passes.optional_passes(options, self.is_gpu)

    def passes_and_rules(self) -> list[str]:
        return passes.passes_and_rules(self.is_gpu) if self.lowers_itself else []

    def require_operators(self, names: Sequence[str]) -> None:
        for name in names:
            operators.require_native_name(name)

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return [*plain_calls.stock_calls(model), *plain_calls.pipeline_calls(model, options)]

    def lower(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Lowered:
        """By default before any schedule, and for buffers."""
        place = (
            place if place.layout.value in PACKINGS else replace(place, layout=DataLayoutType.NCHW)
        )
        return lower(model, place, options, tvm.target.Target("llvm"))

    def generated_kernels(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions | None
    ) -> dict[str, str]:
        if why_other_release():
            return {}
        mod = import_model(model)
        try:
            result_types.require_declared(mod, model)
        except RuntimeError:
            return {}
        if options is None or not self.lowers_itself:
            mod = graph.apply_passes(mod, ["LegalizeOps"], tvm.target.Target("llvm"))
        else:
            mod = self.lower(model, place, options).mod
        kernels = graph.kernels_of(mod).items()
        return {name: str(kernel.script(name=name)) for name, kernel in kernels}


class LinkingBackend(TvmBackend):
    """Lowers each program alone, and links one or many into a library for the target."""

    # Enough to make a tenth of a millisecond of the linker's start. A worker keeps no more.
    batch_size = 32

    def why_unavailable(self, place: Place) -> str | None:
        return why_no_linker() or super().why_unavailable(place)

    def prepare(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions, prefix: str
    ) -> Prepared:
        return Prepared.of(self.lower(model, place, options), model, place, prefix)

    @abstractmethod
    def link(self, programs: Sequence[Prepared], *, optimise: bool) -> Any:
        """The machine code of them all, for `load`."""

    @abstractmethod
    def load(self, program: Prepared, linked: Any) -> Executable: ...

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Executable:
        program = self.prepare(model, place, options, "")
        with recognising_refusals():
            linked = self.link([program], optimise=True)
        return self.load(program, linked)

    def compile_batch(
        self, programs: Sequence[tuple[onnx.ModelProto, Place, BuildOptions]]
    ) -> list[Executable | None]:
        """Every exception is dropped: `compile` raises it again, for the program at fault."""
        prefixes = [f"p{number}_" for number in range(len(programs))]
        by_target = defaultdict(list)
        for program, prefix in zip(programs, prefixes, strict=True):
            with contextlib.suppress(Exception):
                prepared = self.prepare(*program, prefix)
                by_target[prepared.target].append(prepared)
        built: dict[str, Executable] = {}
        groups = list(by_target.values())
        while groups:
            group = groups.pop()
            try:
                linked = self.link(group, optimise=False)
            except Spoiled as error:
                groups.append([each for each in group if each.prefix not in error.prefixes])
                continue
            except Exception:
                if half := len(group) // 2:
                    groups += [group[:half], group[half:]]
                continue
            for prepared in group:
                with contextlib.suppress(Exception):
                    built[prepared.prefix] = self.load(prepared, linked)
        return [built.get(prefix) for prefix in prefixes]


def host_kernels(programs: Sequence[Prepared]) -> Kernels | None:
    parts = [program.code.host for program in programs if program.code.host]
    return Kernels.joined(parts) if parts else None
