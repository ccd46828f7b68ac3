"""com.microsoft: layer normalisations with a residual sum or the embeddings fused in."""

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.families.normalisation import off_centre
from autoscan.ops.families.quantisation import codes, scales
from autoscan.ops.registry import NO_REFERENCE, OWN_SIZES, omitted
from autoscan.programs.data import Shape, Values

_EPSILONS = (1e-5, 1e-6, 1e-2, 1.0)


@spec(
    "SimplifiedLayerNormalization",
    omits=omitted(NO_REFERENCE, outputs="inv_std_var")
    | dict.fromkeys(("U is float32", "U is float64"), NO_REFERENCE),
)
def simplified(node: NodeBuilder) -> None:
    x = node.input("X", rank=(1, 4), min_size=1)
    axis = node.draw.integer(0, x.rank - 1) if node.draw.chance(0.4) else x.rank - 1
    node.set_or_default("axis", node.draw.signed(axis, x.rank), -1)
    node.input("scale", x.shape[axis:], dtype=node.dtype, is_weight=True)
    node.maybe("epsilon", _EPSILONS, None)
    node.maybe("stash_type", (1,), 1)
    node.outputs("Y")


def _with_residual(node: NodeBuilder, x_rank: tuple[int, int], vectors: tuple[str, ...]) -> None:
    values = off_centre(node) if "beta" in vectors else None
    x = node.input("input", rank=x_rank, min_size=1, values=values)
    shapes = [x.shape]
    if "beta" in vectors:
        shapes += [x.shape, (1, *x.shape[1:]), x.shape[1:]]
    skip = node.input("skip", node.draw.one_of(shapes))
    node.note("skip broadcasts", skip.shape != x.shape)
    node.input("gamma", x.shape[-1:], is_weight=True)
    for formal in vectors:
        if node.draw.chance(0.6):
            node.input(formal, x.shape[-1:], is_weight=True)
    node.maybe("epsilon", _EPSILONS, None)


@spec("com.microsoft.SkipLayerNormalization")
def skip_normalisation(node: NodeBuilder) -> None:
    _with_residual(node, (3, 3), ("beta", "bias"))
    statistics = node.draw.subset(("mean", "inv_std_var"), 1) if node.draw.chance(0.15) else []
    node.outputs("output", *statistics, *["input_skip_bias_sum"] * node.draw.chance())


@spec(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    omits=omitted(NO_REFERENCE, outputs="mean inv_std_var") | {"U is float32": NO_REFERENCE},
)
def skip_simplified(node: NodeBuilder) -> None:
    _with_residual(node, (2, 3), ("bias",))
    node.outputs("output", *["input_skip_bias_sum"] * node.draw.chance())


def _tokens(node: NodeBuilder) -> tuple[Shape, dict[str, int]]:
    """Adds the ids. Returns their shape, and the rows of each table."""
    draw = node.draw
    shape = (draw.integer(1, 3), draw.size(1, 17))
    rows = {"word": draw.integer(1, 20), "position": shape[1] + draw.integer(0, 3)}
    node.input("input_ids", shape, values=Values(low=0, high=rows["word"] - 1))
    if draw.chance(0.6):
        rows["segment"] = draw.integer(1, 3)
        node.input("segment_ids", shape, values=Values(low=0, high=rows["segment"] - 1))
    node.maybe("epsilon", _EPSILONS, None)
    return shape, rows


def _mask(node: NodeBuilder, shape: Shape) -> None:
    """The words come first: only then is their number the position of the first 0."""
    lengths = node.draw.integers(shape[0], 0, shape[1])
    node.literal("mask", np.arange(shape[1]) < np.array(lengths)[:, None])


@spec("com.microsoft.EmbedLayerNormalization", typed_by="word_embedding", stays_small=OWN_SIZES)
def embed_normalisation(node: NodeBuilder) -> None:
    draw = node.draw
    (shape, rows), hidden = _tokens(node), draw.size(2, 129)
    for name, count in rows.items():
        node.input(f"{name}_embedding", (count, hidden), is_weight=True)
    for formal in ("gamma", "beta"):
        node.input(formal, (hidden,), is_weight=True)
    if has_mask := draw.chance():
        _mask(node, shape)
    if draw.chance(0.4):
        own = (1 if draw.chance(0.4) else shape[0], shape[1])
        node.note("position_ids broadcast", own != shape)
        node.input("position_ids", own, values=Values(low=0, high=rows["position"] - 1))
    node.set_or_default("mask_index_type", int(has_mask), 1)
    node.outputs("output", *["mask_index"] * has_mask, *["embedding_sum"] * draw.chance(0.4))


@spec("com.microsoft.QEmbedLayerNormalization", typed_by="gamma_quant", stays_small=OWN_SIZES)
def quantised_embed_normalisation(node: NodeBuilder) -> None:
    (shape, rows), hidden = _tokens(node), node.draw.size(2, 65)
    tables: dict[str, Shape] = {f"{name}_embedding": (n, hidden) for name, n in rows.items()}
    for name, own in (tables | {"gamma": (hidden,), "beta": (hidden,)}).items():
        formal = f"{name}_quant" if node.has(f"{name}_quant") else name
        node.input(formal, own, values=codes(node.dtype), is_weight=True)
        node.input(f"{name}_scale", (), values=scales(node, np.dtype("f"), 0.02), is_weight=True)
        node.input(f"{name}_zero_point", (), values=codes(node.dtype), is_weight=True)
    if node.draw.chance(0.7):
        _mask(node, shape)
