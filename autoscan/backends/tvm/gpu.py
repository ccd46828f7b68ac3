"""What TVM's GPU targets share, and the backend for Metal and CUDA."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import BuildOptions, CompiledOnly, Evidence, Run
from autoscan.backends.tvm import running
from autoscan.backends.tvm.base import TvmBackend
from autoscan.backends.tvm.evidence import merged
from autoscan.backends.tvm.lowering import lower
from autoscan.errors import UsageError
from autoscan.places import Place, Table
from autoscan.values import Feeds


def schedule_gpu(mod: tvm.IRModule, problems: list[str]) -> tvm.IRModule:
    """The rules of TVM's default GPU pipeline. They are TVM's own, so their errors count."""
    from tvm.s_tir import dlight

    gpu = dlight.gpu
    rules = (gpu.Matmul, gpu.GEMV, gpu.Reduction, gpu.GeneralReduction, gpu.Fallback)
    return dlight.ApplyDefaultSchedule(*(rule() for rule in rules))(mod)


def target_config(table: Table, **defaults: Any) -> dict[str, Any]:
    """The table's `options` are attributes of the TVM target."""
    config = {**defaults, **table.settings["options"], "kind": table.target.value, "host": "llvm"}
    try:
        tvm.target.Target(config)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"[{table.name}] options: {str(error).strip()}") from None
    return config


def has_runtime(kind: str) -> bool:
    return tvm.get_global_func(f"device_api.{kind}", allow_missing=True) is not None


def device_source(executable: Any, kind: str) -> str:
    modules = executable.mod._collect_from_import_tree(lambda module: module.kind == kind)
    return "\n".join(module.inspect_source() for module in modules)


def to_bytes(executable: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        executable.export_library(f"{folder}/a.so")
        return Path(folder, "a.so").read_bytes()


def from_bytes(payload: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.so").write_bytes(payload)
        return tvm.runtime.load_module(f"{folder}/a.so")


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
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.kind = table.target.value

    def compile(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> GpuExecutable | SourceOnly:
        raise NotImplementedError
