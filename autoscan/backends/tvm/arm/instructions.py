"""Counting kinds of AArch64 instructions in machine code, which is cheaper than asking LLVM."""

import struct
from collections.abc import Iterator

import numpy as np

# An instruction word is of a class if `word & mask == value`, for one of the class's pairs.
_SVE = ((0x1E000000, 0x04000000),)
# These only read the vector length, which scalar code does too.
_SVE_LENGTH = ((0xFF20C000, 0x0420C000), (0xFF20F000, 0x04205000))
_FP16 = (
    (0x5EC00000, 0x1EC00000),  # scalar floating point, of type half
    (0x9F60C400, 0x0E400400),  # vector, three operands
    (0xDF60C400, 0x5E400400),  # its scalar form
    (0x9F7E0C00, 0x0E780800),  # vector, two operands
    (0xDF7E0C00, 0x5E780800),  # its scalar form
    (0x9FC03400, 0x0F001000),  # vector by element
    (0xDFC03400, 0x5F001000),  # its scalar form
    (0xBF7FCC00, 0x0E30C800),  # across lanes
    (0xFEC00000, 0x64400000),  # SVE floating point, on halves
)
# Every AArch64 CPU can widen a half, so that proves nothing.
_WIDENING = ((0xFFFE7C00, 0x1EE24000),)
_EXECUTABLE = 4


def count_instructions(elf: bytes) -> dict[str, int]:
    words = np.frombuffer(b"".join(_code_sections(elf)), "<u4")

    def count(patterns: tuple[tuple[int, int], ...]) -> int:
        return sum(int(np.count_nonzero(words & mask == value)) for mask, value in patterns)

    return {
        "fp16_instructions": count(_FP16) - count(_WIDENING),
        "sve_instructions": count(_SVE) - count(_SVE_LENGTH),
    }


def _code_sections(elf: bytes) -> Iterator[bytes]:
    if not elf:
        return
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry_size, entries = struct.unpack_from("<HH", elf, 0x3A)
    for index in range(entries):
        flags, _, offset, size = struct.unpack_from("<4Q", elf, table + index * entry_size + 8)
        if flags & _EXECUTABLE:
            yield elf[offset : offset + size]
