"""Normalisations."""

from onnx import TensorProto

from autoscan.ops import CHANNEL_LAYOUTS, NodeBuilder, Tensor, spec, windows
from autoscan.programs.data import Values
from autoscan.programs.schemas import NEWEST_OPSET

_EPSILONS = (1e-5, 1e-3, 0.1, 1.0, 1e-12)
# An infinite scale leaves its whole channel open, since it may be folded into the bias.
_FINITE = Values(special=False)
# By the bytes of the type. E[x²] - E[x]² then keeps no digit of a variance of 1, and x keeps some.
_LARGE_MEANS = {2: 40.0, 4: 1e4, 8: 1e9}


def off_centre(node: NodeBuilder) -> Values | None:
    """At times data with a large mean, for a normalisation that takes the mean off."""
    if not (node.is_free and node.draw.chance(0.15)):
        return None
    node.note("a large mean")
    size = min(node.dtype.itemsize, 4 if node.has("stash_type") else 8)  # mostly float32
    return Values(mean=node.draw.one_of((1, -1)) * _LARGE_MEANS[size], deviation=1.0)


def _channelled(
    node: NodeBuilder, formal: str, lowest_rank: int, values: Values | None = None
) -> Tensor:
    """An operand [N, C, ...]: mostly images."""
    if node.is_free and not node.draw.chance(0.25):
        return windows.images(node, formal, values=values)
    return node.input(formal, rank=(lowest_rank, 5), min_size=1, values=values)


def _same_type_mostly(node: NodeBuilder, *formals: str) -> None:
    """Binds the type variables of parameters that may differ from the data's type."""
    if not node.draw.chance(0.2):
        for formal in formals:
            node.type_of(formal, among=[node.dtype])


def _trailing_axes(node: NodeBuilder, values: Values | None = None) -> tuple[Tensor, int]:
    """X, and the first of the axes that are normalised."""
    x = node.input("X", rank=(1, 5), values=values)
    axis = node.draw.integer(0, x.rank - 1) if node.draw.chance(0.6) else x.rank - 1
    node.set_or_default("axis", node.draw.signed(axis, x.rank), -1)
    node.note("over several axes", axis < x.rank - 1)
    node.maybe("epsilon", _EPSILONS, 1e-5)
    return x, axis


def _stash_type(node: NodeBuilder, *others: int) -> None:
    chosen = node.draw.one_of(others) if node.draw.chance(0.08) else TensorProto.FLOAT
    node.set_or_default("stash_type", chosen, TensorProto.FLOAT)


_SAVED = "the specification does not say what the training outputs of version 9 hold"


@spec(
    "BatchNormalization",
    is_slow_to_compile=True,
    layouts=CHANNEL_LAYOUTS,
    is_core=True,
    omits={f"output {name} given": _SAVED for name in ("mean", "var", "saved_mean", "saved_var")},
)
def batch_normalization(node: NodeBuilder) -> None:
    x = _channelled(node, "X", 1, off_centre(node))
    shape = x.shape[1:2] or (1,)
    mean, variance = ("input_mean", "input_var") if node.version >= 14 else ("mean", "var")
    _same_type_mostly(node, "scale", mean)
    node.input("scale", shape, values=_FINITE)
    node.input("B", shape)
    node.input(mean, shape)
    node.input(variance, shape, values=Values(low=0))
    node.maybe("epsilon", _EPSILONS, 1e-5)
    node.maybe("momentum", (0.9, 0.5, 0.0, 1.0), 0.9)
    trains = node.has("training_mode") and 0 not in x.shape and node.draw.chance(0.25)
    if node.has("training_mode"):
        node.set_or_default("training_mode", int(trains), 0)
    node.outputs(*(("Y", "running_mean", "running_var") if trains else ("Y",)))


@spec("InstanceNormalization")
def instance_normalization(node: NodeBuilder) -> None:
    x = _channelled(node, "input", 3, off_centre(node))
    node.input("scale", x.shape[1:2], values=_FINITE)
    node.input("B", x.shape[1:2])
    node.maybe("epsilon", _EPSILONS, 1e-5)


@spec("GroupNormalization")
def group_normalization(node: NodeBuilder) -> None:
    x = _channelled(node, "X", 2, off_centre(node))
    groups = node.set("num_groups", windows.divisor(node, x.shape[1]))
    node.note("several groups of several channels", 1 < groups < x.shape[1])
    node.input("scale", x.shape[1:2], values=_FINITE)
    node.input("bias", x.shape[1:2])
    node.maybe("epsilon", _EPSILONS, 1e-5)
    _stash_type(node, TensorProto.DOUBLE, TensorProto.FLOAT16)


@spec("LayerNormalization", is_core=True)
def layer_normalization(node: NodeBuilder) -> None:
    x, axis = _trailing_axes(node, off_centre(node))
    for formal in ("Scale", "B") if node.draw.chance(0.65) else ("Scale",):
        shape = x.shape[axis:]
        if node.draw.chance(0.15):
            shape = node.draw.broadcastable(node.draw.one_of((shape, x.shape)), both_ways=False)
        node.note(f"{formal} broadcasts", shape != x.shape[axis:])
        node.input(formal, shape)
    _stash_type(node, TensorProto.BFLOAT16)
    # The statistics of no elements are undefined.
    extra = 0 not in x.shape[axis:] and node.draw.chance(0.2)
    node.outputs("Y", *(node.draw.subset(("Mean", "InvStdDev"), 1) if extra else ()))


@spec("RMSNormalization")
def rms_normalization(node: NodeBuilder) -> None:
    x, axis = _trailing_axes(node)
    shape = x.shape[axis:]
    if node.draw.chance(0.2):
        shape = node.draw.broadcastable(shape, both_ways=False)
    node.note("scale broadcasts", shape != x.shape[axis:])
    if NEWEST_OPSET < 29:  # before 1.24, onnx's inference may reject a scale of another type
        node.type_of("scale", among=[node.dtype])
    _same_type_mostly(node, "scale")
    node.input("scale", shape)
    _stash_type(node, TensorProto.DOUBLE, TensorProto.FLOAT16)


@spec("LpNormalization")
def lp_normalization(node: NodeBuilder) -> None:
    x = node.input("input", rank=(1, 5))
    node.set_or_default("axis", node.draw.signed(node.draw.integer(0, x.rank - 1), x.rank), -1)
    node.maybe("p", (2, 1), 2)


# Earlier versions are defined by a function body with float32 constants.
@spec("MeanVarianceNormalization", other_types_since=29)
def mean_variance_normalization(node: NodeBuilder) -> None:
    least = 0 if node.draw.chance(0.2) else 2
    x = node.input("X", rank=(1, 5), min_size=least, values=off_centre(node))
    node.maybe("epsilon", (1e-9, 1e-3, 1.0), 1e-9)
    if x.rank >= 4 and node.draw.chance():
        if node.version == 13 or node.draw.chance(0.4):  # its function body lacks the default
            node.set("axes", [0, 2, 3])
        return
    axes = (
        [] if node.version >= 29 and node.draw.chance(0.1) else node.draw.subset(range(x.rank), 1)
    )
    node.set("axes", [node.draw.signed(a, x.rank) if node.version >= 13 else a for a in axes])


@spec("LRN")
def lrn(node: NodeBuilder) -> None:
    x = _channelled(node, "X", 2) if node.draw.chance(0.4) else node.input("X", rank=4, min_size=1)
    size = node.set("size", node.draw.one_of((1, 2, 3, 3, 3, 3, 4, 5, 5, 5, 7, 9)))
    node.note("an even size", size % 2 == 0)
    node.note("a region wider than the channels", size > x.shape[1])
    node.maybe("alpha", (1e-4, 0.1, 1.0, 3.0), 1e-4)
    node.maybe("beta", (0.75, 0.5, 1.0, 2.0), 0.75)
    node.maybe("bias", (1.0, 2.0, 0.25), 1.0)
