"""Calling a C kernel on the AArch64 side. tools/arm_kernel_server.c is the other end."""

import signal
from typing import Any

from autoscan.backends.arm.connection import Connection, GuestDied, Route, encode
from autoscan.errors import UsageError
from autoscan.kernels.c import CDevice, Word
from autoscan.kernels.launching import PLACEMENTS, Buffer, KernelCrash, Placement, Pointer, Touch

# As in the server: of each kind, the first eight arguments go in registers.
REGISTERS, STACK_WORDS, MAX_BUFFERS = 8, 24, 32


class KernelGuest(Connection):
    def __init__(self, route: Route) -> None:
        super().__init__(route, [str(route.sve_bits // 8)])
        self.sve_bits = self._integer() * 8

    def call(self, request: bytes, buffers: list[Buffer]) -> tuple[int, int]:
        """The signal that ended the function, if any, and the bits of its result."""
        with self._exchange(request):
            number, result = self._integer(), self._integer()
            for buffer in buffers:
                buffer.after = self._blob()
            for _ in range(self._integer()):
                buffer = buffers[self._integer()]
                buffer.touches.append(Touch(self._integer(), self._integer(), self._blob()))
        return number, result


class ArmDevice(CDevice):
    def __init__(self, route: Route, sve_bits: tuple[int, ...], *arguments: Any) -> None:
        """`sve_bits` has the vector length of each placement, or is empty to leave it alone."""
        super().__init__(*arguments)
        self._sve_bits = dict(zip(PLACEMENTS, sve_bits, strict=False))
        try:
            self._guest = KernelGuest(route._replace(libraries=[self.library]))
        except GuestDied as error:
            raise UsageError(f"The kernel's library does not load. {error}") from None

    def conditions(self, placement: Placement) -> str:
        bits = self._sve_bits.get(placement)
        return placement.description + (f", and SVE vectors of {bits} bits" if bits else "")

    def _call(
        self,
        name: str,
        symbol: str,
        buffers: list[Buffer],
        words: list[Pointer | Word],
        placement: Placement,
        returns_float: bool,
    ) -> int:
        integers: list[int] = []
        floats: list[int] = []
        stack: list[int] = []
        for word in words:
            registers = floats if isinstance(word, Word) and word.is_float else integers
            pair = word[:2] if isinstance(word, Pointer) else (-1, word.bits)
            (registers if len(registers) < 2 * REGISTERS else stack).extend(pair)
        if len(stack) > 2 * STACK_WORDS or len(buffers) > MAX_BUFFERS:
            raise UsageError(f"{name} has more arguments than can be passed on arm.")
        vector_bytes = self._sve_bits.get(placement, 0) // 8
        fields: list[Any] = [symbol.encode(), vector_bytes, placement.at_end, returns_float]
        fields.append(len(buffers))
        for buffer in buffers:
            fields += [buffer.canary, buffer.image]
        for pairs in (integers, floats, stack):
            fields += [len(pairs) // 2, *pairs]
        try:
            number, result = self._guest.call(encode(*fields), buffers)
        except GuestDied as error:
            raise KernelCrash(str(error)) from None
        if number:
            died = f"{name} died of {signal.Signals(number).name}."
            raise KernelCrash(f"{died}\nIt ran with {self.conditions(placement)}.")
        return result
