"""Building a TIR function for one program's shapes, and calling it on guarded arrays."""

from collections.abc import Callable
from typing import Any

import tvm

from autoscan.errors import UsageError
from autoscan.kernels.launching import Entitlement
from autoscan.kernels.python import PythonDevice

# TVM generates its code for buffers with this alignment, and refuses others.
TVM_ALIGNMENT = 64


class TirDevice(PythonDevice):
    """For one program. It builds at the first call, when the shapes are known."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        operands: int,
        attributes: dict[str, Any],
        cpu: str,
        overread: int,
    ) -> None:
        super().__init__(name, self._run, Entitlement(TVM_ALIGNMENT, overread), strided=False)
        self._make, self._operands, self._attributes = function, operands, attributes
        cpu = tvm.target.codegen.llvm_get_system_cpu() if cpu == "native" else cpu
        self._target = {"kind": "llvm", "mcpu": str(cpu)}
        self._built: dict[Any, Any] = {}

    def prim_func(self, shapes: Any) -> Any:
        value = self._make(*shapes, **self._attributes)
        if isinstance(value, tvm.s_tir.Schedule):
            value = value.mod
        if isinstance(value, tvm.IRModule) and len(value.functions) == 1:
            (value,) = value.functions.values()
        if not isinstance(value, tvm.tirx.PrimFunc):
            raise UsageError(
                f"{self.name} must return a PrimFunc, or a schedule or module of one, "
                f"not a {type(value).__name__}."
            )
        return value.with_attr("global_symbol", "main")

    def _run(self, *arguments: Any) -> None:
        shapes = tuple(getattr(each, "shape", None) for each in arguments[: self._operands])
        arrays = [each for each in arguments if each is not None]
        if shapes not in self._built:
            function = self.prim_func(shapes)
            if len(function.params) != len(arrays):
                raise UsageError(
                    f"The PrimFunc of {self.name} has {len(function.params)} parameters, and is "
                    f"given {len(arrays)}: the operands, and then the results."
                )
            self._built[shapes] = tvm.tirx.build(function, self._target)["main"]
        self._built[shapes](*map(_as_tensor, arrays))


def _as_tensor(value: Any) -> Any:
    if not hasattr(value, "__dlpack__"):
        return value
    if value.dtype.name == "bfloat16":  # which numpy does not export
        return tvm.runtime.from_dlpack(value.view("uint16"))._create_view(value.shape, "bfloat16")
    return tvm.runtime.from_dlpack(value)
