"""The backend of a PythonKernel."""

from pathlib import Path

import onnx

from autoscan.kernels.backend import KernelBackend
from autoscan.kernels.binding import Binding
from autoscan.kernels.launching import Device
from autoscan.kernels.python import PythonDevice
from autoscan.kernels.scripts import DeviceSource, expression_of
from autoscan.places import Place


class PythonBackend(KernelBackend):
    def device(self, bound: Binding, place: Place, scratch: Path) -> Device:
        kernel = bound.kernel
        return PythonDevice(kernel.name, kernel.function, kernel.entitled, kernel.strided)

    def device_source(self, bound: Binding, place: Place, model: onnx.ModelProto) -> DeviceSource:
        kernel, (function, module) = bound.kernel, expression_of(bound.kernel)
        arguments = f"{kernel.name!r}, {function}, {kernel.entitled!r}, {kernel.strided!r}"
        placements = self.device(bound, place, Path()).placements
        return DeviceSource(f"device = PythonDevice({arguments})", (module,), placements)
