"""`autoscan fuzz --from MODEL`."""

import math
from random import Random

import numpy as np
import onnx
import pytest

from autoscan import Place, PrecisionType, UsageError
from autoscan.fuzzing.pieces import cut_model
from autoscan.generate.drawing import draw_random
from autoscan.ops.exported import Block
from autoscan.ops.exported.families.transformers import _attended, _layer_norm
from autoscan.ops.patterns.symbols import with_open_sizes
from autoscan.programs.data import Values
from autoscan.programs.instance import Instance
from autoscan.records.checks import Case

FP32, HOST = PrecisionType.FP32, Place.parse("host-fp32-nchw-t1")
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


def drawn_from(model, count):
    random = Random(0)
    draws = (draw_random(lambda draw: model.draw(draw, FP32), random) for _ in range(count))
    return [Instance(each.value, FP32, 0) for each in draws if each]


def test_an_attention_stays_whole_and_is_still_fused(tmp_path, engine):
    def layers(p):
        x = p.input((1, 5, 256), name="x", values=Values(deviation=1.0))
        for _ in range(2):
            x = _attended(p, _layer_norm(p, x), 4, 64)
        return x

    def draw(draw):
        program = Block(layers, (12,)).draw_program(draw, FP32)
        return with_open_sizes(program, lambda _, axis, size: "batch" if axis == 0 else None)

    onnx.save(Instance(draw_random(draw, Random(0)).value, FP32, 0).model(), tmp_path / "a.onnx")
    model = cut_model(tmp_path / "a.onnx", None, (), 0)
    assert all(math.prod(t.shape) <= 1 << 14 for b in model.blocks for t in b.tensors.values())
    checks = (engine.judge(Case(i.model()), HOST, i.data_set(0)) for i in drawn_from(model, 30))
    assert any(c.evidence and "AttentionFusion" in c.evidence.fired for c in checks)
    assert not cut_model(tmp_path / "a.onnx", 20, (), 0).blocks


def test_no_variation_repeats_an_axis(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 12]> g (float[2,3] x) => (float[1,2,3,1] y) {
        a = Unsqueeze<axes = [0, -1]>(x) y = Relu(a) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "a.onnx")
    for instance in drawn_from(cut_model(tmp_path / "a.onnx", None, (), 0), 150):
        expectation = Case(instance.model()).expect(instance.data_set(0))
        assert expectation.outputs, expectation.disputed
