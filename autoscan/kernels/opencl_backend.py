"""The backend of an OpenClKernel."""

import functools
import shlex
from pathlib import Path

import onnx

from autoscan.backends.opencl.devices import NoDevice
from autoscan.backends.opencl.drivers import vendors_of
from autoscan.backends.tools.opencl import VENDORS_VARIABLE
from autoscan.kernels.backend import KernelBackend
from autoscan.kernels.binding import Binding
from autoscan.kernels.launching import Device
from autoscan.kernels.opencl import Driver, OpenClDevice
from autoscan.kernels.scripts import DeviceSource, embedded
from autoscan.places import Place, PrecisionType

_EXTENSIONS = {PrecisionType.FP16: "cl_khr_fp16", PrecisionType.FP64: "cl_khr_fp64"}
_MODULES = ("backends.opencl.devices", "backends.opencl.oclgrind", "kernels.opencl")


class OpenClBackend(KernelBackend):
    @functools.cached_property
    def _choice(self) -> tuple[dict[str, str], str, str]:
        settings = self.table.settings
        return {VENDORS_VARIABLE: vendors_of(self.table)}, settings["platform"], settings["device"]

    @functools.cached_property
    def _driver(self) -> Driver:
        return Driver(*self._choice)

    def why_unavailable(self, place: Place) -> str | None:
        try:
            device = self._driver.device
        except NoDevice as error:
            return str(error)
        if (needed := _EXTENSIONS.get(place.precision, "")) not in device.extensions:
            return f"{device.platform.name} has no {needed} on this device"
        return None

    def is_emulated(self) -> bool:
        return self._driver.is_oclgrind

    def device(self, bound: Binding, place: Place, scratch: Path) -> Device:
        kernel, sources = bound.kernel, list(map(str, bound.sources))
        flags = self._flags(bound, place)
        return OpenClDevice(self._driver, kernel.name, sources, flags, kernel.entitled)

    def device_source(self, bound: Binding, place: Place, model: onnx.ModelProto) -> DeviceSource:
        kernel, sources = bound.kernel, ", ".join(map(embedded, bound.sources))
        statement = (
            f"device = OpenClDevice(Driver{self._choice!r}, {kernel.name!r}, [{sources}], "
            f"{self._flags(bound, place)!r}, {kernel.entitled!r})"
        )
        modules = tuple(f"autoscan.{name}" for name in _MODULES)
        return DeviceSource(statement, modules, self._driver.placements)

    def _flags(self, bound: Binding, place: Place) -> list[str]:
        own = bound.kernel.flags.get(place.target, ())
        return [*shlex.split(self.table.settings["build_options"]), *own]
