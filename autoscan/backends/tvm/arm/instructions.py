"""Counting kinds of AArch64 instructions in machine code, which is cheaper than asking LLVM."""

import itertools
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
# From the ELF64 format.
_EXECUTABLE, _SYMBOL_TABLE, _FUNCTION = 4, 2, 2
_SECTION = np.dtype(
    {
        "names": ["type", "flags", "address", "offset", "size", "link"],
        "formats": ["<u4", "<u8", "<u8", "<u8", "<u8", "<u4"],
        "offsets": [4, 8, 16, 24, 32, 40],
        "itemsize": 64,
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "section", "address"],
        "formats": ["<u4", "u1", "<u2", "<u8"],
        "offsets": [0, 4, 6, 8],
        "itemsize": 24,
    }
)


def count_instructions(elf: bytes, prefix: str = "") -> dict[str, int]:
    """With a `prefix`, only those of the functions whose names have it."""
    words = np.frombuffer(b"".join(_code_in(elf, prefix.encode())), "<u4")

    def count(patterns: tuple[tuple[int, int], ...]) -> int:
        return sum(int(np.count_nonzero(words & mask == value)) for mask, value in patterns)

    return {
        "fp16_instructions": count(_FP16) - count(_WIDENING),
        "sve_instructions": count(_SVE) - count(_SVE_LENGTH),
    }


def _code_in(elf: bytes, prefix: bytes) -> Iterator[bytes]:
    if not elf:
        return
    (table,), (entries,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = np.frombuffer(elf, _SECTION, entries, table)
    for number in np.flatnonzero(sections["flags"] & _EXECUTABLE).tolist():
        address, offset, size = sections[["address", "offset", "size"]][number].tolist()
        code = elf[offset : offset + size]
        if not prefix:
            yield code
            continue
        # The body of a parallel loop has no symbol, and follows the function that launches it.
        starts = sorted(_functions(elf, sections, number))
        for (start, name), (end, _) in itertools.pairwise([*starts, (address + size, 0)]):
            if elf.startswith((prefix, b"__tvm_ffi_" + prefix), name):
                yield code[start - address : end - address]


def _functions(elf: bytes, sections: np.ndarray, number: int) -> Iterator[tuple[int, int]]:
    """The address of each in that section, and where its name is in the file."""
    for table in sections[sections["type"] == _SYMBOL_TABLE]:
        symbols = np.frombuffer(elf, _SYMBOL, table["size"] // _SYMBOL.itemsize, table["offset"])
        symbols = symbols[(symbols["section"] == number) & (symbols["info"] & 15 == _FUNCTION)]
        names = symbols["name"] + sections[table["link"]]["offset"]
        yield from zip(symbols["address"].tolist(), names.tolist(), strict=True)
