"""Running a model on OpenVINO. A failure's repro.py holds a copy of this module."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

# OpenVINO hands these over as raw bytes, packed as in an ONNX file.
_NOT_IN_NUMPY = {
    "bf16": "BFLOAT16",
    "f8e4m3": "FLOAT8E4M3FN",
    "f8e5m2": "FLOAT8E5M2",
    "f8e8m0": "FLOAT8E8M0",
    "f4e2m1": "FLOAT4E2M1",
    "i4": "INT4",
    "u4": "UINT4",
    "u2": "UINT2",
}


def import_openvino() -> Any:
    """Importing its converter would send a telemetry event, and the runtime does not need it."""
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[name] = None  # type: ignore[assignment]
    return importlib.import_module("openvino")


def compile_model(
    core: Any, model: onnx.ModelProto, device: str, settings: Mapping[str, Any]
) -> Any:
    return core.compile_model(core.read_model(model=model.SerializeToString()), device, settings)


def run_model(compiled: Any, inputs: Mapping[str, Any]) -> list[Any]:
    openvino = import_openvino()
    request = compiled.create_infer_request()
    # It drops inputs that nothing reads, and may rename one that is also an output.
    for position, port in enumerate(compiled.inputs):
        name = next((name for name in port.get_names() if name in inputs), list(inputs)[position])
        array = np.asarray(inputs[name])
        tensor = openvino.Tensor(port.get_element_type(), list(array.shape))
        if array.size and array.dtype == object:
            tensor = openvino.Tensor(array.astype(str))
        elif array.size:
            raw = onnx.numpy_helper.from_array(array).raw_data
            tensor.data[...] = np.frombuffer(raw, tensor.data.dtype).reshape(tensor.data.shape)
        request.set_tensor(port, tensor)
    request.infer()
    return [_to_numpy(request.get_tensor(port)) for port in compiled.outputs]


def _to_numpy(tensor: Any) -> Any:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return np.array(tensor.str_data, object).reshape(list(tensor.shape))
    if name not in _NOT_IN_NUMPY:
        return np.array(tensor.data)
    kind = getattr(onnx.TensorProto, _NOT_IN_NUMPY[name])
    packed = onnx.TensorProto(data_type=kind, dims=tensor.shape, raw_data=tensor.data.tobytes())
    return np.array(onnx.numpy_helper.to_array(packed))
