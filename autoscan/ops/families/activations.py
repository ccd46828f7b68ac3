"""Activations."""

from autoscan.ops import CHANNEL_LAYOUTS, IMAGE_LAYOUTS, NodeBuilder, spec

ELEMENTWISE_LAYOUTS = CHANNEL_LAYOUTS + IMAGE_LAYOUTS


@spec("Relu", layouts=ELEMENTWISE_LAYOUTS)
def relu(node: NodeBuilder) -> None:
    node.input("X")


@spec("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: NodeBuilder) -> None:
    x = node.input("input", rank=(1, 5))
    axis = node.draw.integer(0, x.rank - 1)
    if node.version >= 11:
        axis = node.draw.signed(axis, x.rank)
    node.set_or_default("axis", axis, -1 if node.version >= 13 else 1)
