"""The short ways to call ONNX Runtime that a repro.py may take, from the plainest up."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from autoscan.backends.ort_session import CPU, NOT_IN_NUMPY
from autoscan.backends.protocol import PlainCall

_RUN = "outputs = session.run(None, inputs)"
# Its own conversion knows only the types that are built into numpy.
_RUN_ON_BYTES = """
values = {}
for name, tensor in zip(inputs, map(onnx.numpy_helper.from_array, inputs.values())):
    values[name] = ort.OrtValue.ortvalue_from_shape_and_type(list(tensor.dims), tensor.data_type)
    ctypes.memmove(values[name].data_ptr(), tensor.raw_data, len(tensor.raw_data))
outputs = []
for y in session.run_with_ort_values(None, values):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(y.element_type())
    tensor = onnx.numpy_helper.from_array(np.zeros(y.shape(), dtype))
    tensor.raw_data = ctypes.string_at(y.data_ptr(), len(tensor.raw_data))
    outputs.append(onnx.numpy_helper.to_array(tensor))
"""


def session_calls(
    model: onnx.ModelProto, threads: int, settings: Mapping[str, Any]
) -> Iterator[PlainCall]:
    """`settings` are those of `open_session`."""
    ends = " ".join(
        onnx.helper.printable_type(end.type).lower()
        for end in (*model.graph.input, *model.graph.output)
    )
    is_raw = any(mark in ends for mark in NOT_IN_NUMPY)
    environment = {"ORT_DISABLE_TELEMETRY": "1", **settings["environment"]}
    imports = "import ctypes\n" * is_raw + "import os\n"
    imports += "".join(f'os.environ["{name}"] = "{text}"\n' for name, text in environment.items())
    imports += "import onnxruntime as ort"
    run = _RUN_ON_BYTES.strip() if is_raw else _RUN
    provider, own = settings["provider"], settings["provider_options"]
    providers = f"providers={[(provider, own) if own else provider]!r}"
    providers += "" if provider == CPU else ", enable_fallback=False"
    session = "session = ort.InferenceSession(model.SerializeToString(), {})"
    yield PlainCall("in a default session", imports, session.format(providers), run)
    lines = ["options = ort.SessionOptions()", f"options.intra_op_num_threads = {threads}"]
    lines += [f'options.add_session_config_entry({name!r}, "1")' for name in settings["switches"]]
    if disabled := settings["disabled"]:
        providers += f",\n    disabled_optimizers={disabled!r}"
    build = "\n".join([*lines, session.format(f"options, {providers}")])
    yield PlainCall("in a session with these options", imports, build, run)
