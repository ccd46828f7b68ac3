"""Runs small models on the GPU backends. A process has one OpenCL driver, so each gets a worker."""

import contextlib
import dataclasses
import functools
import os
import tempfile
import uuid

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from x86_support import inputs_for

from autoscan.backends.protocol import BuildOptions
from autoscan.places import Place, load_config
from autoscan.workers.process import Forker, Worker
from autoscan.workers.reach import Reach

PLAIN = "opencl-fp32-nchw-t1"
_PATCH = pytest.MonkeyPatch()


class Device:
    def __init__(self, worker):
        self.ask = worker.request

    def why_unavailable(self, place=PLAIN):
        return self.ask("why_unavailable", Place.parse(place))

    def compile(self, model, place=PLAIN):
        """A function from inputs and a thread count to the run."""
        request = uuid.uuid4().hex, False, model.SerializeToString(), Place.parse(place)

        def run(inputs, threads=1):
            self.ask("compile", *request, BuildOptions())  # the worker has kept it
            return self.ask("run", inputs, threads)[0]

        self.ask("compile", *request, BuildOptions())
        return run

    def checked(self, model, place=PLAIN, tolerance=1e-4):
        """The evidence of a run whose result agrees with the reference."""
        inputs = inputs_for(model)
        run = self.compile(model, place)(inputs, Place.parse(place).threads)
        assert_right(model, inputs, run.outputs, tolerance)
        return run.evidence

    @contextlib.contextmanager
    def planted(self, name, replacement):
        self.ask("call", plant, name, replacement)
        try:
            yield
        finally:
            self.ask("call", _unplant)


def plant(name, replacement):
    _PATCH.setenv("AUTOSCAN_CACHE_MB", "0")  # a stored build would hide the fault
    _PATCH.setattr(name, replacement)


def _unplant():
    _PATCH.undo()


def assert_right(model, inputs, outputs, tolerance=1e-4):
    for got, wanted in zip(outputs, ReferenceEvaluator(model).run(None, inputs), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(
            got.astype(float), wanted.astype(float), tolerance, 10 * tolerance
        )


def typed(model, dtype):
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model


@contextlib.contextmanager
def devices(cache):
    """Gives a function that starts a worker for a table, with other keys if given."""
    tables, forker = load_config().tables, None
    with contextlib.ExitStack() as stack:

        def start(name="opencl", backend=None, **settings):
            nonlocal forker
            table = tables[name]
            table = dataclasses.replace(
                table, backend=backend or table.backend, settings={**table.settings, **settings}
            )
            if forker is None:
                forker = Forker(table)
                stack.callback(forker.close)
            worker = Worker(forker, table, Reach())
            stack.callback(worker.stop)
            worker.request("call", _use_cache, str(cache))
            return Device(worker)

        yield start


def _use_cache(folder):
    os.environ["AUTOSCAN_CACHE"] = folder
    os.environ.pop("AUTOSCAN_CACHE_MB", None)


def give_tvm_a_runtime():
    """Stands in for a TVM built with OpenCL: its runtime is there before the backend starts."""
    from autoscan.backends.opencl import devices
    from autoscan.backends.tools.opencl import find_driver
    from autoscan.backends.tvm.opencl import runtime, session

    os.environ["OCL_ICD_VENDORS"] = find_driver("auto")
    os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ["AUTOSCAN_CACHE"])
    os.environ["POCL_CPU_MAX_CU_COUNT"] = os.environ["POCL_MAX_PTHREAD_COUNT"] = "2"
    build = functools.partial(runtime.build_source, options="")
    runtime.Runtime(devices.choose_device(), [], build).install(session.shim_library())
