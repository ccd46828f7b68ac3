"""ONNX Runtime with some nodes' results scaled: `options = {node = "names or outputs"}`.

With `steps`, that many are added instead. With `needs`, it is wrong only where that other node is
in the graph too, like a faulty fusion, and with `uncut` only in a graph of one output.
`lacks` is an operator that it refuses, and `lacks_open` one that it refuses beside open sizes.
`lacks_fp16` is one that raises in a mixed model's narrow part. With `keeps_shape`, every run has
the shapes of the build's first.
"""

import numpy as np
import onnx
from onnx.helper import make_node
from planted import faulty_backend


class FirstShape:
    def __init__(self, prepared):
        self.prepared, self.shapes = prepared, None

    def run(self, inputs):
        self.shapes = self.shapes or [x.shape for x in inputs]
        return self.prepared.run(list(map(np.resize, inputs, self.shapes)))


def prepare(model, keeps_shape=False, lacks_open="", lacks_fp16="", **options):
    if any(n.op_type == lacks_fp16 and n.input[0].endswith("float16") for n in model.graph.node):
        raise RuntimeError(f"{lacks_fp16} fails in fp16")
    if any(dim.dim_param for x in model.graph.input for dim in x.type.tensor_type.shape.dim):
        options = {"lacks": lacks_open} | options
    prepared = with_fault(model, **options)
    return FirstShape(prepared) if keeps_shape else prepared


def with_fault(model, node="", factor=1.01, steps=0, needs="", uncut=False, lacks=""):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    graph = changed.graph
    if any(each.op_type == lacks for each in graph.node):
        raise NotImplementedError(f"there is no {lacks} here")
    names = {name for each in graph.node for name in (each.name, *each.output)}
    if (needs and needs not in names) or (uncut and graph.output[1:]):
        node = ""
    for position, hit in reversed(list(enumerate(graph.node))):
        if {hit.name, *hit.output} & set(node.split()):
            right, wide, wrong = (f"{name}{position}" for name in ("right", "wide", "wrong"))
            fault = [
                make_node("Cast", [right], [wide], to=onnx.TensorProto.FLOAT),
                make_node("Add" if steps else "Mul", [wide, "fault"], [wrong]),
                make_node("CastLike", [wrong, right], hit.output[:1]),
            ]
            hit.output[0] = right
            for offset, each in enumerate(fault, position + 1):
                graph.node.insert(offset, each)
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(steps or factor), "fault"))
    return faulty_backend.prepare(changed)
