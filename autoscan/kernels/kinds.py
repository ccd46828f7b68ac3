"""The kinds of kernel that a test can name."""

import inspect
import numbers
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from autoscan.errors import UsageError
from autoscan.kernels.launching import Entitlement
from autoscan.places import TargetType

File: TypeAlias = str | os.PathLike[str]
Flags: TypeAlias = str | Sequence[str]
_MAX_BYTES = 4096  # the smallest page, which is what a guarded buffer starts on


class Kernel:
    backend: ClassVar[str]
    default_targets: ClassVar[tuple[TargetType, ...]]
    other_targets: ClassVar[tuple[TargetType, ...]] = ()

    def __init__(self, name: str, alignment: int, overread: int) -> None:
        if not _is_size(alignment) or int(alignment).bit_count() != 1:
            raise UsageError(f"alignment is a power of two up to {_MAX_BYTES}, not {alignment!r}.")
        if not _is_size(overread):
            raise UsageError(f"overread is from 0 to {_MAX_BYTES} bytes, not {overread!r}.")
        self.name, self.entitled = name, Entitlement(int(alignment), int(overread))

    @property
    def identity(self) -> str:
        """The same in each process that imports the test."""
        return repr([(key, value) for key, value in vars(self).items() if key != "function"])


class SourceKernel(Kernel):
    def __init__(
        self,
        path: File | Sequence[File],
        name: str,
        *,
        flags: Flags | Mapping[Any, Flags] = (),
        alignment: int = 1,
        overread: int = 0,
    ) -> None:
        """`path` starts at the test's file, and may be a list. `name` is the function.

        `flags` go to the compiler; a dict gives them by target. The kernel may rely on pointers
        that are multiples of `alignment`, and read `overread` bytes past the end of a buffer.
        """
        paths = list(path) if isinstance(path, list | tuple) else [path]
        if not (paths and all(isinstance(x, str | os.PathLike) for x in paths)):
            raise UsageError(f"{type(self).__name__} takes a path or a list of them, not {path!r}.")
        if not isinstance(name, str):
            raise UsageError(f"{type(self).__name__} takes the name of a function, not {name!r}.")
        super().__init__(name, alignment, overread)
        self.paths: list[Any] = paths
        by_target = flags if isinstance(flags, Mapping) else dict.fromkeys(TargetType, flags)
        self.flags = {
            TargetType.parse(key): tuple(
                shlex.split(own) if isinstance(own, str) else map(str, own)
            )
            for key, own in by_target.items()
        }


class CKernel(SourceKernel):
    """A function in C, C++ or assembly. It is built once for each place."""

    backend = "autoscan.kernels.c_backend:CBackend"
    default_targets = (TargetType.X86, TargetType.ARM)
    other_targets = (TargetType.Host,)


class OpenClKernel(SourceKernel):
    """A `__kernel` in OpenCL C. `launch` gives it `global_size=`, and perhaps `local_size=`."""

    backend = "autoscan.kernels.opencl_backend:OpenClBackend"
    default_targets = (TargetType.OpenCL,)


class FunctionKernel(Kernel):
    def __init__(self, function: Callable[..., Any], alignment: int, overread: int) -> None:
        if not callable(function):
            raise UsageError(f"{type(self).__name__} takes a function, not {function!r}.")
        name = getattr(function, "__name__", type(function).__name__)
        super().__init__("the function" if name == "<lambda>" else name, alignment, overread)
        self.function = function
        # The call that made it, from which a failure's script takes the function's expression.
        frame: Any = inspect.currentframe()
        while frame.f_locals.get("self") is self:
            frame = frame.f_back
        self.made_at = frame.f_globals["__name__"], inspect.getframeinfo(frame, 0).positions


class PythonKernel(FunctionKernel):
    """`function(*operands, **attributes)` gets numpy arrays, and returns any that offer DLPack.

    With `strided=False` it gets contiguous operands only. `alignment` and `overread` are as for
    `CKernel`.
    """

    backend = "autoscan.kernels.python_backend:PythonBackend"
    default_targets = (TargetType.Host,)
    other_targets = (TargetType.X86,)

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        strided: bool = True,
        alignment: int = 1,
        overread: int = 0,
    ) -> None:
        super().__init__(function, alignment, overread)
        self.strided = strided


class TirKernel(FunctionKernel):
    """`function(*shapes, **attributes)` gets the operands' shapes, and `dtype` if it asks.

    It returns a PrimFunc of the operands and then the results, or a schedule of one.
    """

    backend = "autoscan.kernels.tir_backend:TirBackend"
    default_targets = (TargetType.X86,)

    def __init__(self, function: Callable[..., Any], *, overread: int = 0) -> None:
        super().__init__(function, 1, overread)


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) <= _MAX_BYTES
