"""Runs small models on the x86 backend, in the test's own process."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.tvm.x86 import X86Backend
from autoscan.places import Place
from autoscan.places.config import load_config


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    """A stored build would hide the faults that these tests plant."""
    monkeypatch.setenv("AUTOSCAN_CACHE_MB", "0")


def model_of(graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    for name, shape in constants.items():
        array = np.random.default_rng(1).uniform(0.5, 2, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def inputs_for(model, **sizes):
    rng, inputs = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        data = rng.uniform(1, 4, shape) * rng.choice([-1, 1], shape)
        inputs[value.name] = np.array(data).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    return inputs


def backend_for(table="x86", **settings):
    table = load_config().tables[table]
    return X86Backend(dataclasses.replace(table, settings={**table.settings, **settings}))


def compiled(model, place="x86-fp32-nchw-t1", **options):
    place = Place.parse(place)
    return backend_for(place.table).compile(model, place, BuildOptions(**options))


def assert_right(model, inputs, outputs):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for got, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-3, strict=True)


def checked(model, place="x86-fp32-nchw-t1", **options):
    """The evidence of a run whose result agrees with ONNX Runtime."""
    inputs = inputs_for(model)
    run = compiled(model, place, **options).run(inputs, Place.parse(place).threads)
    assert_right(model, inputs, run.outputs)
    return run.evidence
