"""Small models for the oracle's tests."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

from autoscan.oracle import Reference


def model_of(body, inputs, outputs="y", opset=21, weights=None):
    """A model of these nodes, in ONNX's text form, whose inputs are like the given arrays."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g () => () {{ {body} }}")
    for name, array in inputs.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
    model.graph.initializer.extend(
        numpy_helper.from_array(a, n) for n, a in (weights or {}).items()
    )
    for name in outputs.split():
        model.graph.output.add(name=name)
    return model


def expect(body, outputs="y", opset=21, **inputs):
    return Reference(model_of(body, inputs, outputs, opset)).expect(inputs)


def run_ort(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)
