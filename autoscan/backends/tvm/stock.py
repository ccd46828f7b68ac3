"""TVM as its users call it: `from_onnx`, then `tvm.compile` for "llvm"."""

from dataclasses import dataclass

import onnx
import tvm

from autoscan.backends import cache
from autoscan.backends.protocol import BuildOptions, Evidence, Run, Unsupported
from autoscan.backends.tvm import library, running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.lowering import import_model
from autoscan.backends.tvm.refusals import recognising_refusals
from autoscan.places import Place
from autoscan.values import Feeds

_SOURCE = """
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def to_numpy(value):
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, tvm.runtime.ShapeTuple | bool | int | float):
        return np.array(value)
    return None if value is None else [to_numpy(item) for item in value]


def run(model, inputs):
    vm = relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())
    result = to_numpy(vm["main"](*map(tvm.runtime.tensor, inputs.values())))
    return [result] if len(model.graph.output) == 1 else result
"""


@dataclass(frozen=True)
class StockExecutable:
    vm: tvm.relax.VirtualMachine
    model: onnx.ModelProto
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        return Run(running.call(self.vm, tvm.cpu(), self.model, inputs), self.evidence)


class StockBackend(TvmBackend):
    """No pass, schedule or option is ours. Tensors are still poisoned and guarded as it runs."""

    def compile(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> StockExecutable:
        if options.passes or options.without_passes or options.tiles:
            raise Unsupported("tvm.compile is called with no passes or tiles of a test's own.")

        def build() -> cache.Build:
            evidence = Evidence(not_applicable=("threads",), facts={"pipeline": "tvm.compile"})
            return library.to_bytes(_compiled(model), library.host_linker()), evidence

        payload, evidence = self.cached(model, place, options, build)
        program = library.from_bytes_or(payload, lambda: _compiled(model))
        return StockExecutable(running.load(program, tvm.cpu()), model, evidence)

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        import_model(model)

    def optional_passes(self, options: BuildOptions) -> list[str]:
        return []

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return _SOURCE


def _compiled(model: onnx.ModelProto) -> tvm.runtime.Executable:
    mod = import_model(model)
    with recognising_refusals():
        return tvm.compile(mod, "llvm")
