"""Buffers between inaccessible pages, for a kernel that runs in this process.

The handler of a stray access notes it, opens the page, and lets the kernel go on. So the report
can tell a write from a read, and how far each went.
"""

import contextlib
import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from autoscan.backends.protocol import LAST_WORDS
from autoscan.kernels.launching import Buffer, Placement, Pointer, Touch
from autoscan.values import Array

PAGE = mmap.PAGESIZE
GUARD = 16 << 20  # of address space on each side, so that a wrong stride lands in it too
MAX_TOUCHES = 64  # pages; a kernel that goes further is in a loop that may never end
_SA_SIGINFO, _SI_KERNEL = 4, 0x80
LIBC = ctypes.CDLL(None, use_errno=True)


class SignalInfo(ctypes.Structure):
    """The start of Linux's siginfo_t."""

    _fields_ = (("head", ctypes.c_int * 2), ("code", ctypes.c_int), ("address", ctypes.c_size_t))


HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(SignalInfo), ctypes.c_void_p)


class SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", HANDLER),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def protect(address: int, size: int, is_open: bool) -> None:
    rights = (mmap.PROT_READ | mmap.PROT_WRITE) * is_open
    if LIBC.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), rights):
        raise MemoryError(os.strerror(ctypes.get_errno()))


class Slot:
    """Room for one buffer. `start` is where the present one's image lies in `memory`."""

    def __init__(self, size: int) -> None:
        self.room, self.start = 1 << max(size, 1 << 20).bit_length(), 0
        self.memory = mmap.mmap(-1, self.room + 2 * GUARD, mmap.MAP_PRIVATE)
        self.address = np.frombuffer(self.memory, np.uint8).ctypes.data
        protect(self.address, GUARD, is_open=False)
        protect(self.address + GUARD + self.room, GUARD, is_open=False)


class Guards:
    def __init__(self) -> None:
        self._slots: list[Slot] = []
        self._placed: list[tuple[Buffer, Slot]] = []
        self._strays: list[tuple[Buffer, Slot, int]] = []
        self._name = ""
        self._ours = SignalAction(HANDLER(self._handle), flags=_SA_SIGINFO)
        self._theirs = SignalAction()

    @contextlib.contextmanager
    def around(self, name: str, buffers: list[Buffer], placement: Placement) -> Iterator[None]:
        """Within it, the buffers lie in their slots, and the kernel `name` may run."""
        for index, buffer in enumerate(buffers):
            size = len(buffer.image)
            if index == len(self._slots) or size > self._slots[index].room:
                self._slots[index : index + 1] = [Slot(size)]
            slot = self._slots[index]
            slot.start = GUARD + (slot.room - size if placement.at_end else 0)
            slot.memory[slot.start : slot.start + size] = buffer.image
        self._name, self._placed = name, list(zip(buffers, self._slots, strict=False))
        # Each time, as a library may have put a handler of its own in the place of ours.
        self._set_handler(self._ours, self._theirs)
        try:
            yield
        finally:
            self._set_handler(self._theirs)
            self._collect()

    def address_of(self, pointer: Pointer) -> int:
        slot = self._slots[pointer.buffer]
        return int(slot.address + slot.start + pointer.offset)

    def array_at(self, pointer: Pointer) -> Array:
        slot, like = self._slots[pointer.buffer], pointer.array
        offset = slot.start + pointer.offset
        return np.ndarray(like.shape, like.dtype, slot.memory, offset, like.strides)

    def _set_handler(self, new: SignalAction, old: SignalAction | None = None) -> None:
        if sys.platform == "linux":  # elsewhere, a stray access is a crash without a name
            LIBC.sigaction(signal.SIGSEGV, ctypes.byref(new), old and ctypes.byref(old))

    def _collect(self) -> None:
        for buffer, slot in self._placed:
            buffer.after = slot.memory[slot.start : slot.start + len(buffer.image)]
        while self._strays:
            buffer, slot, offset = self._strays.pop(0)
            page = offset - offset % PAGE
            content = slot.memory[page : page + PAGE]
            buffer.touches.append(Touch(offset - slot.start, page - slot.start, content))
            protect(slot.address + page, PAGE, is_open=False)

    def _handle(self, number: int, info: Any, context: int) -> None:
        for buffer, slot in self._placed if len(self._strays) < MAX_TOUCHES else ():
            if 0 <= (offset := info.contents.address - slot.address) < len(slot.memory):
                page = offset - offset % PAGE
                opened = [at - at % PAGE for _, its, at in self._strays if its is slot]
                if page not in opened:  # or another thread came first
                    self._strays.append((buffer, slot, offset))
                    protect(slot.address + page, PAGE, is_open=True)
                    slot.memory[page : page + PAGE] = bytes([buffer.canary]) * PAGE
                return
        self._collect()
        said = [line for buffer, _ in self._placed for line in buffer.trespasses()]
        said = [f"{line}, and went on" for line in said]
        if not said and info.contents.code == _SI_KERNEL:
            said = ["may need a pointer to be aligned beyond its elements: declare alignment="]
        os.write(2, "".join(f"{LAST_WORDS}{self._name} {line}.\n" for line in said).encode())
        self._set_handler(self._theirs)  # the access is made again, and ends the process
