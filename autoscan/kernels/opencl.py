"""Building a kernel in OpenCL C, and calling it on a driver's device."""

import contextlib
import itertools
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from autoscan.backends.opencl.devices import choose_device
from autoscan.backends.opencl.oclgrind import OclgrindError, OclgrindLog
from autoscan.errors import UsageError
from autoscan.kernels.guards import PAGE, Guards
from autoscan.kernels.launching import (
    PLACEMENTS,
    Buffer,
    Device,
    Entitlement,
    KernelFault,
    Placement,
    Pointer,
)
from autoscan.kernels.prototypes import Kind, Prototype, prototype_named, require_fit
from autoscan.values import Array

_FLOAT_BYTES = {"half": 2, "float": 4, "double": 8}
_INTEGER_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8}
_SCALAR_BYTES = _FLOAT_BYTES | _INTEGER_BYTES
_VECTOR_POINTER = rf"\bu?({'|'.join(_SCALAR_BYTES)})(2|3|4|8|16)\b[\s\w]*\*"
_LOCATE = "__kernel void locate(__global char *at, __global long *address) { *address = (long)at; }"
# Where the driver decides where buffers lie, only the results' poison differs between runs.
_ON_THE_DEVICE = tuple(p._replace(description="buffers of the driver's own") for p in PLACEMENTS)


class Driver:
    """A process can load just one."""

    def __init__(self, environment: Mapping[str, str], platform: str, device: str) -> None:
        # Otherwise pocl compiles the kernel again for each size of work-group.
        os.environ.update(environment, POCL_WORK_GROUP_SPECIALIZATION="0", PYOPENCL_NO_CACHE="1")
        self.log = OclgrindLog()
        self.device = choose_device(platform, device)
        self.context = cl.Context([self.device])
        self.queue = cl.CommandQueue(self.context)
        self.is_oclgrind = self.device.platform.name == "Oclgrind"
        # pocl's CPU device works in the very memory that it is given.
        is_pocl = self.device.platform.name == "Portable Computing Language"
        self.shares_memory = is_pocl and bool(self.device.type & cl.device_type.CPU)
        on_the_device = _ON_THE_DEVICE[: 1 if self.is_oclgrind else 2]  # Oclgrind is slow
        self.placements = PLACEMENTS if self.shares_memory else on_the_device


class OpenClDevice(Device):
    def __init__(
        self,
        driver: Driver,
        name: str,
        sources: Sequence[str],
        flags: Sequence[str],
        entitled: Entitlement,
    ) -> None:
        self._driver, self.name, self.placements = driver, name, driver.placements
        self._guards, self._file = Guards(), ", ".join(Path(each).name for each in sources)
        texts = [Path(each).read_text("utf-8-sig", errors="replace") for each in sources]
        # A driver aligns each buffer for any vector type, so a pointer to one is entitled to that.
        vectors = re.findall(_VECTOR_POINTER, "\n".join(texts))
        widths = [_SCALAR_BYTES[base] * int(count.replace("3", "4")) for base, count in vectors]
        self.entitled = entitled._replace(alignment=max([entitled.alignment, *widths]))
        if not driver.is_oclgrind:  # which would quote the wrong lines
            texts = [f'#line 1 "{Path(p).name}"\n{t}' for p, t in zip(sources, texts, strict=True)]
        program = self._build("\n".join(texts), Path(sources[0]).parent, flags)
        self._kernels = {each.function_name: each for each in program.all_kernels()}
        self._prototypes = {name: _prototype(each) for name, each in self._kernels.items()}
        prototype_named(name, self._prototypes, self._file)

    def _build(self, source: str, folder: Path, flags: Sequence[str]) -> Any:
        program = cl.Program(self._driver.context, source)
        try:
            # A driver splits its options at every space, also at one in a folder's name.
            with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
                return program.build(["-cl-kernel-arg-info", "-I.", *flags], cache_dir=False)
        except cl.Error as error:
            said = str(error).partition("\n")[2].strip() or str(error)
            raise UsageError(f"{self._file} does not compile:\n{said}") from None

    def buffer(self, array: Array, name: str, index: int, placement: Placement) -> Buffer:
        buffer = super().buffer(array, name, index, placement)
        if not self._driver.shares_memory:  # Oclgrind checks each access; else watch a page behind
            buffer.surround(0, self.entitled.overread + (0 if self._driver.is_oclgrind else PAGE))
        return buffer

    def call(
        self,
        name: str,
        buffers: list[Buffer],
        arguments: list[Any],
        placement: Placement,
        options: dict[str, Any],
    ) -> None:
        prototype = prototype_named(name, self._prototypes, self._file)
        require_fit(name, prototype, arguments)
        sizes = _work_sizes(name, **options)
        if not all(sizes[0]):
            return
        try:
            if self._driver.shares_memory:
                with self._guards.around(name, buffers, placement):
                    self._enqueue(name, arguments, sizes, self._in_place)
            else:
                self._on_copies(name, buffers, arguments, sizes)
        except cl.LogicError as error:
            asked = f"global_size={sizes[0]} and local_size={sizes[1]}"
            raise UsageError(f"The driver refuses to launch {name} with {asked}: {error}") from None
        except cl.Error as error:
            raise KernelFault(f"{name} failed on the device: {error}") from error

    def _enqueue(self, name: str, arguments: list[Any], sizes: Any, memory_of: Any) -> None:
        kernel, queue = self._kernels[name], self._driver.queue
        values = [memory_of(each) if isinstance(each, Pointer) else each for each in arguments]
        for position, value in enumerate(values):
            kernel.set_arg(position, value)
        cl.enqueue_nd_range_kernel(queue, kernel, *sizes)
        queue.finish()

    def _in_place(self, pointer: Pointer) -> Any:
        """The size is a formality, as pocl hands the kernel the address."""
        byte = self._guards.array_at(pointer._replace(array=np.empty(1, np.uint8)))
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(self._driver.context, flags, hostbuf=byte)

    def _on_copies(
        self, name: str, buffers: list[Buffer], arguments: list[Any], sizes: Any
    ) -> None:
        flags, context = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, self._driver.context
        copies = [cl.Buffer(context, flags, hostbuf=b.image) if b.image else None for b in buffers]

        def memory_of(pointer: Pointer) -> Any:
            whole: Any = copies[pointer.buffer]
            return whole[pointer.offset :] if pointer.offset else whole

        self._enqueue(name, arguments, sizes, memory_of)
        try:
            self._driver.log.check()
        except OclgrindError as error:
            lines = [*self._named_access(name, str(error), buffers, copies), *_briefly(str(error))]
            raise KernelFault("\n".join(lines)) from None
        for buffer, copy in zip(buffers, copies, strict=True):
            if copy is not None:
                cl.enqueue_copy(self._driver.queue, content := bytearray(buffer.image), copy)
                buffer.after = bytes(content)

    def _named_access(
        self, name: str, report: str, buffers: list[Buffer], copies: Any
    ) -> list[str]:
        """Oclgrind gives an address. Only a kernel can tell which buffer lies there."""
        found = re.search(r"Invalid (read|write) of size (\d+) at global \w+ address (\w+)", report)
        if not found or not any(copies):
            return []
        context, queue, address = self._driver.context, self._driver.queue, np.zeros(1, np.int64)
        locate = cl.Kernel(cl.Program(context, _LOCATE).build(cache_dir=False), "locate")
        result, offsets = cl.Buffer(context, cl.mem_flags.READ_WRITE, address.nbytes), []
        for buffer, copy in zip(buffers, copies, strict=True):
            locate.set_args(copy, result)
            cl.enqueue_nd_range_kernel(queue, locate, (1,), None)
            cl.enqueue_copy(queue, address, result)
            offsets.append((int(found[3], 16) - int(address[0]), buffer))
        offset, buffer = min(offsets, key=lambda pair: abs(pair[0]))
        last = offset + int(found[2]) - 1 if offset >= 0 else offset
        if 0 <= last < buffer.size:  # it is only misaligned
            return []
        return [f"{name} {buffer.access_at(last, is_write=found[1] == 'write')}."]


def _work_sizes(name: str, global_size: Any = None, local_size: Any = None, **others: Any) -> Any:
    sizes = [None if x is None else tuple(np.ravel(x).tolist()) for x in (global_size, local_size)]
    counts = [count for size in sizes for count in size or ()]
    if others or not sizes[0] or not all(isinstance(x, int) and x >= 0 for x in counts):
        raise UsageError(
            f"launch must give {name} global_size=, and may give local_size=: "
            "each a whole number, or up to three."
        )
    return sizes


def _prototype(kernel: Any) -> Prototype:
    kinds, info = [], cl.kernel_arg_info
    for position in range(kernel.num_args):
        written, name = (kernel.get_arg_info(position, key) for key in (info.TYPE_NAME, info.NAME))
        space, text = kernel.get_arg_info(position, info.ADDRESS_QUALIFIER), f"{written} {name}"
        if space == cl.kernel_arg_address_qualifier.LOCAL:
            kinds.append(Kind(f"__local {text}", "local"))
        elif space != cl.kernel_arg_address_qualifier.PRIVATE:
            kinds.append(Kind(text, "pointer", _FLOAT_BYTES.get(written.rstrip("0123456789*"), 0)))
        elif written in _FLOAT_BYTES:
            kinds.append(Kind(text, "float", _FLOAT_BYTES[written]))
        else:
            kinds.append(Kind(text, "other", _INTEGER_BYTES.get(written.removeprefix("u"), 0)))
    return Prototype(kernel.function_name, tuple(kinds))


def _briefly(report: str) -> list[str]:
    """Oclgrind gives each access in several lines, of which the source line says the most."""
    first, *lines = (line.strip() for line in report.splitlines())
    pairs = itertools.pairwise(lines)
    return [first, *(f"{at} {code}" for at, code in pairs if at.startswith("At line"))]
