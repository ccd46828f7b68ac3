"""TVM as its users call it: `from_onnx`, then `tvm.compile` for "llvm"."""

from dataclasses import dataclass

import onnx
import tvm

from autoscan.backends.protocol import BuildOptions, Evidence, PlainCall, Run, Unsupported
from autoscan.backends.tvm import library, repro, running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.codegen import Kernels, generating_with
from autoscan.backends.tvm.lowering import import_model
from autoscan.backends.tvm.plain_calls import stock_calls
from autoscan.backends.tvm.refusals import recognising_refusals
from autoscan.places import Place
from autoscan.values import Feeds

_RUN = """
def run(model, inputs):
    vm = load(tvm.compile(import_model(model), "llvm"), tvm.cpu())
    return call(vm, tvm.cpu(), model, inputs)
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

    home = None
    lowers_itself = False
    own_steps = "autoscan's guarded and poisoned memory"

    def why_unavailable(self, place: Place) -> str | None:
        return library.why_no_host_linker() or super().why_unavailable(place)

    def compile(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> StockExecutable:
        if options.passes or options.without_passes or options.tiles:
            raise Unsupported("tvm.compile is called with no passes or tiles of a test's own.")

        mod = import_model(model)
        with recognising_refusals(), generating_with("llvm", Kernels.loaded):
            executable = tvm.compile(mod, "llvm")
        evidence = Evidence(not_applicable=("threads",), facts={"pipeline": "tvm.compile"})
        return StockExecutable(running.load(executable, tvm.cpu()), model, evidence)

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        import_model(model)

    def optional_passes(self, options: BuildOptions) -> list[str]:
        return []

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return list(stock_calls(model))

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return repro.assemble(run=_RUN)
