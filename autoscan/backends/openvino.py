"""OpenVINO, as the device intel_openvino. It is an optional extra."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import onnx

from autoscan.backends import openvino_session
from autoscan.backends.openvino_session import compile_model, import_openvino, run_model
from autoscan.backends.protocol import Backend, BuildOptions, Evidence, PlainCall, Run, Unsupported
from autoscan.backends.refusals import raise_if_refusal
from autoscan.places import DataLayoutType, Place, PrecisionType, Table
from autoscan.programs.models import types_in
from autoscan.values import Feeds

_IMPORTS = """\
import sys
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # no telemetry
import openvino"""
# Without the hint, it computes float32 models in bfloat16 wherever the CPU can.
_HINTS = {PrecisionType.FP16: ("f16", "FP16"), PrecisionType.BF16: ("bf16", "BF16")}
_REFUSALS = re.compile(
    r"No conversion rule found for operations"
    r"|does not support the following ONNX operations"
    r"|Unsupported operation of type"
    r"|Expected a 3D, 4D or 5D tensor"
    r"|(?<=Loading input model\n)Unsupported type"
)
_NOT_COMPUTING = {"Input", "Output", "Const", "Reorder", "Convert"}


@contextmanager
def _cause_first() -> Iterator[None]:
    """Its messages all begin alike, and it is the first line that tells failures apart."""
    try:
        yield
    except RuntimeError as error:
        *before, cause = str(error).partition("\nSummary:")[0].strip().split("\n")
        if before:
            error.args = (f"{cause}\n{error}",)
        raise_if_refusal(error)
        raise


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.device = table.settings["device"] or "CPU"
        self._openvino = import_openvino() if find_spec("openvino") else None
        self._core: Any = self._openvino.Core() if self._openvino else None

    def library(self) -> str:
        return "openvino"

    def version(self) -> str:
        return self._openvino.__version__.partition("-")[0] if self._openvino else "0"

    def why_unavailable(self, place: Place) -> str | None:
        if not self._openvino:
            return "OpenVINO is not installed: pip install openvino"
        try:
            capabilities = self._core.get_property(self.device, "OPTIMIZATION_CAPABILITIES")
        except RuntimeError:
            return f"OpenVINO has no device {self.device}, only {self._core.available_devices}"
        if place.precision in _HINTS and _HINTS[place.precision][1] not in capabilities:
            return f"OpenVINO's {self.device} device cannot compute in {place.precision} here"
        return None

    def _settings(self, place: Place, threads: int) -> dict[str, Any]:
        hint = _HINTS.get(place.precision, ("f32",))[0]
        threading = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        return {
            "INFERENCE_PRECISION_HINT": hint,
            # Otherwise it may quantise the activations of a product with quantised weights.
            "EXECUTION_MODE_HINT": "ACCURACY",
            **(threading if self.device == "CPU" else {}),
            **self.table.settings["options"],
        }

    def build(self, model: onnx.ModelProto, place: Place, threads: int) -> Any:
        with _cause_first():
            try:
                return compile_model(self._core, model, self.device, self._settings(place, threads))
            except RuntimeError as error:
                if refusal := _REFUSALS.search(str(error)):
                    raise Unsupported(str(error)[refusal.start() :]) from error
                raise

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Compiled":
        return Compiled(self, model, place)

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        build = (
            "core = openvino.Core()\n"
            "imported = core.read_model(model=model.SerializeToString())\n"
            f"settings = {self._settings(place, 1)!r}\n"
            f"compiled = core.compile_model(imported, {self.device!r}, settings)"
        )
        run = "outputs = list(compiled(inputs).to_tuple())"
        return [PlainCall("with compile_model, on one thread", _IMPORTS, build, run, is_bare=True)]

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        return (
            f"{inspect.getsource(openvino_session)}\n\n"
            "def run(model, inputs):\n"
            f"    settings = {self._settings(place, place.threads)!r}\n"
            "    core = import_openvino().Core()\n"
            f"    compiled = compile_model(core, model, {self.device!r}, settings)\n"
            "    return run_model(compiled, inputs)\n"
        )


class Compiled:
    """The thread count is fixed when it compiles, so each count gets its own build."""

    def __init__(self, backend: OpenVinoBackend, model: onnx.ModelProto, place: Place) -> None:
        self._backend, self._model, self._place = backend, model, place
        self._builds = {place.threads: backend.build(model, place, place.threads)}

    def run(self, inputs: Feeds, threads: int) -> Run:
        if threads not in self._builds:
            self._builds[threads] = self._backend.build(self._model, self._place, threads)
        compiled = self._builds[threads]
        with _cause_first():
            outputs = run_model(compiled, inputs)
        return Run(outputs, self._evidence(compiled, threads))

    def _evidence(self, compiled: Any, threads: int) -> Evidence:
        infos = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
        layers = [(i["layerType"].astype(str), i["runtimePrecision"].astype(str)) for i in infos]
        layers = [layer for layer in layers if layer[0] not in _NOT_COMPUTING]
        dtypes = sorted({dtype for _, dtype in layers})
        facts = {"kernels": [kind for kind, _ in layers], "dtypes": dtypes}
        place, fallback = self._place, {}
        applies = place.precision.dtype_name in types_in(self._model) and bool(layers)
        if applies and place.precision in _HINTS and _HINTS[place.precision][0] not in dtypes:
            fallback["precision"] = f"it computed in {', '.join(dtypes)}"
        if place.layout is not DataLayoutType.NCHW:
            fallback["layout"] = "OpenVINO chooses its own layouts"
        if self._backend.device == "CPU":
            facts["threads"] = used = compiled.get_property("INFERENCE_NUM_THREADS")
            if used != threads:
                fallback["threads"] = f"it uses {used} threads"
        return Evidence(fallback, () if applies else ("precision",), facts)
