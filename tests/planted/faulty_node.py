"""ONNX Runtime with one node's result scaled: `options = {node = "its name or output"}`.

With `needs`, only where that other node is in the graph too, like a faulty fusion.
"""

import numpy as np
import onnx
from planted import faulty_backend


def prepare(model, node, factor=1.01, needs=""):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    graph = changed.graph
    positions = {name: i for i, each in enumerate(graph.node) for name in (each.name, *each.output)}
    if node in positions and (not needs or needs in positions):
        hit = graph.node[positions[node]]
        scale = onnx.helper.make_node("Mul", ["unscaled", "factor"], hit.output[:1])
        hit.output[0] = "unscaled"
        graph.node.insert(positions[node] + 1, scale)
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), "factor"))
    return faulty_backend.prepare(changed)
