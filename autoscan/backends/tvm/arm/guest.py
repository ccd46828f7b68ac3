"""The AArch64 side, seen from the host: one long-lived process that runs TVM's runtime.

tools/arm_server.c is the other end. A run costs one round trip, where TVM's own RPC takes several
for each tensor. Each failure's repro.py holds a copy of this file.
"""

import ctypes
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi

from autoscan.backends.arm.connection import Connection, GuestError, Route, encode
from autoscan.backends.tvm.refusals import report_overrun
from autoscan.backends.tvm.running import FLOAT_POISON, INTEGER_POISON

LOAD, RUN, LOAD_WITH_LAST_LIBRARY = 1, 2, 3
SLOTS, LARGE_PROGRAM_BYTES = 33, 1 << 20  # those with large weights take turns in the first slot
TENSOR, TUPLE, SHAPE, INTEGER, REAL = range(1, 6)


def encode_tensor(tensor: Any) -> bytes:
    shape = tuple(tensor.shape)
    data = ctypes.string_at(tensor.data_ptr(), (math.prod(shape) * tensor.dtype.bits + 7) // 8)
    return encode(str(tensor.dtype).encode(), encode(*shape), data)


class Guest(Connection):
    """Holds the last few programs, which the next thread count then finds loaded and translated."""

    def __init__(self, route: Route, max_threads: int) -> None:
        super().__init__(route, [str(max_threads), str(route.sve_bits // 8)])
        self.max_threads = max_threads
        self.sve_bits = self._integer() * 8
        self.threads_seen = 0
        self._programs: dict[int, tuple[bytes, bytes]] = {}  # by slot
        self._last_library: bytes | None = None
        self._small_slots = itertools.cycle(range(1, SLOTS))

    def load(self, program: tuple[bytes, bytes]) -> int:
        """Takes a library and bytecode, and returns their slot."""
        for slot, loaded in self._programs.items():
            if loaded is program:
                return slot
        slot = 0 if len(program[1]) > LARGE_PROGRAM_BYTES else next(self._small_slots)
        self._programs.pop(slot, None)
        library, bytecode = program
        request = encode(LOAD_WITH_LAST_LIBRARY, slot, bytecode)
        if library is not self._last_library:
            request, self._last_library = encode(LOAD, slot, library, bytecode), None
        with self._exchange(request):
            self._last_library = library
            self._programs[slot] = program
        return slot

    def run(self, program: tuple[bytes, bytes], tensors: Sequence[Any], threads: int) -> Any:
        """What the program's `main` returns. Sets `threads_seen`."""
        slot = self.load(program)
        request = encode(RUN, slot, threads, FLOAT_POISON, INTEGER_POISON, len(tensors))
        with self._exchange(b"".join([request, *map(encode_tensor, tensors)])):
            self.threads_seen = self._integer()
            return self._value()

    def _error(self) -> GuestError:
        kind, message = self._blob().decode(), self._blob().decode(errors="replace")
        if "wrote past the end" in message:
            report_overrun(message)
        return GuestError(f"{kind}: {message}")

    def _value(self) -> Any:
        kind = self._integer()
        if kind == TENSOR:
            dtype, shape, data = self._blob().decode(), self._shape(), self._blob()
            tensor = tvm.runtime.empty(shape, dtype)
            ctypes.memmove(tensor.data_ptr(), data, len(data))
            return tensor
        if kind == TUPLE:
            return [self._value() for _ in range(self._integer())]
        if kind == SHAPE:
            return tvm_ffi.Shape(self._shape())
        if kind == REAL:
            return struct.unpack("<d", self._read(8))[0]
        return self._integer() if kind == INTEGER else None
