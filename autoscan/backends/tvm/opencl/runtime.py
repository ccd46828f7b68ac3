"""An OpenCL runtime, on pyopencl, for a TVM that was built without one.

TVM's virtual machine, memory planner and host code stay its own: shim.cc forwards to this class
what they ask of a device.
"""

import ctypes
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import tvm
import tvm_ffi

from autoscan.backends.opencl.devices import parts_of
from autoscan.backends.tvm.opencl.kernels import HANDLE_CODE, Signature, read_module
from autoscan.backends.tvm.refusals import report_overrun
from autoscan.backends.tvm.running import FLOAT_POISON, INTEGER_POISON

# A write past a buffer's end would damage the heap unseen. A guard takes all that a last work
# group may write, of 1,024 items with four doubles each; TVM launches one even for an empty tensor.
GUARD_BYTES = 1 << 15
# Each guard is another stretch of this, so that a kernel which copies one to another is noticed.
NOISE = np.frombuffer(np.random.default_rng(0).bytes(2 * GUARD_BYTES), np.uint8)
CHANNEL_TYPES = {"float32": cl.channel_type.FLOAT, "float16": cl.channel_type.HALF_FLOAT}
# For each of TVM's texture scopes, the axis of a 5-D tensor that runs down the image. The axes
# before it count the layers, and those after it run across.
HEIGHT_AXES = {"global.texture": 2, "global.texture-nhwc": 1, "global.texture-weight": 0}


@tvm_ffi.register_error
class DeviceLimit(Exception):
    """The program needs more than this device has."""


@dataclass(frozen=True)
class Launch:
    kernel: str
    # The width, height and layers of each argument that is an image.
    images: tuple[tuple[int, int, int], ...]
    buffers: int
    compute_units: int


def image_size(shape: Sequence[int], scope: str) -> tuple[int, int, int]:
    axis = HEIGHT_AXES[scope]
    return math.prod(shape[axis + 1 : -1]), shape[axis], math.prod(shape[:axis])


def image_limits(device: Any) -> tuple[int, int, int]:
    return device.image2d_max_width, device.image2d_max_height, device.image_max_array_size


def build_source(context: Any, source: str, options: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        # What is built for a device serves its sub-devices too.
        return cl.Program(context, source).build(options, context.devices[:1], cache_dir=False)


class Runtime:
    """Runs on any of the thread `counts`.

    `build` turns source into a program, and `check` raises if a launch has done wrong.
    """

    def __init__(
        self,
        device: Any,
        counts: Iterable[int],
        build: Callable[[Any, str], Any],
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.device, self.build, self.check = device, build, check
        self.parts = parts_of(device, counts)
        self.context = cl.Context([device, *self.parts.values()])
        # pocl crashes on a copy to an image in a sub-device's queue.
        self.transfers = cl.CommandQueue(self.context, device)
        self.queues: dict[int, Any] = {}
        self.memory: dict[int, Any] = {}
        self.guards: dict[int, np.ndarray] = {}  # what each buffer must end with
        self.handles = itertools.count(1 << 20, 1 << 20)
        self.start(threads=1)

    def install(self, shim: Path) -> None:
        self.shim = tvm_ffi.load_module(str(shim))
        self.place_in_storage = tvm.get_global_func("vm.builtin.alloc_tensor")
        functions = {
            "device_api.opencl": self.shim.device_api,
            "vm.builtin.alloc_tensor": self.place_tensor,
            "ffi.Module.load_from_bytes.opencl": self.load,
            "autoscan.opencl.allocate": self.allocate,
            "autoscan.opencl.copy": self.copy,
            "autoscan.opencl.attribute": self.attribute,
        }
        for name, function in functions.items():
            tvm.register_global_func(name, function, override=True)

    def attribute(self, device_id: int, kind: int) -> Any:
        """`kind` is one of TVM's DeviceAttrKind."""
        device = self.device
        answers = {
            0: int(device_id == 0),  # exists
            1: device.max_work_group_size,
            2: 1,  # warp size
            3: device.local_mem_size,
            5: device.name,
            16: 1,  # image pitch alignment
        }
        return answers.get(kind)

    def start(self, threads: int) -> None:
        """Begin a run on that many compute units, with an empty list of launches."""
        if threads not in self.queues:
            part = self.parts.get(threads, self.device)
            self.queues[threads] = cl.CommandQueue(self.context, part)
        self.queue = self.queues[threads]
        self.launches: list[Launch] = []
        self.guard_starts = itertools.cycle(range(0, GUARD_BYTES, 64))

    def place_tensor(self, storage: Any, offset: int, shape: Any, dtype: Any, *scope: str) -> Any:
        """A texture gets an image of its own: few drivers can lay one over its planned storage."""
        if scope and scope[0] in HEIGHT_AXES:
            return tvm.runtime.empty(shape, dtype, tvm.opencl(), mem_scope=scope[0])
        return self.place_in_storage(storage, offset, shape, dtype, *scope)

    def allocate(self, shape: Sequence[int], dtype: Any, scope: str, freed: Sequence[int]) -> int:
        for handle in freed:
            self.memory.pop(handle).release()
            self.guards.pop(handle, None)
        size = math.prod(shape) * dtype.itemsize
        if size + GUARD_BYTES > self.device.max_mem_alloc_size:
            raise DeviceLimit(f"{self.device.name} cannot allocate {size} bytes at once.")
        poison = np.full(size, FLOAT_POISON if "float" in dtype else INTEGER_POISON, np.uint8)
        handle = next(self.handles)
        if size and scope in HEIGHT_AXES and len(shape) > 1:  # planned storage is flat
            memory = self.new_image(image_size(tuple(shape), scope), str(dtype))
            cl.enqueue_copy(self.transfers, memory, poison, **_window(memory))
        else:
            # A guard would hide a read past the end from Oclgrind.
            if not size or "Oclgrind" not in self.device.platform.name:
                self.guards[handle] = NOISE[next(self.guard_starts) :][:GUARD_BYTES]
                poison = np.concatenate([poison, self.guards[handle]])
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            memory = cl.Buffer(self.context, flags, hostbuf=poison)
        self.memory[handle] = memory
        return handle

    def check_guards(self, kernel: str, handles: Iterable[int]) -> None:
        found = {h: np.empty(GUARD_BYTES, np.uint8) for h in handles if h in self.guards}
        sizes = {handle: self.memory[handle].size - GUARD_BYTES for handle in found}
        reads = [
            cl.enqueue_copy(
                self.queue, guard, self.memory[h], src_offset=sizes[h], is_blocking=False
            )
            for h, guard in found.items()
        ]
        for read in reads:
            read.wait()
        for handle, guard in found.items():
            if not np.array_equal(guard, self.guards[handle]):
                where = "past the end of a tensor" if sizes[handle] else "to an empty tensor"
                report_overrun(f"The kernel {kernel} wrote {where}.")

    def new_image(self, size: tuple[int, int, int], dtype: str) -> Any:
        if any(extent > most for extent, most in zip(size, image_limits(self.device), strict=True)):
            raise DeviceLimit(f"{self.device.name} has no image of {size} texels.")
        description = cl.ImageDescriptor()
        description.image_type = cl.mem_object_type.IMAGE2D_ARRAY
        width, height, layers = (max(extent, 1) for extent in size)
        description.shape, description.pitches = (width, height), (0, 0)
        description.array_size = layers  # after the shape, which overwrites it
        description.num_mip_levels, description.num_samples, description.buffer = 0, 0, None
        texel = cl.ImageFormat(cl.channel_order.RGBA, CHANNEL_TYPES[dtype])
        return cl.Image(self.context, cl.mem_flags.READ_WRITE, texel, desc=description)

    def copy(
        self,
        src: int,
        src_at: int,
        from_host: bool,
        dst: int,
        dst_at: int,
        to_host: bool,
        size: int,
    ) -> None:
        if not size:
            return
        staging = np.empty(size, np.uint8)
        if from_host:
            ctypes.memmove(staging.ctypes.data, src + src_at, size)
        else:
            memory = self.memory[src]
            cl.enqueue_copy(self.transfers, staging, memory, **_window(memory, src_offset=src_at))
        if to_host:
            ctypes.memmove(dst + dst_at, staging.ctypes.data, size)
        else:
            memory = self.memory[dst]
            cl.enqueue_copy(self.transfers, memory, staging, **_window(memory, dst_offset=dst_at))

    def load(self, saved: bytes) -> Any:
        source, signatures = read_module(bytes(saved))
        program = self.build(self.context, source)
        return self.shim.new_module(
            {
                each.name: functools.partial(
                    self.launch, program, cl.Kernel(program, each.name), each
                )
                for each in signatures
            }
        )

    def launch(self, program: Any, kernel: Any, signature: Signature, *given: Any) -> None:
        """`program` is here to live as long as its kernels."""
        memories, handles = [], []
        for position, (code, _) in enumerate(signature.types):
            if code != HANDLE_CODE:
                kernel.set_arg(position, signature.scalar(position, given[position]))
                continue
            memory = self.memory.get(given[position].value)
            # Given the wrong kind, pocl would crash instead of saying so.
            if not isinstance(memory, cl.Image if position in signature.images else cl.Buffer):
                wanted = "an image" if position in signature.images else "a buffer"
                raise RuntimeError(f"Argument {position} of {signature.name} is not {wanted}.")
            kernel.set_arg(position, memory)
            memories.append(memory)
            handles.append(given[position].value)
        total, local = signature.work_sizes(given[len(signature.types) :])
        launched = cl.enqueue_nd_range_kernel(self.queue, kernel, total, local)
        self.check_guards(signature.name, handles)
        launched.wait()
        sizes = tuple(_extent(memory) for memory in memories if isinstance(memory, cl.Image))
        units = self.queue.device.max_compute_units
        self.launches.append(Launch(signature.name, sizes, len(memories) - len(sizes), units))
        try:
            self.check()
        except RuntimeError as error:
            if "Invalid write" in str(error):
                report_overrun(str(error))
            raise


def _extent(image: Any) -> tuple[int, int, int]:
    return image.width, image.height, image.array_size


def _window(memory: Any, **offset: int) -> dict[str, Any]:
    if isinstance(memory, cl.Image):
        return {"origin": (0, 0, 0), "region": _extent(memory)}
    return offset
