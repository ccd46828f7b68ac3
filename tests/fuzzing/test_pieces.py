"""`autoscan fuzz --from MODEL`."""

import math

import numpy as np
import onnx
import pytest

from autoscan import UsageError
from autoscan.fuzzing.pieces import cut_model

LAYERS = """
<ir_version: 10, opset_import: ["" : 21]>
g (float[batch,128,768] x) => (float[batch,128,12,64] y) <int64[4] heads = {0, 128, 12, 64}> {
  a = MatMul(x, w) b = Relu(a) c = MatMul(b, w) d = Relu(c) e = MatMul(d, w) y = Reshape(e, heads)
}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = onnx.parser.parse_model(LAYERS)
    weights = np.random.default_rng(0).normal(0, 0.03, (768, 768)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path := tmp_path_factory.mktemp("pieces") / "layers.onnx")
    return path


def test_pieces_are_small_and_cross_the_layers(path):
    model = cut_model(path, 20, (), 0)
    runs = [[op.type for op in piece.ops] for piece in model.pieces]
    assert runs.count(["MatMul", "Relu"]) == 1
    assert ["MatMul", "Relu", "MatMul", "Reshape"] in runs
    assert model.nodes == model.nodes_in_pieces == 6
    for piece in model.pieces:
        assert all(math.prod(tensor.shape) <= 1 << 14 for tensor in piece.tensors.values())
        assert piece.weights["w"].values.deviation == pytest.approx(0.03, rel=0.1)


def test_the_limits_on_operators_and_nodes_hold(path):
    assert [[op.type for op in p.ops] for p in cut_model(path, 1, ["Relu"], 0).pieces] == [["Relu"]]
    with pytest.raises(UsageError, match="has no part with Conv"):
        cut_model(path, 20, ["Conv"], 0)
