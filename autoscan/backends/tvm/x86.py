"""TVM and LLVM on this machine's CPU."""

from dataclasses import dataclass
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import BuildOptions, Evidence, Run
from autoscan.backends.tvm import running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.evidence import with_threads
from autoscan.backends.tvm.lowering import lower
from autoscan.backends.tvm.threads import observed_threads, on_threads
from autoscan.places import Place
from autoscan.values import Feeds


@dataclass(frozen=True)
class X86Executable:
    vm: Any
    model: onnx.ModelProto
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        outputs = on_threads(threads, lambda: running.call(self.vm, tvm.cpu(), self.model, inputs))
        return Run(outputs, with_threads(self.evidence, threads, observed_threads(threads)))


class X86Backend(TvmBackend):
    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> X86Executable:
        cpu = tvm.target.codegen.llvm_get_system_cpu()
        lowered = lower(model, place, options, tvm.target.Target({"kind": "llvm", "mcpu": cpu}))
        return X86Executable(running.load(lowered.build(), tvm.cpu()), model, lowered.evidence)
