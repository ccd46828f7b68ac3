"""The parts of encoders, decoders and vision transformers."""

import math
from collections.abc import Sequence

import numpy as np

from autoscan.ops import Tensor
from autoscan.ops.exported.builder import INT64, BlockBuilder, block
from autoscan.programs.data import Values

_END = 2**63 - 1
_HIDDEN_STATES = Values(deviation=1.0)
_OF_BERT = (13, 12, 12, 14, 17, 18)  # ONNX Runtime fuses an attention only up to 12


def _states(p: BlockBuilder, *sizes: int) -> Tensor:
    shape = (p.draw.integer(1, 3), p.draw.integer(1, 5), *sizes)
    return p.input(shape, name="x", values=_HIDDEN_STATES)


def _heads(p: BlockBuilder) -> tuple[int, int]:
    return p.draw.one_of((2, 1, 3, 4)), p.draw.one_of((2, 4, 8))


def _linear(p: BlockBuilder, x: Tensor, columns: int, *, bias: bool = True) -> Tensor:
    y = p.op("MatMul", x, p.weight((x.shape[-1], columns), deviation=x.shape[-1] ** -0.5))
    return p.op("Add", y, p.weight((columns,), name="b", deviation=0.5)) if bias else y


def _layer_norm(p: BlockBuilder, x: Tensor) -> Tensor:
    scale, bias = (p.weight(x.shape[-1:], name=name) for name in ("scale", "bias"))
    epsilon = p.draw.one_of((1e-5, 1e-3, 0.1))
    if p.graph.opset >= 17:
        axis = p.usually("a norm over two axes", -1, 1)
        return p.op("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)
    centred = p.op("Sub", x, p.op("ReduceMean", x, axes=[-1]))
    variance = p.op("ReduceMean", p.op("Pow", centred, 2), axes=[-1])
    normal = p.op("Div", centred, p.op("Sqrt", p.op("Add", variance, epsilon)))
    return p.op("Add", p.op("Mul", normal, scale), bias)


def _padding_mask(p: BlockBuilder, shape: Sequence[int]) -> Tensor:
    values = Values(low=0, high=p.usually("a mask with other numbers than 0 and 1", 1, 2))
    return p.input(shape, name="mask", dtype=INT64, values=values)


@block(opsets=_OF_BERT)
def encoder_attention(p: BlockBuilder) -> Tensor:
    heads, width = _heads(p)
    return _attended(p, _layer_norm(p, _states(p, heads * width)), heads, width)


def _attended(p: BlockBuilder, x: Tensor, heads: int, width: int) -> Tensor:
    kept: list[int | tuple[Tensor, int]] = [(x, 0), (x, 1)] if p.draw.chance(0.3) else [0, 0]

    def split(*order: int) -> Tensor:
        y = p.view(_linear(p, x, heads * width), *kept, heads, width)
        return p.op("Transpose", y, perm=order)

    query, key, value = split(0, 2, 1, 3), split(0, 2, 3, 1), split(0, 2, 1, 3)
    divisor = p.usually("another scale", math.sqrt(width), 1.0, width)
    scores = p.op("Div", p.op("MatMul", query, key), divisor)
    axis = p.usually("a mask over the queries", 2, 3)
    mask = _padding_mask(p, p.usually("a mask that broadcasts", x.shape[:2], (1, x.shape[1])))
    mask = p.op("Unsqueeze", p.op("Unsqueeze", mask, axes=[1]), axes=[axis])
    hidden = p.op("Sub", 1, p.op("Cast", mask, to=x.dtype))
    penalty = p.op("Mul", hidden, p.usually("another penalty", -10000, -2, -100))
    weights = p.op(
        "Softmax", p.op("Add", scores, penalty), axis=p.usually("another axis", 3, 2, -1)
    )
    y = p.op("Transpose", p.op("MatMul", weights, value), perm=[0, 2, 1, 3])
    y = _linear(p, p.view(y, *kept, heads * width), heads * width)
    return p.op("Add", y, x)


def _causal(p: BlockBuilder, scores: Tensor) -> Tensor:
    lowest = p.draw.one_of((-10000.0, float(np.finfo(np.float16).min), -math.inf))
    kind = p.kind("a causal mask from", "Trilu", "Range", "a table")
    if kind == "Trilu":
        sizes = p.sizes((scores, 2), (scores, 3))
        value = np.full(1, lowest, scores.dtype)
        full = p.op("ConstantOfShape", sizes, value=value)
        above = p.op("Add", p.op("Sub", p.size(scores, 3), p.size(scores, 2)), 1)
        return p.op("Add", scores, p.op("Trilu", full, above, upper=1))
    past = p.op("Sub", end := p.size(scores, 3), p.size(scores, 2))
    if kind == "Range":
        own = p.op("Unsqueeze", p.op("Range", past, end, 1), axes=[1])
        visible = p.op("LessOrEqual", p.op("Range", 0, end, 1), own)
    else:
        first, last = (p.op("Unsqueeze", each, axes=[0]) for each in (past, end))
        table = p.constant(np.tri(24)[None, None], bool)
        visible = p.op("Slice", table, first, last, axes=[2])
        start = p.integers([0])
        visible = p.op("Slice", visible, start, last, axes=[3])
    return p.op("Where", visible, scores, lowest)


@block(opsets=(17, 14, 18, 21))
def decoder_attention(p: BlockBuilder) -> list[Tensor]:
    """With a cache of keys and values, which several heads may share."""
    (heads, width), repeats = _heads(p), p.draw.one_of((1, 2, 3))
    batch, length, past = p.draw.integer(1, 2), p.draw.integer(1, 4), p.draw.integer(0, 5)
    p.note("a cache", past > 0)
    p.note("grouped queries", repeats > 1)

    def states(name: str, count: int, rows: int) -> Tensor:
        return p.input((batch, count, rows, width), name=name, values=_HIDDEN_STATES)

    def repeated(x: Tensor) -> Tensor:
        wide = p.expand(p.op("Unsqueeze", x, axes=[2]), (x, 0), -1, repeats, (x, 2), width)
        return p.view(wide, (x, 0), heads * repeats, (x, 2), width)

    query = states("query", heads * repeats, length)
    cache = [states(name, heads, length) for name in ("key", "value")]
    if past:
        cache = [p.op("Concat", states("past", heads, past), new, axis=-2) for new in cache]
    key, value = map(repeated, cache) if repeats > 1 else cache
    key = p.op("Transpose", key, perm=[0, 1, 3, 2])
    if p.kind("the scale is on", "the scores", "both operands") == "the scores":
        scores = p.op("Mul", p.op("MatMul", query, key), width**-0.5)
    else:
        size = p.op("Cast", p.size(query, -1), to=query.dtype)
        root = p.op("Sqrt", p.op("Div", 1, p.op("Sqrt", size)))
        scores = p.op("MatMul", p.op("Mul", query, root), p.op("Mul", key, root))
    y = p.op("MatMul", p.op("Softmax", _causal(p, scores), axis=-1), value)
    y = p.view(p.op("Transpose", y, perm=[0, 2, 1, 3]), (query, 0), (query, 2), -1)
    return [y, *(cache if past else [])]


@block()
def rotary_positions(p: BlockBuilder) -> Tensor:
    heads, width = _heads(p)
    x = p.op("Transpose", _states(p, heads, width), perm=[0, 2, 1, 3])
    batch, _, length, _ = x.shape
    positions = p.input((batch, length), name="ids", dtype=INT64, values=Values(low=0, high=15))
    rates = 100.0 ** -(np.arange(0, width, 2) / width)
    if p.kind("angles are", "looked up", "computed") == "computed":
        column = p.op("Unsqueeze", p.op("Cast", positions, to=x.dtype), axes=[-1])
        angles = p.op("MatMul", column, p.constant(rates[None]))
        cos, sin = p.op("Cos", angles), p.op("Sin", angles)
    else:
        table = np.outer(np.arange(16), rates)
        cos, sin = (p.op("Gather", p.constant(f(table)), positions) for f in (np.cos, np.sin))
    cos, sin = (p.op("Unsqueeze", each, axes=[1]) for each in (cos, sin))
    if p.kind("pairs are", "halves", "neighbours") == "halves":
        low, high = p.cut(x, -1, 0, width // 2), p.cut(x, -1, width // 2, _END)
        turned = p.op("Concat", p.op("Neg", high), low, axis=-1)
        cos, sin = (p.op("Concat", each, each, axis=-1) for each in (cos, sin))
        return p.op("Add", p.op("Mul", x, cos), p.op("Mul", turned, sin))
    even, odd = (p.cut(x, 3, start, _END, 2) for start in (0, 1))
    real = p.op("Sub", p.op("Mul", even, cos), p.op("Mul", odd, sin))
    imaginary = p.op("Add", p.op("Mul", even, sin), p.op("Mul", odd, cos))
    pairs = p.op("Concat", *(p.op("Unsqueeze", y, axes=[-1]) for y in (real, imaginary)), axis=-1)
    return p.view(pairs, (x, 0), heads, (x, 2), width)


@block(opsets=_OF_BERT)
def embeddings(p: BlockBuilder) -> Tensor:
    """ONNX Runtime fuses them only before an attention."""
    heads, width = _heads(p)
    batch, length = p.draw.integer(1, 3), p.draw.integer(1, 5)

    def looked_up(indices: Tensor, rows: int) -> Tensor:
        return p.op("Gather", p.weight((rows, heads * width), name="table"), indices)

    def ids(name: str, rows: int) -> Tensor:
        values = Values(low=p.usually("indices from the end", 0, -rows), high=rows - 1)
        return p.input((batch, length), name=name, dtype=INT64, values=values)

    words, first = ids("ids", 11), p.usually("positions that start later", 0, 2)
    if p.reads_sizes:
        end = p.op("Add", p.size(words, 1), first) if first else p.size(words, 1)
        positions = p.op("Unsqueeze", p.op("Range", first, end, 1), axes=[0])
        positions = p.op("Expand", positions, p.op("Shape", words))
    else:
        positions = p.integers(np.tile(np.arange(length) + first, (p.draw.one_of((1, batch)), 1)))
    x = p.op("Add", looked_up(words, 11), looked_up(positions, 24))
    if p.draw.chance():
        x = p.op("Add", x, looked_up(ids("segments", 2), 2))
    x = _layer_norm(p, x)
    return _attended(p, x, heads, width) if p.draw.chance() else x


@block(opsets=(17, 14, 18, 21))
def gated_feed_forward(p: BlockBuilder) -> Tensor:
    """After an RMS norm, which a model in float16 computes in float32."""
    x = _states(p, p.draw.one_of((4, 8, 16)))
    wide = p.op("Cast", x, to=p.usually("a norm in float64", np.float32, np.float64))
    mean = p.op("ReduceMean", p.op("Pow", wide, 2), axes=[p.usually("another axis", -1, 1, 2)])
    root = p.op("Sqrt", p.op("Add", mean, p.draw.one_of((1e-6, 0.1))))
    kind = p.kind("the norm has", "Div", "Reciprocal", "1 / root")
    if kind == "Div":
        normal = p.op("Div", wide, root)
    else:
        normal = p.op(
            "Mul", wide, p.op(kind, root) if kind == "Reciprocal" else p.op("Div", 1, root)
        )
    y = p.op("Mul", p.weight(x.shape[-1:], name="scale"), p.op("Cast", normal, to=x.dtype))
    inner = p.draw.size(2, 17)
    gate, up = (_linear(p, y, inner, bias=False) for _ in range(2))
    y = p.op("Mul", p.op("Mul", gate, p.op("Sigmoid", gate)), up)
    return p.op("Add", x, _linear(p, y, x.shape[-1], bias=False))


@block()
def residual_norms(p: BlockBuilder) -> list[Tensor]:
    """The sum before a norm is also the next residual."""
    x = _states(p, p.draw.one_of((4, 8, 5)))
    shape = p.usually("a residual that broadcasts", x.shape, (1, *x.shape[1:]), x.shape[1:])
    skip = p.input(shape, name="skip", values=_HIDDEN_STATES)
    total = p.op("Add", *p.draw.permutation([_linear(p, x, x.shape[-1]), skip]))
    y = _layer_norm(p, total)
    if p.draw.chance():
        return [y, total]
    return [_layer_norm(p, p.op("Add", _linear(p, y, x.shape[-1]), p.draw.one_of((y, total))))]


@block()
def packed_attention(p: BlockBuilder) -> Tensor:
    """One product gives queries, keys and values, as in vision transformers."""
    heads, width = _heads(p)
    x = _states(p, heads * width)
    packed = p.view(_linear(p, x, 3 * heads * width), (x, 0), (x, 1), 3, heads, width)
    packed = p.op("Transpose", packed, perm=[2, 0, 3, 1, 4])
    order = p.usually("another order", (0, 1, 2), (1, 0, 2), (0, 0, 2), (-3, -2, -1))
    if p.kind("its parts come from", "Gather", "Slice") == "Gather":
        parts = [p.op("Gather", packed, p.integers(index), axis=0) for index in order]
    else:
        slices = [p.cut(packed, 0, index, index + 1 or _END) for index in order]
        parts = [p.op("Squeeze", each, axes=[0]) for each in slices]
    key = p.op("Transpose", parts[1], perm=[0, 1, 3, 2])
    scores = p.op("MatMul", p.op("Mul", parts[0], width**-0.5), key)
    y = p.op("MatMul", p.op("Softmax", scores, axis=p.usually("another axis", -1, 2)), parts[2])
    y = p.view(p.op("Transpose", y, perm=[0, 2, 1, 3]), (x, 0), (x, 1), heads * width)
    return _linear(p, y, heads * width)


@block()
def image_patches(p: BlockBuilder) -> Tensor:
    patch, hidden = p.draw.integer(1, 3), p.draw.one_of((4, 8, 16))
    sizes = (p.draw.integer(1, 3), 3, *(patch * count for count in p.draw.integers(2, 1, 3)))
    x = p.input(sizes, name="x", values=_HIDDEN_STATES)
    filters = p.weight((hidden, 3, patch, patch), deviation=0.3)
    y = p.op("Conv", x, filters, p.weight((hidden,), name="b"), strides=[patch, patch])
    y = p.op("Transpose", p.view(y, (y, 0), (y, 1), -1), perm=[0, 2, 1])
    token = p.expand(p.weight((1, 1, hidden), name="token"), (x, 0), -1, -1)
    y = p.op("Concat", token, y, axis=1)
    return _layer_norm(p, p.op("Add", y, p.weight((1, *y.shape[1:]), name="positions")))


@block()
def pooled_tokens(p: BlockBuilder) -> Tensor:
    x = _states(p, p.draw.size(2, 17))
    kind = p.kind("it pools", "the first", "the last", "the mean", "the last unmasked")
    if kind in ("the first", "the last"):
        y = p.op("Gather", x, p.integers(0 if kind == "the first" else -1), axis=1)
    elif kind == "the mean":
        mask = p.op("Unsqueeze", _padding_mask(p, x.shape[:2]), axes=[-1])
        mask = p.op("Cast", p.expand(mask, (x, 0), (x, 1), (x, 2)), to=x.dtype)
        count = p.op("Clip", p.op("ReduceSum", mask, axes=[1], keepdims=0), min=1e-3)
        y = p.op("Div", p.op("ReduceSum", p.op("Mul", x, mask), axes=[1], keepdims=0), count)
    else:
        mask = p.input(x.shape[:2], name="mask", dtype=INT64, values=Values(low=0, high=1))
        last = p.op("Sub", p.op("ReduceSum", mask, axes=[1]), 1)  # -1 where all are masked
        y = p.op("GatherND", x, last, batch_dims=1)
    return p.op("Tanh", _linear(p, y, p.draw.size(1, 5)))
