"""PythonKernel and TirKernel, and the references of fused kernels."""

import pytest

PYTHON = '''
import ctypes
import hypothesis.strategies as st
import numpy as np
import onnx
from autoscan import KernelTest, OpConfig, ProgramConfig, PythonKernel, TensorConfig
from autoscan import custom_operator, kernel_sizes

class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

def leaky(x, alpha=123.0):
    return Foreign(np.asarray(np.where(x < 0, x * np.float32(alpha), x)))

class TestDlPack(KernelTest):
    operator = "LeakyRelu"
    kernel = PythonKernel(leaky)

class TestBuiltIn(KernelTest):
    operator = "Add"
    kernel = PythonKernel(np.add)

class TestUninferredShape(KernelTest):
    operator = "NonZero"
    kernel = PythonKernel(lambda x, out: np.copyto(out, np.argwhere(x).T))
    def is_program_valid(self, program_config, predictor_config):
        return program_config.inputs["X"].shape != []
    def launch(self, kernel, x, y):
        kernel(x, y)

def in_memory_order(x):
    return np.maximum(x.ravel("K"), 0).reshape(x.shape)

class TestStrides(KernelTest):
    operator = "Relu"
    kernel = PythonKernel(lambda x: in_memory_order(x))

class TestContiguous(TestStrides): kernel = PythonKernel(in_memory_order, strided=False)
class TestInPlace(TestStrides): kernel = PythonKernel(lambda x: np.maximum(x, 0, out=x))
class TestRaises(TestStrides): kernel = PythonKernel(lambda x: [x.flat[2], np.maximum(x, 0)][1])
class TestWrongName(TestStrides): kernel = PythonKernel(lambda x, *, slope: x)

class TestSwapped(TestContiguous):
    def setup_method(self):
        self.kernel = PythonKernel(np.abs)

def peeking(x):
    ctypes.string_at(x.ctypes.data + x.nbytes, 1)
    return np.maximum(x, 0)

class TestOverread(TestStrides): kernel = PythonKernel(peeking, strided=False)

@custom_operator("my.ops", "ScaledRelu")
def scaled_relu(x, *, scale=2.0):
    return scale * np.maximum(x, 0)

class TestCustom(KernelTest):
    kernel = PythonKernel(lambda x, scale, factor: np.maximum(x, 0) * scale / factor)
    def sample_program_configs(self, draw):
        self.factor = draw(st.sampled_from([1, 2, 4]))
        attrs = {"scale": draw(st.sampled_from([None, 0.5]))}
        op = OpConfig("ScaledRelu", ["x"], ["y"], attrs, domain="my.ops")
        return ProgramConfig([op], inputs={"x": TensorConfig([draw(kernel_sizes())])}, outputs="y")
    def launch(self, kernel, x, y, *, scale):
        y[...] = kernel(x, scale * self.factor, self.factor)

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "my.ops" : 1]>
model (float[rows, n] x, float[n] bias) => (float[rows, n] y) {
  y = my.ops.BiasLeaky <slope = 0.25> (x, bias)
}
<domain: "my.ops", opset_import: ["" : 21]>
BiasLeaky <slope> (x, bias) => (y) {
  sum = Add (x, bias)
  y = LeakyRelu <alpha: float = @slope> (sum)
}"""

def bias_leaky(x, bias, *, slope, most=10**9):
    total = x + bias
    total[:, most:] = 7
    return np.where(total < 0, total * np.float32(slope), total)

class TestFunction(KernelTest):
    kernel = PythonKernel(bias_leaky)
    def is_model_test(self):
        return True
    def get_model(self):
        return onnx.parser.parse_model(MODEL)

class TestWrongFunction(TestFunction):
    kernel = PythonKernel(lambda x, bias, slope: bias_leaky(x, bias, slope=slope, most=12))
'''
TIR = """
import math
from tvm.script import tirx as T
from autoscan import KernelTest, PrecisionType, TargetType, TirKernel

def relu(shape, dtype, lanes):
    n = math.prod(shape)

    @T.prim_func
    def main(x: T.Buffer(shape, dtype), y: T.Buffer(shape, dtype)):
        flat_x = T.decl_buffer((n,), dtype, data=x.data)
        flat_y = T.decl_buffer((n,), dtype, data=y.data)
        for i, j in T.grid((n + lanes - 1) // lanes, lanes):
            value = flat_x[i * lanes + j]
            flat_y[i * lanes + j] = T.Select(value < 0, T.Cast(dtype, 0), value)

    return main

class TestRight(KernelTest):
    operator = "Relu"
    kernel = TirKernel(lambda shape, dtype: relu(shape, dtype, 1))
    def __init__(self):
        self.enable_testing_on_place(TargetType.X86, PrecisionType.FP64)

class TestTail(KernelTest):
    operator = "Relu"
    kernel = TirKernel(lambda shape: relu(shape, "float32", 4))

class TestNoFunction(TestTail): kernel = TirKernel(lambda shape: None)
"""


@pytest.fixture(scope="module")
def run(scan):
    return scan({"test_k.py": PYTHON}, "--scan-examples=30")


@pytest.mark.parametrize(
    "test",
    [
        "TestDlPack",
        "TestBuiltIn",
        "TestUninferredShape",
        "TestContiguous",
        "TestCustom",
        "TestFunction",
    ],
)
def test_right_functions_pass(run, test):
    assert run.passed(test, "host")["programs"] == 30


def test_a_function_gets_strided_operands(run):
    report = run.failure("TestStrides", "host")[1]
    assert "float[2,2] X" in report
    assert "column-major" in report
    assert "Not equal to tolerance" in run.replay("TestStrides", "host").stderr


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("TestInPlace", "overwrote its input x"),
        ("TestRaises", "raised IndexError"),
        ("TestOverread", "peeking read 4 bytes past the end of x"),
        ("TestWrongFunction", "float[1,13] x"),
    ],
)
def test_a_wrong_function_fails(run, test, said):
    _, report, facts = run.failure(test, "host")
    assert said in report
    assert facts["repro"] == "nothing"


def test_the_printed_command_draws_the_failure_again(run, scan):
    folder = run.failure("TestWrongFunction", "host")[0]
    files = {"test_k.py": PYTHON}
    again = scan(files, "-k", "WrongFunction", f"--scan-reproduce={folder}")
    assert again.record("TestWrongFunction", "host")["programs"] == 1
    assert "float[1,13] x" in again.failure("TestWrongFunction", "host")[1]


def test_an_attribute_that_the_operator_lacks_is_no_verdict(run):
    assert "Relu, which has no attribute 'slope'" in run.usage_error("TestWrongName", "host")


def test_a_kernel_that_the_worker_would_not_see_is_refused(run):
    assert "changed after __init__" in run.usage_error("TestSwapped", "host")


def test_a_tail_of_a_prim_func_is_named_and_shrunk(scan):
    pytest.importorskip("tvm")
    run = scan({"test_k.py": TIR}, "--scan-examples=6")
    run.passed("TestRight", "x86")
    _, report, facts = run.failure("TestTail", "x86")
    assert "wrote 12 bytes past the end of Y" in report
    assert facts["repro"] == "nothing"
    assert "must return a PrimFunc" in run.usage_error("TestNoFunction", "x86")
