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


class BaseDifference(Struct, omit_defaults=True):
    """An output against the base build's, on the data set where the two differ most."""

    output: str
    data_set: str
    elements: Count | None = None  # None if the shapes differ
    differing: Count = 0
    largest: float | None = None  # None if it is not finite
    snr_db: Decibels | None = None
    # Of each build against float64.
    new_snr_db: Decibels | None = None
    base_snr_db: Decibels | None = None


class ModelDetails(Stored, kw_only=True, omit_defaults=True):
    nodes: NodeCount | None = None
    segments: Count = 0
    unchecked_nodes: list[UncheckedNode] = []
    wrong_segments: list[WrongSegment] = []
    wrong_nodes: list[Node] = []
    first_wrong_node: str = ""
    layers: list[Layer] = []
    output_snr_db: Decibels | None = None
    data_sets: dict[str, str] = {}  # the verdict on each that has a name
    failing_data_set: str = ""
    refused_node: Node | None = None  # where a model stops building whose nodes all build alone
    against: str = ""
    first_departing_tensor: str = ""
    added_errors: list[Layer] = []  # by the nodes of the model that `against` names, worst first
    base_differences: list[BaseDifference] = []
    base_failure: str = ""
    next_step: str = ""
    mixed_precision: dict[str, Any] = {}
