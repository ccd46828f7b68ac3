"""Running a model on OpenVINO. A failure's repro.py holds a copy of this module."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx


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
        if array.size:
            tensor.data[...] = array.view(tensor.data.dtype)
        request.set_tensor(port, tensor)
    request.infer()
    return [_to_numpy(request.get_tensor(port)) for port in compiled.outputs]


def _to_numpy(tensor: Any) -> Any:
    array = np.array(tensor.data)
    if tensor.element_type.get_type_name() == "bf16":
        return array.view(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    return array
