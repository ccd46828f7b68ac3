"""The programs that faults are planted on, and that the false-alarm benchmark runs."""

from autoscan import OpConfig, ProgramConfig, TensorConfig


def single(op, *shapes, **attrs):
    inputs = {f"x{index}": TensorConfig(shape) for index, shape in enumerate(shapes)}
    return ProgramConfig([OpConfig(op, list(inputs), ["y"], attrs)], inputs=inputs, outputs=["y"])


PROGRAMS = {
    "add": single("Add", [5, 37], [37]),
    "tanh": single("Tanh", [3, 65]),
    "matmul16": single("MatMul", [9, 16], [16, 11]),
    "matmul256": single("MatMul", [9, 256], [256, 11]),
    "matmul2048": single("MatMul", [9, 2048], [2048, 11]),
    "softmax": single("Softmax", [6, 33]),
    "conv": single("Conv", [1, 8, 9, 9], [6, 8, 3, 3], pads=[1, 1, 1, 1]),
}
