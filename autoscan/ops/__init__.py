"""One spec per operator. Op tests, pass tests and random graphs all draw from them."""

from autoscan.ops.choices import Choices
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.ops.node import NodeBuilder
from autoscan.ops.registry import (
    CHANNEL_LAYOUTS,
    FRACTAL_LAYOUTS,
    IMAGE_LAYOUTS,
    Spec,
    all_specs,
    find_spec,
    further_specs,
    operator_programs,
    spec,
    spec_of,
    specs_for,
)

__all__ = [
    "CHANNEL_LAYOUTS",
    "FRACTAL_LAYOUTS",
    "IMAGE_LAYOUTS",
    "Choices",
    "DoesNotFit",
    "GraphBuilder",
    "NodeBuilder",
    "Spec",
    "Tensor",
    "all_specs",
    "find_spec",
    "further_specs",
    "operator_programs",
    "spec",
    "spec_of",
    "specs_for",
]
