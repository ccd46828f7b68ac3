"""Loss functions."""

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.programs.data import Shape, Values
from autoscan.values import Array


@spec("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(node: NodeBuilder) -> None:
    draw = node.draw
    scores, labels, weights = (formal.name for formal in node.schema.inputs)
    x = node.input(scores, rank=(2, 5), min_size=1, max_elements=1024)
    classes = x.shape[1]
    node.maybe("reduction", ["mean", "sum", "none"], "mean")
    ignored = None
    if draw.chance(0.4):
        ignored = node.set("ignore_index", draw.one_of([0, classes - 1, classes, -1, -100]))
        node.note("ignores a class", 0 <= ignored < classes)

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        drawn = rng.integers(classes, size=shape)
        return drawn if ignored is None else np.where(rng.random(shape) < 0.3, ignored, drawn)

    node.input(labels, [x.shape[0], *x.shape[2:]], values=Values(sampler=sample))
    if draw.chance():
        node.input(weights, [classes], values=Values(low=0))
