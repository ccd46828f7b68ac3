"""What TVM's GPU targets share, and the backend for Metal and CUDA."""

import functools
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import (
    BuildOptions,
    CompiledOnly,
    Evidence,
    PlainCall,
    Run,
    Unsupported,
)
from autoscan.backends.tvm import repro, running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.codegen import Unlinked
from autoscan.backends.tvm.evidence import merged
from autoscan.backends.tvm.lowering import lower
from autoscan.backends.tvm.plain_calls import codegen_call
from autoscan.errors import UsageError
from autoscan.places import Place, Table
from autoscan.programs.models import types_in
from autoscan.values import Feeds

# What code is generated for when there is no device to ask.
ABSENT_DEVICES = {"cuda": {"arch": "sm_80"}}
_RUN = """

def run(model, inputs):
    executable = compile_model(model)
    device = tvm.device({kind!r}, {index})
    if not device.exist:
        print("The model compiles now. Running it needs a {kind} device.")
        raise SystemExit(0)
    return call(load(executable, device), device, model, inputs)
"""


def target_config(table: Table, **defaults: Any) -> dict[str, Any]:
    """The table's `options` are attributes of the TVM target."""
    config = {**defaults, **table.settings["options"], "kind": table.target.value, "host": "llvm"}
    try:
        tvm.target.Target(config)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"[{table.name}] options: {str(error).strip()}") from None
    return config


def hasten_intrinsics() -> None:
    """The matmul rule imports its target's tensor intrinsics, which would take half a minute."""
    # The package defines those of every target when it is imported, so leave it empty.
    name = "tvm.s_tir.tensor_intrin"
    if name not in sys.modules and (spec := importlib.util.find_spec(name)):
        sys.modules[name] = importlib.util.module_from_spec(spec)
    # Each definition calls inspect.stack(), which searches all modules for frames with no file.
    for file in (
        "<ast>",
        "<frozen importlib._bootstrap>",
        "<frozen importlib._bootstrap_external>",
    ):
        inspect.modulesbyfile.setdefault(file, "")


def has_runtime(kind: str) -> bool:
    return tvm.get_global_func(f"device_api.{kind}", allow_missing=True) is not None


def saved_form(module: Any) -> bytes:
    """A device's module as `ffi.Module.load_from_bytes` takes it."""
    tree = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module).numpy().tobytes()
    # The tree's one module comes last: its kind, its length and its bytes.
    return bytes(tree[tree.index(module.kind.encode()) + len(module.kind) + 8 :])


def loaded_form(saved: bytes, kind: str) -> Any:
    return tvm.get_global_func(f"ffi.Module.load_from_bytes.{kind}")(saved)


@dataclass(frozen=True)
class GpuExecutable:
    vm: Any
    device: Any
    model: onnx.ModelProto
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        outputs = running.call(self.vm, self.device, self.model, inputs)
        facts = {"device": self.device.device_name}
        return Run(outputs, merged(self.evidence, Evidence({}, ("threads",), facts)))


@dataclass(frozen=True)
class SourceOnly:
    source: str
    why: str

    def run(self, inputs: Feeds, threads: int) -> Run:
        raise CompiledOnly(self.why)


class GpuBackend(TvmBackend):
    is_gpu = True

    @functools.cached_property
    def kind(self) -> str:
        return str(self.table.target.value)

    @functools.cached_property
    def device(self) -> Any:
        """None unless this TVM has the runtime, and that finds the device."""
        device = tvm.device(self.kind, int(self.table.settings["device_id"]))
        return device if has_runtime(self.kind) and device.exist else None

    @functools.cached_property
    def target_options(self) -> dict[str, Any]:
        if self.device is None:
            return target_config(self.table, **ABSENT_DEVICES.get(self.kind, {}))
        attributes = dict(tvm.target.Target.from_device(self.device).attrs)
        plain = {key: value for key, value in attributes.items() if isinstance(value, str | int)}
        return target_config(self.table, **plain)

    def compile(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> GpuExecutable | SourceOnly:
        hasten_intrinsics()
        target = tvm.target.Target(self.target_options)
        lowered = lower(model, place, options, target)
        try:
            code = Unlinked.of(lowered.build, self.kind)
        except tvm.error.InternalError as error:
            # Without such a tensor it is a bug: TVM has brought the type in itself.
            if "float64 to Metal type" in str(error) and "float64" in types_in(model):
                raise Unsupported(str(error)) from error
            raise
        # The host's code only launches kernels, so it needs neither the optimiser nor a linker.
        host = code.host.unoptimised if code.host else None
        if self.device is None:
            lack = "device was found" if has_runtime(self.kind) else "runtime is in this TVM"
            source = code.source.inspect_source() if code.source else ""
            return SourceOnly(source, f"Source was generated, but no {self.kind} {lack}.")
        if host and code.source:
            host.import_module(loaded_form(saved_form(code.source), self.kind))
        vm = running.load(code.with_kernels(host), self.device)
        return GpuExecutable(vm, self.device, model, lowered.final_evidence())

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return [*super().plain_calls(model, place, options), codegen_call(self.kind)]

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        lowering = repro.lowering_source(place, options, self.target_options, None)
        run = _RUN.format(kind=self.kind, index=int(self.table.settings["device_id"]))
        return repro.assemble(run=lowering + run)
