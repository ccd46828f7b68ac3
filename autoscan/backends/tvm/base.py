"""What the TVM backends have in common."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import ml_dtypes
import numpy as np
import onnx
import tvm
import tvm_ffi

from autoscan.backends import cache
from autoscan.backends.protocol import Backend, BuildOptions, PlainCall
from autoscan.backends.tvm import graph, operators, passes, plain_calls, result_types, shortcuts
from autoscan.backends.tvm.lowering import Lowered, import_model, lower
from autoscan.backends.tvm.packing import PACKINGS
from autoscan.backends.tvm.refusals import recognising_refusals
from autoscan.places import DataLayoutType, Place, TargetType
from autoscan.programs.models import has_empty_leaf


class TvmBackend(Backend):
    name = "tvm"
    home: ClassVar[TargetType | None] = TargetType.X86
    distributions = ("apache-tvm", "apache-tvm-ffi")
    calls_passes_remotely = True
    # What a failure needs that only `repro_source` shows.
    own_steps = "autoscan's schedule and runtime for that target"
    checks_passes = True

    @classmethod
    def preload(cls) -> None:
        # Taken now, so that it describes the TVM that was loaded even if that is rebuilt later.
        toolchain_identity()

    def library(self) -> str:
        return "tvm"

    def version(self) -> str:
        return str(tvm.__version__)

    def why_unavailable(self, place: Place) -> str | None:
        if not tvm.runtime.enabled("llvm"):
            return f"the TVM in {tvm.__path__[0]} was built without LLVM: rebuild it with USE_LLVM"
        return None

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        mod = import_model(model)  # a fiftieth of a compile, and the source of most exceptions
        result_types.require_declared(mod, model)
        steps: Sequence[str] = (*graph.OPERATOR_PASSES, *graph.KERNEL_PASSES)
        if not has_empty_leaf(model):  # only then do the later ones raise often
            steps = steps[: steps.index("LegalizeOps") + 1]
        with recognising_refusals(), shortcuts.no_folding_kernels():
            graph.apply_passes(mod, steps, tvm.target.Target("llvm"))

    def optional_passes(self, options: BuildOptions) -> list[Any]:
        return passes.optional_passes(options)

    def require_operators(self, names: Sequence[str]) -> None:
        for name in names:
            operators.require_native_name(name)

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return [*plain_calls.stock_calls(model), *plain_calls.pipeline_calls(model, options)]

    def own_call(self, place: Place, options: BuildOptions) -> PlainCall | None:
        call = super().own_call(place, options)
        return call and replace(call, needs=self.own_steps)

    def lower(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Lowered:
        """By default before any schedule, and for buffers."""
        place = (
            place if place.layout.value in PACKINGS else replace(place, layout=DataLayoutType.NCHW)
        )
        return lower(model, place, options, tvm.target.Target("llvm"), schedule=lambda mod, _: mod)

    def generated_kernels(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions | None
    ) -> dict[str, str]:
        mod = import_model(model)
        try:
            result_types.require_declared(mod, model)
        except RuntimeError:
            return {}
        if options is None:
            mod = graph.apply_passes(mod, ["LegalizeOps"], tvm.target.Target("llvm"))
        else:
            mod = self.lower(model, place, options).mod
        kernels = graph.kernels_of(mod).items()
        return {name: str(kernel.script(name=name)) for name, kernel in kernels}

    def cached(
        self,
        model: onnx.ModelProto,
        place: Place,
        options: BuildOptions,
        build: Callable[[], cache.Build],
        *more_key: str,
    ) -> cache.Build:
        """`more_key` names whatever else the build depends on, such as the CPU it is for."""
        # Nothing tells whether two pass objects do the same.
        if not all(isinstance(each, str) for each in (*options.passes, *options.without_passes)):
            return build()
        key = cache.key_of(
            toolchain_identity(),
            model.SerializeToString(deterministic=True),
            f"{type(self).__qualname__} {place.table} {place.precision} {place.layout}",
            repr((sorted(self.table.settings.items()), options)),
            *more_key,
        )
        return cache.cached(key, build)


@functools.cache
def toolchain_identity() -> str:
    """Changes with TVM's libraries and Python sources, and with our own lowering."""
    ours = Path(__file__).parent
    files = [path for path in ours.rglob("*") if path.suffix in (".py", ".c", ".cc")]
    files += [Path(cache.__file__), ours.with_name("protocol.py")]
    for package in (tvm, tvm_ffi):
        files += cache.sources_in(Path(package.__file__).parent)
    # A developer's build keeps its libraries anywhere, so ask which ones this process has loaded.
    mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
    libraries = re.findall(r" (/.*/(?:libtvm|libLLVM|tvm_ffi/core)[^/\n]*)$", mapped, re.MULTILINE)
    files += [Path(name.removesuffix(" (deleted)")) for name in set(libraries)]
    # The importer folds constants with these.
    versions = (module.__version__ for module in (np, onnx, ml_dtypes))
    return cache.key_of(cache.identity_of(filter(Path.exists, files)), *versions)
