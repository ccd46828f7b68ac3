"""A fused kernel, whose reference is an ONNX function."""

import onnx
import pytest

from autoscan import KernelTest, PythonKernel

torch = pytest.importorskip("torch")

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "my.ops" : 1]>
model (float[rows, width] gate, float[rows, width] up) => (float[rows, width] y) {
  y = my.ops.SwiGlu (gate, up)
}

<domain: "my.ops", opset_import: ["" : 21]>
SwiGlu (gate, up) => (y) {
  sigmoid = Sigmoid (gate)
  silu = Mul (gate, sigmoid)
  y = Mul (silu, up)
}
"""


def swiglu(gate, up):
    return torch.nn.functional.silu(torch.from_numpy(gate)) * torch.from_numpy(up)


class TestSwiGlu(KernelTest):
    kernel = PythonKernel(swiglu)

    def is_model_test(self):
        return True

    def get_model(self):
        return onnx.parser.parse_model(MODEL)
