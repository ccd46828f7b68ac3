"""What results.json says of a user's model."""

# msgspec gives each instance its own copy of an empty default.
# ruff: noqa: RUF012

from typing import Any

from msgspec import Struct

from autoscan.records.stored import Count, Decibels, Stored


class NodeCount(Struct):
    compared: Count = 0
    total: Count = 0


class Node(Struct, omit_defaults=True):
    name: str
    op: str
    position: Count


class WrongSegment(Node):
    """By its last node."""

    message: str = ""


class UncheckedNode(Node):
    kind: str
    reason: str
    advice: str


class Layer(Node):
    snr_db: Decibels | None  # None if the error is not finite
    tensor: str = ""


class ModelDetails(Stored, kw_only=True, omit_defaults=True):
    nodes: NodeCount | None = None
    segments: Count = 0
    unchecked_nodes: list[UncheckedNode] = []
    wrong_segments: list[WrongSegment] = []
    wrong_nodes: list[Node] = []
    first_wrong_node: str = ""
    layers: list[Layer] = []
    output_snr_db: Decibels | None = None
    mixed_precision: dict[str, Any] = {}
