"""Write a ResNet-50 with random weights: python scripts/make_resnet50.py resnet50.onnx"""

import math
import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # inner channels, blocks
CLASSES = 1000


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.rng = np.random.default_rng(0)

    def node(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(self, name: str, shape: list[int], mean: float, deviation: float) -> str:
        data = self.rng.normal(mean, deviation, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(data, name))
        return name

    def conv_norm(self, name: str, x: str, shape: list[int], stride: int, scale: float = 1) -> str:
        filters = self.weight(f"{name}.w", shape, 0, math.sqrt(2 / math.prod(shape[1:])))
        geometry = {"strides": [stride] * 2, "pads": [shape[2] // 2] * 4}
        x = self.node("Conv", f"{name}.conv", x, filters, **geometry)
        means = {"scale": scale, "bias": 0, "mean": 0, "variance": 1}
        statistics = [self.weight(f"{name}.{k}", shape[:1], m, 0.05) for k, m in means.items()]
        return self.node("BatchNormalization", f"{name}.norm", x, *statistics)

    def bottleneck(self, name: str, x: str, channels: int, inner: int, stride: int) -> str:
        y = self.conv_norm(f"{name}.a", x, [inner, channels, 1, 1], 1)
        y = self.node("Relu", f"{name}.a.relu", y)
        y = self.conv_norm(f"{name}.b", y, [inner, inner, 3, 3], stride)
        y = self.node("Relu", f"{name}.b.relu", y)
        # A small last scale keeps the activations near 1, as in a trained network.
        y = self.conv_norm(f"{name}.c", y, [4 * inner, inner, 1, 1], 1, scale=0.25)
        if channels != 4 * inner:
            x = self.conv_norm(f"{name}.shortcut", x, [4 * inner, channels, 1, 1], stride, 0.7)
        return self.node("Relu", f"{name}.relu", self.node("Add", f"{name}.add", x, y))


def resnet50() -> onnx.ModelProto:
    net, channels = Network(), 64
    x = net.node("Relu", "stem.relu", net.conv_norm("stem", "image", [channels, 3, 7, 7], 2))
    x = net.node("MaxPool", "stem.pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, (inner, blocks) in enumerate(STAGES, 1):
        for block in range(blocks):
            stride = 2 if block == 0 and stage > 1 else 1
            x = net.bottleneck(f"layer{stage}.{block}", x, channels, inner, stride)
            channels = 4 * inner
    x = net.node("Flatten", "flatten", net.node("GlobalAveragePool", "pool", x))
    dense = net.weight("dense.w", [CLASSES, channels], 0, channels**-0.5)
    net.node("Gemm", "logits", x, dense, net.weight("dense.b", [CLASSES], 0, 0.05), transB=1)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", CLASSES])
    graph = helper.make_graph(net.nodes, "resnet50", [image], [logits], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(resnet50(), sys.argv[1])
