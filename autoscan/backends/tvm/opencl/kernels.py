"""Reading TVM's saved OpenCL module: the source, and how each kernel is launched."""

import io
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# By DLPack's type code and width: the scalars that TVM's own runtime can pass to a kernel.
SCALARS = {
    (0, 32): np.int32,
    (0, 64): np.int64,
    (1, 32): np.uint32,
    (2, 32): np.float32,
    (2, 64): np.float64,
}
HANDLE_CODE = 3


@dataclass(frozen=True)
class Signature:
    name: str
    # A type code and a width for each argument. One extent for each tag follows the arguments.
    types: tuple[tuple[int, int], ...]
    tags: tuple[str, ...]
    # The positions of the arguments that are images.
    images: tuple[int, ...]

    def work_sizes(self, extents: Sequence[int]) -> tuple[list[int], list[int]]:
        """The global and the local size. Like TVM's runtime, it takes an extent of 0 for 1."""
        given = {tag: max(extent, 1) for tag, extent in zip(self.tags, extents, strict=True)}
        local = [given.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
        groups = [given.get(f"blockIdx.{axis}", 1) for axis in "xyz"]
        return [count * size for count, size in zip(groups, local, strict=True)], local

    def scalar(self, position: int, value: Any) -> Any:
        code, bits = self.types[position]
        if (code, bits) not in SCALARS:
            raise RuntimeError(
                f"Kernel {self.name} takes a {bits}-bit scalar of type code {code}, "
                "which TVM's OpenCL runtime cannot pass to a device function."
            )
        return np.array(value).astype(SCALARS[code, bits])[()]


def read_module(saved: bytes) -> tuple[str, list[Signature]]:
    stream = io.BytesIO(saved)

    def count() -> int:
        return int.from_bytes(stream.read(8), "little")

    def text() -> str:
        return stream.read(count()).decode()

    if (form := text()) != "cl":
        raise ValueError(f"autoscan runs OpenCL C, and this module holds {form!r}.")
    kernels = []
    for _ in range(count()):
        name, _ = text(), text()
        types = tuple(struct.unpack("<BBxx", stream.read(4)) for _ in range(count()))
        kernels.append((name, types, tuple(text() for _ in range(count()))))
        stream.read(4 * count())  # tags that only CUDA uses
    source = text()
    if stream.read():
        raise ValueError("autoscan does not know how this TVM saves OpenCL modules.")
    return source, [Signature(*each, image_parameters(source, each[0])) for each in kernels]


def image_parameters(source: str, kernel: str) -> tuple[int, ...]:
    declared = re.search(rf"\bvoid {re.escape(kernel)}\((.*?)\)", source)
    parameters = declared[1].split(",") if declared else []
    return tuple(at for at, text in enumerate(parameters) if "image2d_array_t " in text)


def named_in_log(source: str, log: str) -> set[str]:
    """The kernels at whose lines a compiler's log has an error. Drivers that use Clang tell."""
    lines, named = source.splitlines(), set()
    for before, after in re.findall(r"error: \S*?:(\d+):\d+|:(\d+):\d+: error", log):
        above = "\n".join(lines[: int(before or after)])
        named.update(re.findall(r"__kernel void (\w+)\(", above)[-1:])
    return named
