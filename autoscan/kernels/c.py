"""A kernel in C, C++ or assembly: building it, and calling it in this process."""

import ctypes
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoscan.errors import UsageError
from autoscan.kernels.guards import Guards
from autoscan.kernels.launching import Buffer, Device, Entitlement, Placement, Pointer
from autoscan.kernels.prototypes import Prototype, prototype_named, require_fit
from autoscan.values import is_float

_MAX_MESSAGE = 4000  # characters of the compiler's; the first error is the one that counts


class Build(NamedTuple):
    compiler: tuple[str, ...]
    sources: tuple[str, ...]
    flags: tuple[str, ...]
    folder: str  # relative paths in the flags start here

    def into(self, library: str) -> None:
        ours = ["-shared", "-fPIC", "-O2", "-g", "-Wl,--no-undefined,-Bsymbolic"]
        command = [*self.compiler, *ours, *self.sources, *self.flags, "-lm", "-o", library]
        folder = self.folder if Path(self.folder).is_dir() else None
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if done.returncode:
            names = ", ".join(Path(source).name for source in self.sources)
            said = (done.stderr or done.stdout).strip()[:_MAX_MESSAGE]
            raise UsageError(f"{names} does not compile:\n{said}")


class Word(NamedTuple):
    """A number in a register. Both ABIs keep a narrower one in the low bits."""

    is_float: bool
    bits: int


class CDevice(Device):
    """What a call is on any CPU. A subclass makes it."""

    def __init__(
        self, name: str, library: str, prototypes: Mapping[str, Prototype], entitled: Entitlement
    ) -> None:
        self.name, self.library, self.entitled = name, library, entitled
        self._prototypes = prototypes

    def call(
        self,
        name: str,
        buffers: list[Buffer],
        arguments: list[Any],
        placement: Placement,
        options: dict[str, Any],
    ) -> Any:
        if options:
            raise UsageError(f"{name} is a C function, which takes no {min(options)}=.")
        prototype = prototype_named(name, self._prototypes, "The kernel's source")
        require_fit(name, prototype, arguments)
        words = [each if isinstance(each, Pointer) else _word(name, each) for each in arguments]
        kind = prototype.result
        form, size = (kind.form, kind.size) if kind else ("int", 8)
        bits = self._call(name, prototype.symbol, buffers, words, placement, form == "float")
        if form not in ("int", "uint", "float") or size > 8:
            return None
        return np.frombuffer(bits.to_bytes(8, "little", signed=True), f"{form[0]}{size}")[0].item()

    def _call(
        self,
        name: str,
        symbol: str,
        buffers: list[Buffer],
        words: list[Pointer | Word],
        placement: Placement,
        returns_float: bool,
    ) -> int:
        """The bits of the register that holds the result."""
        raise NotImplementedError


def _word(name: str, number: Any) -> Word:
    if number is None:
        return Word(False, 0)
    if isinstance(number, np.generic) and number.itemsize <= 8:
        is_signed = number.dtype.kind == "i" or number.itemsize == 8
        bits = int.from_bytes(np.asarray(number).tobytes(), "little", signed=is_signed)
        return Word(is_float(number.dtype), bits)
    raise UsageError(
        f"launch gave {name} a {type(number).__name__}. An array is a pointer, and a number "
        "needs its numpy type, as in np.int32(n) or np.float32(alpha)."
    )


class NativeDevice(CDevice):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._guards = Guards()
        try:
            self._functions = ctypes.CDLL(self.library)
        except OSError as error:
            raise UsageError(f"The kernel's library does not load: {error}") from None

    def _call(
        self,
        name: str,
        symbol: str,
        buffers: list[Buffer],
        words: list[Pointer | Word],
        placement: Placement,
        returns_float: bool,
    ) -> int:
        function = getattr(self._functions, symbol)
        function.restype = ctypes.c_double if returns_float else ctypes.c_int64
        with self._guards.around(name, buffers, placement):
            result = function(*map(self._argument, words))
        return int(np.float64(result).view(np.int64)) if returns_float else int(result)

    def _argument(self, word: Pointer | Word) -> Any:
        if isinstance(word, Pointer):
            return ctypes.c_void_p(self._guards.address_of(word))
        number = ctypes.c_int64(word.bits)
        return ctypes.c_double.from_buffer_copy(number) if word.is_float else number
