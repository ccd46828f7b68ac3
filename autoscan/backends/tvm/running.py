"""Running a built program: values in, poisoned memory, values out."""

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

# All ones is a NaN in every float type, but as an integer it is the plausible -1.
FLOAT_POISON, INTEGER_POISON = 0xFF, 0xA5


def poison_for(dtype: str) -> int:
    return FLOAT_POISON if "float" in dtype else INTEGER_POISON


@functools.cache
def poison_allocations() -> None:
    """From now on, the VM of this process fills each tensor that it hands to a kernel."""
    allocate = tvm.get_global_func("vm.builtin.alloc_tensor")
    fill = tvm.get_global_func("runtime.TVMTensorCopyFromBytes")

    def allocate_poisoned(*arguments: Any) -> Any:
        tensor = allocate(*arguments)
        dtype = tensor.dtype
        if size := (math.prod(tensor.shape) * dtype.bits + 7) // 8:
            poison = np.full(size, poison_for(dtype), np.uint8)
            fill(tensor, poison.ctypes.data_as(ctypes.c_void_p), size)
        return tensor

    tvm.register_global_func("vm.builtin.alloc_tensor", allocate_poisoned, override=True)


def load(executable: Any, device: Any) -> Any:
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
    result = vm["main"](*(tvm.runtime.tensor(inputs[name], device) for name in input_names(model)))
    return [to_numpy(result)] if len(model.graph.output) == 1 else to_numpy(result)
