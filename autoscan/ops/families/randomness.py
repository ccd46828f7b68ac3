"""Random operators and Dropout."""

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.programs.data import Shape, Values

_SEEDS = (0, 1, 42)


def _shape(node: NodeBuilder) -> Shape:
    """Often large, since only many samples show a distribution."""
    draw = node.draw
    return (draw.integer(8, 16), draw.size(127)) if draw.chance() else draw.shape(node.rank(0, 4))


def _distribution(node: NodeBuilder) -> None:
    node.maybe("seed", _SEEDS, 0)
    node.maybe("mean", [0.0, 3.0, -10.0], 0.0)
    node.maybe("scale", [1.0, 0.25, 4.0], 1.0)
    node.maybe("low", [0.0, -3.0, 0.5], 0.0)
    node.maybe("high", [1.0, 2.0, 100.0], 1.0)


@spec("RandomNormal", "RandomUniform")
def random(node: NodeBuilder) -> None:
    node.set("shape", list(_shape(node)))
    node.set_or_default("dtype", node.dtype, np.dtype("float32"))
    _distribution(node)


@spec("RandomNormalLike", "RandomUniformLike")
def random_like(node: NodeBuilder) -> None:
    node.input("input", _shape(node) if node.is_free else None)
    if node.dtype not in node.schema.outputs[0].dtypes or node.draw.chance():
        node.set("dtype", node.type_of("output"))
    _distribution(node)


@spec("Bernoulli")
def bernoulli(node: NodeBuilder) -> None:
    node.input("input", _shape(node), values=Values(low=0, high=1, special=False))
    if node.draw.chance():
        node.set("dtype", node.type_of("output"))
    _distribution(node)


@spec("Multinomial")
def multinomial(node: NodeBuilder) -> None:
    shape = [node.draw.integer(1, 3), node.draw.size(1, 17)]
    node.input("input", shape, values=Values(special=False))
    node.maybe("sample_size", [1, 5, 1000, 1000], 1)
    node.set_or_default("dtype", node.type_of("output"), np.dtype("int32"))
    _distribution(node)


@spec(
    "Dropout",
    omits={"T1 is bool": "That is the mask of version 10, which is open outside training."},
)
def dropout(node: NodeBuilder) -> None:
    draw = node.draw
    # A random result would leave the rest of a graph with nothing to be compared with.
    is_training = node.is_free and node.has("training_mode") and draw.chance(0.25)
    node.input("data", _shape(node) if is_training else None)
    node.maybe("ratio", [0.5, 0.0, 0.25, 0.75], 0.5)
    if node.has("training_mode"):
        node.set_or_default("training_mode", is_training, False)
    node.maybe("seed", _SEEDS, 0)
    if node.version < 12:  # the mask outside training is defined from this version on
        node.outputs("output")
