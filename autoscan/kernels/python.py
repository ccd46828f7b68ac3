"""Calling a Python function on guarded arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autoscan.errors import UsageError
from autoscan.kernels.guards import Guards
from autoscan.kernels.launching import (
    PLACEMENTS,
    Buffer,
    Device,
    Entitlement,
    KernelFault,
    Placement,
    Pointer,
)

STRIDED = (
    Placement("operands that have gaps between their elements", True, 0x7B, strides="gaps"),
    Placement("operands in column-major order", True, 0x7B, strides="transposed"),
)
_DLPACK_CPU = 1


class PythonDevice(Device):
    def __init__(
        self, name: str, function: Callable[..., Any], entitled: Entitlement, strided: bool
    ) -> None:
        self.name, self.entitled, self._function = name, entitled, function
        self.placements = PLACEMENTS + STRIDED if strided else PLACEMENTS
        self._guards = Guards()

    def call(
        self,
        name: str,
        buffers: list[Buffer],
        arguments: list[Any],
        placement: Placement,
        options: dict[str, Any],
    ) -> Any:
        with self._guards.around(name, buffers, placement):
            given = [self._guards.array_at(x) if isinstance(x, Pointer) else x for x in arguments]
            try:
                return _copied(self._function(*given, **options))
            except UsageError:
                raise
            except Exception as error:
                raise KernelFault(
                    f"{name} raised {type(error).__name__}: {error}\n"
                    f"It ran with {placement.description}."
                ) from error


def call_for_results(kernel: Callable[..., Any], *operands: Any, **attributes: Any) -> list[Any]:
    """The `launch` of a function that returns its results."""
    returned = kernel(*operands, **attributes)
    return returned if isinstance(returned, list) else [returned]


def call_with_results(kernel: Callable[..., Any], *arrays: Any, **attributes: Any) -> None:
    """The `launch` of a PrimFunc, which was built for these attributes."""
    kernel(*arrays)


def _copied(value: Any) -> Any:
    """As numpy's, and no longer a view of a guarded buffer. What is no array stays as it is."""
    if isinstance(value, tuple | list):
        return list(map(_copied, value))
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value)
    if not hasattr(value, "__dlpack__"):
        return value
    is_elsewhere = (
        hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != _DLPACK_CPU
    )
    return np.array(np.from_dlpack(value, device="cpu" if is_elsewhere else None))
