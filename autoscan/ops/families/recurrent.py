"""RNN, GRU and LSTM."""

from autoscan.ops import DoesNotFit, NodeBuilder, spec
from autoscan.programs.data import Values

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATION_COUNT = {"RNN": 1, "GRU": 2, "LSTM": 3}
_USUAL = ("Tanh", "Sigmoid", "Relu")
# How many of alpha and beta each takes. ThresholdedRelu jumps, so that one rounding error
# would decide all later steps.
_PARAMETERS = {
    **dict.fromkeys((*_USUAL, "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "Elu"), 1),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "Affine"), 2),
}
_WITHOUT_DEFAULTS = {"ScaledTanh", "Affine"}
_MAX_STEPS = 9


@spec(*_GATES)
def recurrent(node: NodeBuilder) -> None:
    draw, gates = node.draw, _GATES[node.schema.op]
    batch_first = node.has("layout") and draw.chance(0.3) and node.maybe("layout", [1, 0], 0)
    if node.is_free:
        x = node.input("X", [draw.integer(1, 5), draw.integer(1, 5), draw.size(1, 33)])
    else:
        x = node.input("X", rank=3, min_size=1)
    steps, batch = reversed(x.shape[:2]) if batch_first else x.shape[:2]
    if steps > _MAX_STEPS:
        raise DoesNotFit("rounding errors grow with each step")
    hidden = draw.size(1, 17)
    if not draw.chance(0.05):
        node.set("hidden_size", hidden)
    direction = node.maybe("direction", ["forward", "reverse", "bidirectional"], "forward")
    directions = 2 if direction == "bidirectional" else 1
    # Weights of this size keep the gates from saturating, which would hide everything.
    for formal, width in (("W", x.shape[2]), ("R", hidden)):
        weights = Values(deviation=0.7 / width**0.5)
        node.input(formal, [directions, gates * hidden, width], values=weights)
    state = [batch, directions, hidden] if batch_first else [directions, batch, hidden]
    optional = {
        "B": [directions, 2 * gates * hidden],
        "initial_h": state,
        "initial_c": state,
        "P": [directions, 3 * hidden],
    }
    for formal, shape in optional.items():
        if node.has(formal) and draw.chance():
            node.input(formal, shape, values=Values(deviation=0.5))
    if draw.chance(0.35):
        node.input("sequence_lens", [batch], values=Values(low=1, high=steps))
    if draw.chance(0.2):
        node.set("clip", draw.one_of([0.5, 1.0, 3.0]))
    if draw.chance(0.35):
        _activations(node, directions * _ACTIVATION_COUNT[node.schema.op])
    node.maybe("linear_before_reset", [0, 1], 0)
    node.maybe("input_forget", [0, 0, 1], 0)


def _activations(node: NodeBuilder, count: int) -> None:
    draw = node.draw
    options = list(_PARAMETERS) if draw.chance() else _USUAL
    names = node.set("activations", [draw.one_of(options) for _ in range(count)])
    if not _WITHOUT_DEFAULTS.intersection(names) and draw.chance(0.3):
        return
    for position, setting in enumerate(("activation_alpha", "activation_beta")):
        values = [draw.one_of([0.5, 0.25, 0.75]) for name in names if _PARAMETERS[name] > position]
        if values:
            node.set(setting, values)
