"""The backend of a TirKernel."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import tvm

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.tvm.x86 import X86Backend
from autoscan.kernels.backend import KernelBackend, Origin
from autoscan.kernels.binding import Binding
from autoscan.kernels.launching import PLACEMENTS
from autoscan.kernels.scripts import DeviceSource, expression_of
from autoscan.kernels.tir import TirDevice
from autoscan.places import Place


class TirBackend(KernelBackend):
    def library(self) -> str:
        return "tvm"

    def version(self) -> str:
        return f"on tvm {tvm.__version__}"

    def why_unavailable(self, place: Place) -> str | None:
        return X86Backend(self.table).why_unavailable(place)

    def device(self, bound: Binding, place: Place, scratch: Path) -> TirDevice:
        raise NotImplementedError("each program has its own")

    def device_for(
        self, bound: Binding, place: Place, model: onnx.ModelProto, origin: Origin | None = None
    ) -> TirDevice:
        kernel = bound.kernel
        return TirDevice(kernel.name, kernel.function, *self._arguments(bound, place, model))

    def device_source(self, bound: Binding, place: Place, model: onnx.ModelProto) -> DeviceSource:
        function, module = expression_of(bound.kernel)
        rest = ", ".join(map(repr, self._arguments(bound, place, model)))
        statement = f"device = TirDevice({bound.kernel.name!r}, {function}, {rest})"
        return DeviceSource(statement, ("autoscan.kernels.tir", module), PLACEMENTS)

    def generated_kernels(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions | None
    ) -> Mapping[str, str] | None:
        assert options
        bound, graph = self.bound_for(options.kernel, place), model.graph
        dims = {info.name: info.type.tensor_type.shape.dim for info in graph.input}
        shapes = {name: tuple(dim.dim_value for dim in own) for name, own in dims.items()}
        shapes |= {weight.name: tuple(weight.dims) for weight in graph.initializer}
        operands = bound.parameters.call_for(model).operands
        with contextlib.suppress(Exception):  # such as for a symbolic dimension
            function = self.device_for(bound, place, model).prim_func(map(shapes.get, operands))
            return {bound.kernel.name: function.script()}
        return None

    def _arguments(
        self, bound: Binding, place: Place, model: onnx.ModelProto
    ) -> tuple[int, dict[str, Any], str, int]:
        call = bound.parameters.call_for(model)
        attributes = call.attributes | dict.fromkeys(
            bound.parameters.own, place.precision.dtype_name
        )
        cpu, overread = self.table.settings["mcpu"], bound.kernel.entitled.overread
        return len(call.operands), attributes, cpu, overread
