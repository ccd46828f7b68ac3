"""Running a built program: values in, poisoned and guarded memory, values out."""

import ctypes
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import tvm
import tvm_ffi
from tvm import relax

from autoscan.backends.tvm.refusals import report_overrun

# All ones is a NaN in every float type, but as an integer it is the plausible -1.
FLOAT_POISON, INTEGER_POISON = 0xFF, 0xA5
# A write past a tensor's end would damage the heap unseen, and kill some later program.
GUARD = np.full(4096, 0x5A, np.uint8)
LARGEST_GUARDED_BYTES = 1 << 22  # a guard keeps its storage from being freed during the run
GUARDS_IN_USE: list[Any] = []


def poison_for(dtype: str) -> int:
    return FLOAT_POISON if "float" in dtype else INTEGER_POISON


@functools.cache
def poison_allocations() -> None:
    """From now on, the VM of this process fills each tensor that it hands to a kernel."""
    allocate = tvm.get_global_func("vm.builtin.alloc_tensor")
    fill, cpu = tvm.get_global_func("runtime.TVMTensorCopyFromBytes"), tvm.cpu()

    def allocate_poisoned(*arguments: Any) -> Any:
        tensor = allocate(*arguments)
        dtype = tensor.dtype
        size = (math.prod(tensor.shape) * dtype.bits + 7) // 8
        if size and tensor.device == cpu and hasattr(tensor, "data_ptr"):  # from TVM 0.26 on
            ctypes.memset(tensor.data_ptr(), poison_for(dtype), size)
        elif size:
            poison = np.full(size, poison_for(dtype), np.uint8)
            fill(tensor, poison.ctypes.data_as(ctypes.c_void_p), size)
        return tensor

    tvm.register_global_func("vm.builtin.alloc_tensor", allocate_poisoned, override=True)


@functools.cache
def guard_allocations() -> None:
    """From now on, the VM of this process puts a guard behind each storage. For the CPU alone."""
    allocate = tvm.get_global_func("vm.builtin.alloc_storage")
    place = tvm.get_global_func("vm.builtin.alloc_tensor")
    byte, guard_shape = tvm_ffi.dtype("uint8"), tvm_ffi.Shape([len(GUARD)])

    def allocate_guarded(vm: Any, shape: Any, device: int, dtype: Any, *scope: Any) -> Any:
        size = math.prod(shape)
        if dtype != byte or not 0 <= size <= LARGEST_GUARDED_BYTES:
            return allocate(vm, shape, device, dtype, *scope)
        storage = allocate(vm, tvm_ffi.Shape([size + len(GUARD)]), device, dtype, *scope)
        GUARDS_IN_USE.append(place(storage, size, guard_shape, byte).copyfrom(GUARD))
        return storage

    tvm.register_global_func("vm.builtin.alloc_storage", allocate_guarded, override=True)


def load(executable: Any, device: Any) -> Any:
    if device == tvm.cpu():
        guard_allocations()
    poison_allocations()
    if isinstance(executable, tvm.runtime.Executable):
        executable = executable.mod  # else TVM starts a C++ compiler for a program without kernels
    # The pooled allocator would keep a block of every size that a long scan has ever used.
    return relax.VirtualMachine(executable, device, memory_cfg="naive")


def input_names(model: onnx.ModelProto) -> list[str]:
    """The parameters of `main`. An input that has an initializer is a constant to TVM."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in constants]


def to_numpy(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Shape):
        return np.array(value, np.int64)
    if isinstance(value, tvm.runtime.Tensor):
        array = value.numpy()
        # numpy would read a poisoned boolean as an innocent True.
        if array.dtype == bool and (array.view(np.uint8) == INTEGER_POISON).any():
            raise RuntimeError("The program left elements of a boolean output unwritten.")
        return array
    if isinstance(value, bool | int | float):
        return np.array(value)
    return None if value is None else [to_numpy(item) for item in value]


def call(vm: Any, device: Any, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> list[Any]:
    GUARDS_IN_USE.clear()
    result = vm["main"](*(tvm.runtime.tensor(inputs[name], device) for name in input_names(model)))
    if any(guard.numpy().tobytes() != GUARD.tobytes() for guard in GUARDS_IN_USE):
        report_overrun("A kernel wrote past the end of a tensor.")
    return [to_numpy(result)] if len(model.graph.output) == 1 else to_numpy(result)
