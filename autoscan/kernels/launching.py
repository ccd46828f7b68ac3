"""Calling a kernel: where its buffers lie, and what it may not do to them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from autoscan.errors import UsageError
from autoscan.values import Array

# Watched bytes on a side of a buffer that has no inaccessible page: a vector of 512 bits.
MARGIN = 64


class KernelFault(RuntimeError):
    """The kernel raised, or did what no kernel may."""


class KernelCrash(RuntimeError):
    """The kernel left its buffers, or died of a signal."""


class Placement(NamedTuple):
    """One way to lay out the buffers. Each set of inputs runs with each."""

    description: str
    at_end: bool  # the inaccessible page lies behind each buffer, or else before it
    # The byte in every result beforehand. Of floats, 0x7B makes a huge one, and 0xFF a NaN.
    poison: int
    is_shifted: bool = False
    strides: str = ""  # of the operands: "gaps", "transposed", or none for contiguous ones


PLACEMENTS = (
    Placement("each buffer at the end of a page", at_end=True, poison=0x7B),
    Placement("each buffer at the start of a page", at_end=False, poison=0xFF),
    Placement("each buffer at another alignment", at_end=False, poison=0, is_shifted=True),
)


class Entitlement(NamedTuple):
    alignment: int = 1
    overread: int = 0


class Touch(NamedTuple):
    """The first access to an inaccessible page. Offsets count from the start of an image."""

    offset: int
    page_offset: int
    page: bytes  # after the call; it was filled with the buffer's canary


class Buffer:
    """The memory of an array. Its `image` is its bytes, between canaries."""

    def __init__(
        self, array: Array, name: str, index: int, placement: Placement, entitled: Entitlement
    ) -> None:
        self.array, self.name, self.size = array, name, array.nbytes
        self.is_input = not array.flags.writeable
        # Around an input, values that spoil a result. Elsewhere tiny ones, which a sum changes.
        self.canary = (0xFF if placement.at_end else 0x7F) if self.is_input else 0xA0 + index % 16
        step = max(entitled.alignment, array.itemsize & -array.itemsize)
        if placement.at_end:
            self.lead = max(MARGIN, step)
            trail = -(self.size + entitled.overread) % step + entitled.overread
        else:
            self.lead = step * (1 + index % 3) if placement.is_shifted else 0
            trail = MARGIN + entitled.overread
        self.surround(self.lead, trail)
        self.touches: list[Touch] = []

    def surround(self, lead: int, trail: int) -> None:
        canary = bytes([self.canary])
        self.lead = lead
        self.image = self.after = canary * lead + self.array.tobytes("A") + canary * trail

    def __str__(self) -> str:
        return f"{self.name} ({self.array.dtype}{list(self.array.shape)})"

    def trespasses(self) -> list[str]:
        """What the kernel did outside of it."""
        start, end = self.lead, self.lead + self.size
        is_intact = self.after[:start] + self.after[end:] == self.image[:start] + self.image[end:]
        if is_intact and not self.touches:
            return []
        regions = [(0, self.after[:start]), (end, self.after[end:])]
        regions += [(touch.page_offset, touch.page) for touch in self.touches]
        written = [
            offset + int(position) - start
            for offset, content in regions
            for position in np.flatnonzero(np.frombuffer(content, np.uint8) != self.canary)
        ]
        touched = [touch.offset - start for touch in self.touches]
        said = []
        # A write leaves its whole extent. Of a read, only the first address is known.
        for is_behind in (True, False):
            writes, reads = ([x for x in xs if (x >= 0) == is_behind] for xs in (written, touched))
            if writes or reads:
                offset = max(writes, key=abs) if writes else reads[0]
                said.append(self.access_at(offset, is_write=bool(writes)))
        return said

    def access_at(self, offset: int, *, is_write: bool) -> str:
        """`offset` counts from the array's first byte, and lies outside of it."""
        element = offset // (width := self.array.itemsize)
        distance = (element + 1) * width - self.size if offset >= 0 else -element * width
        how = f"{'wrote' if is_write else 'read'} {distance:,} byte{'s' * (distance > 1)}"
        where = "past the end" if offset >= 0 else "before the start"
        return f"{how} {where} of {self}, at element {element:,}"

    def copy_back(self) -> None:
        if self.size:
            content = np.frombuffer(self.after, np.uint8, self.size, self.lead)
            self.array.ravel("K").view(np.uint8)[:] = content


class Pointer(NamedTuple):
    """An array as an argument. `offset` counts from the start of its buffer's image."""

    buffer: int
    offset: int
    array: Array


class Device:
    """Runs the functions of one built kernel."""

    name = ""
    placements: Sequence[Placement] = PLACEMENTS
    entitled = Entitlement()

    def call(
        self,
        name: str,
        buffers: list[Buffer],
        arguments: list[Any],
        placement: Placement,
        options: dict[str, Any],
    ) -> Any:
        """Sets each buffer's `after` and `touches`, and returns what the function does."""
        raise NotImplementedError

    def buffer(self, array: Array, name: str, index: int, placement: Placement) -> Buffer:
        return Buffer(array, name, index, placement, self.entitled)

    def conditions(self, placement: Placement) -> str:
        return placement.description


class Launcher:
    """The `kernel` that `launch` gets. `kernel["other"]` is another function of its file."""

    def __init__(
        self, device: Device, placement: Placement, names: Mapping[int, str], name: str = ""
    ) -> None:
        self._device, self._placement, self._names = device, placement, names
        self._name = name or device.name
        self.calls: list[str] = []

    def __getitem__(self, name: str) -> "Launcher":
        other = Launcher(self._device, self._placement, self._names, name)
        other.calls = self.calls
        return other

    def __call__(self, *given: Any, **options: Any) -> Any:
        self.calls.append(self._name)
        buffers: list[Buffer] = []
        arguments = [
            self._pointer(each, position, buffers) if isinstance(each, np.ndarray) else each
            for position, each in enumerate(given, 1)
        ]
        try:
            returned = self._device.call(self._name, buffers, arguments, self._placement, options)
        finally:  # what it did outside its buffers is the cause of whatever came of that
            if trespasses := [line for buffer in buffers for line in buffer.trespasses()]:
                trespasses.sort(key=lambda line: line.startswith("read"))
                lines = [f"{self._name} {line}." for line in trespasses]
                lines.append(f"It ran with {self._device.conditions(self._placement)}.")
                raise KernelCrash("\n".join(lines)) from None
        for buffer in buffers:
            if not buffer.is_input:
                buffer.copy_back()
            elif buffer.after != buffer.image:
                raise KernelFault(f"{self._name} overwrote its input {buffer}.")
        return returned

    def _pointer(self, array: Array, position: int, buffers: list[Buffer]) -> Pointer:
        """A view points into the buffer of the array that it was taken from."""
        if array.dtype.hasobject:
            raise UsageError(f"Argument {position} of {self._name} is no array of numbers.")
        view: Any = array
        whole = array
        while (view := getattr(view, "base", None)) is not None:
            whole = view if isinstance(view, np.ndarray) else whole
        index = next((i for i, each in enumerate(buffers) if each.array is whole), len(buffers))
        if index == len(buffers):
            name = self._names.get(id(whole), f"argument {position}")
            buffers.append(self._device.buffer(whole, name, index, self._placement))
        offset = 0 if whole is array else array.ctypes.data - whole.ctypes.data
        return Pointer(index, buffers[index].lead + offset, array)


class Call(NamedTuple):
    """How a program is handed to `launch`."""

    operands: tuple[str, ...]  # "" for an optional one that is left out
    attributes: dict[str, Any]
    # The names of the parameters that get the operands, and then the results.
    parameters: tuple[str, ...]
    has_results: bool = True  # or else the function returns them


def run_program(
    call: Call,
    launch: Callable[..., Any],
    device: Device,
    tensors: Mapping[str, Any],
    result_types: Sequence[tuple[Sequence[int], Any]],
    placement: Placement,
) -> Any:
    """Its results. `tensors` has its inputs and its constants."""
    laid_out = {name: _operand(tensors[name], placement) for name in call.operands if name}
    results = [np.empty(shape, dtype) for shape, dtype in result_types]
    for result in results:
        result.reshape(-1).view(np.uint8).fill(placement.poison)
    arrays = [*map(laid_out.get, call.operands), *results]
    names = {
        id(array if array.base is None else array.base): name
        for array, name in zip(arrays, call.parameters, strict=True)
        if array is not None
    }
    kernel = Launcher(device, placement, names)
    returned = launch(kernel, *arrays, **call.attributes)
    if not kernel.calls and any(result.size for result in results):
        raise UsageError("launch did not call the kernel.")
    return results if call.has_results else returned


def constants_of(model: onnx.ModelProto) -> dict[str, Array]:
    return {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}


def _operand(value: Any, placement: Placement) -> Array:
    """A copy that `launch` cannot change."""
    if not isinstance(value, np.ndarray):
        raise UsageError("A kernel's operands must be tensors, not sequences or optionals.")
    if placement.strides == "gaps" and value.ndim:
        *rows, length = value.shape
        whole = np.empty((*rows, 2 * length + 1), value.dtype)
        whole.view(np.uint8).fill(placement.poison)
        array = whole[..., 1::2]
        array[...] = value
    else:
        whole = array = np.array(value, order="F" if placement.strides else "C")
    whole.flags.writeable = array.flags.writeable = False
    return array
