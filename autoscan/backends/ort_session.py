"""Running a model on ONNX Runtime. A repro.py that needs all of this holds a copy."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read as the library loads
import onnxruntime

CPU = "CPUExecutionProvider"
NOT_IN_NUMPY = ("bfloat", "float8", "float4", "float6", "int4", "int2")
_BEYOND_PYTHON = "ONNX Runtime's Python API cannot pass sequences or strings beside this type"


def open_session(
    model: bytes,
    threads: int,
    *,
    optimize: bool = True,
    disabled: Sequence[str] = (),
    switches: Sequence[str] = (),
    provider: str = CPU,
    provider_options: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] | None = None,
    save_to: str = "",
    verbose: bool = False,
) -> Any:
    os.environ.update(environment or {})
    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 1 if verbose else 4
    options.optimized_model_filepath = save_to
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for switch in switches:
        options.add_session_config_entry(switch, "1")
    if provider != CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return onnxruntime.InferenceSession(
        model,
        options,
        providers=[(provider, dict(provider_options or {}))],
        disabled_optimizers=set(disabled),
        enable_fallback=False,
    )


def run_session(session: Any, inputs: Mapping[str, Any]) -> list[Any]:
    ends = (*session.get_inputs(), *session.get_outputs())
    if not any(mark in end.type for end in ends for mark in NOT_IN_NUMPY):
        return list(session.run(None, dict(inputs)))
    # ONNX Runtime's own conversion knows only the types that are built into numpy.
    values = {name: _to_ort(value) for name, value in inputs.items()}
    return [_from_ort(value) for value in session.run_with_ort_values(None, values)]


def _to_ort(array: Any) -> Any:
    if isinstance(array, list) or array.dtype == object:
        raise NotImplementedError(_BEYOND_PYTHON)
    raw = onnx.numpy_helper.from_array(array).raw_data  # with 4-bit types two to a byte
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), int(element))
    if raw:
        ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def _from_ort(value: Any) -> Any:
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise NotImplementedError(_BEYOND_PYTHON)
    if value.element_type() == onnx.TensorProto.STRING:
        return value.numpy()
    # A tensor of its shape and type gives the size in bytes, which older releases do not tell.
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    tensor = onnx.numpy_helper.from_array(np.zeros(value.shape(), dtype))
    size = len(tensor.raw_data)
    tensor.raw_data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return np.array(onnx.numpy_helper.to_array(tensor))
