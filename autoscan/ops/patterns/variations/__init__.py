"""The ways in which a near miss differs from its pattern. Each raises DoesNotFit if it cannot."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from autoscan.ops.choices import Choices
from autoscan.ops.patterns.draft import Draft
from autoscan.ops.patterns.variations import edges, leaves, nodes, settings
from autoscan.ops.patterns.variations.leaves import equal_sizes
from autoscan.ops.patterns.variations.settings import symbolic_sizes

Variation: TypeAlias = Callable[[Draft, Choices], None]

# A variation's weight follows the number of different programs that it can make of one.
_LOCAL: Mapping[Variation, int] = {
    edges.an_intermediate_as_an_output: 2,
    edges.a_second_user: 2,
    edges.a_detour: 6,
    edges.a_computed_operand: 3,
    edges.an_operand_from_a_shape: 1,
    edges.a_node_between: 4,
    edges.a_node_left_out: 2,
    edges.another_operand: 2,
    edges.swapped_operands: 3,
    nodes.another_attribute: 5,
    nodes.a_redrawn_node: 4,
    nodes.another_operator: 2,
    leaves.another_constant: 3,
    leaves.another_type: 3,
    leaves.another_rank: 3,
    leaves.another_broadcast: 4,
    leaves.another_size: 2,
    leaves.a_weight_at_run_time: 1,
    leaves.an_input_as_a_weight: 1,
}
_OF_THE_WHOLE: Mapping[Variation, int] = {
    settings.another_opset: 2,
    settings.a_repeat: 4,
    settings.in_a_branch: 3,
    settings.in_a_loop: 1,
    settings.in_half_precision: 3,
    settings.quantised: 4,
    settings.between_transposes: 2,
    symbolic_sizes: 1,
}
# These leave the nodes as they are.
_SURROUNDING: Mapping[Variation, int] = {
    settings.quantised: 6,
    settings.between_transposes: 5,
    edges.an_operand_from_a_shape: 5,
    edges.a_computed_operand: 4,
    edges.a_detour: 2,
    settings.a_repeat: 1,
    settings.in_a_branch: 1,
}


def _weighted(weights: Mapping[Variation, int]) -> tuple[Variation, ...]:
    return tuple(each for each, weight in weights.items() for _ in range(weight))


LOCAL_VARIATIONS = _weighted(_LOCAL)  # all that a part of a larger graph can have
VARIATIONS = LOCAL_VARIATIONS + _weighted(_OF_THE_WHOLE)
SURROUNDINGS = _weighted(_SURROUNDING)

__all__ = [
    "LOCAL_VARIATIONS",
    "SURROUNDINGS",
    "VARIATIONS",
    "Variation",
    "equal_sizes",
    "symbolic_sizes",
]
