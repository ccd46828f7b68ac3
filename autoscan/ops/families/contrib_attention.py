"""com.microsoft: attention in its packed, multi-head and grouped forms, and rotary embedding."""

from typing import NamedTuple

import numpy as np

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.families.contrib_quantised import weight_codes
from autoscan.ops.families.quantisation import BYTES, codes, scales
from autoscan.ops.registry import NO_REFERENCE, OWN_SIZES, omitted
from autoscan.programs.data import Values

# The text does not say whether a NaN or an infinity behind a mask reaches the result.
_FINITE = Values(special=False)
_COSINES = Values(low=-1, high=1, special=False)
_FLOAT32 = np.dtype("float32")


class _Sizes(NamedTuple):
    batch: int
    heads: int
    queries: int
    head: int

    @property
    def hidden(self) -> int:
        return self.heads * self.head


def _sizes(node: NodeBuilder, head: int) -> _Sizes:
    """One query is a step of decoding, for which kernels have a path of their own."""
    draw = node.draw
    queries = 1 if draw.chance(0.25) else draw.size(2, 17)
    node.note("one query", queries == 1)
    sizes = _Sizes(draw.integer(1, 3), draw.one_of((1, 2, 2, 3, 4)), queries, head)
    node.set("num_heads", sizes.heads)
    return sizes


def _scale(node: NodeBuilder) -> None:
    if node.draw.chance(0.4):
        node.set("scale", node.draw.one_of((1.0, 0.25, 0.1)))


def _score_bias(node: NodeBuilder, sizes: _Sizes, keys: int) -> None:
    if node.draw.chance(0.35):
        outer = [1 if node.draw.chance(0.4) else size for size in sizes[:2]]
        node.note("attention_bias broadcasts over the batch", outer[0] < sizes.batch)
        node.note("attention_bias broadcasts over the heads", outer[1] < sizes.heads)
        node.input("attention_bias", (*outer, sizes.queries, keys), values=_FINITE)


def _masking(node: NodeBuilder, formal: str, sizes: _Sizes, keys: int, *forms: str) -> None:
    draw = node.draw
    if not draw.chance(0.55):
        return
    form = draw.one_of(("lengths", *forms))
    node.note(f"a mask of {form}")
    if form in ("lengths", "ends and starts"):
        ends = draw.integers(sizes.batch, 1, keys)
        starts = [draw.integer(0, end - 1) for end in ends if form != "lengths"]
        node.literal(formal, ends + starts)
    else:
        rows = [sizes.queries] * (form == "pairs")
        mostly_ones = Values(sampler=lambda rng, shape: rng.random(shape) < 0.75)
        node.input(formal, (sizes.batch, *rows, keys), values=mostly_ones)
    if draw.chance(0.3):
        node.set("mask_filter_value", draw.one_of((-10000.0, -2.0, -1e30)))


def _own_past(node: NodeBuilder, sizes: _Sizes, is_possible: bool = True) -> int:
    """Returns the number of keys."""
    node.maybe("unidirectional", (0, 1), 0)
    _scale(node)
    if not is_possible or not node.draw.chance(0.35):
        node.outputs("output")
        return sizes.queries
    past = node.draw.integer(0, 5)
    node.input("past", (2, sizes.batch, sizes.heads, past, sizes.head), values=_FINITE)
    node.outputs("output", "present")
    return past + sizes.queries


_SHARED_BUFFER = omitted(NO_REFERENCE, attributes="do_rotary past_present_share_buffer")


@spec(
    "com.microsoft.Attention",
    stays_small=OWN_SIZES,
    omits=_SHARED_BUFFER
    | omitted(NO_REFERENCE, inputs="past_sequence_length", attributes="rotary_embedding_dim"),
)
def attention(node: NodeBuilder) -> None:
    draw = node.draw
    sizes, depth = _sizes(node, draw.size(1, 17)), draw.size(1, 33)
    node.input("input", (sizes.batch, sizes.queries, depth), values=_FINITE)
    widths = [sizes.hidden] * 3
    if draw.chance(0.3):
        widths[2] = sizes.heads * draw.size(1, 9)
        node.set("qkv_hidden_sizes", widths)
    node.input(
        "weights", (depth, sum(widths)), values=Values(deviation=depth**-0.5), is_weight=True
    )
    if not draw.chance(0.1):
        node.input("bias", (sum(widths),), values=_FINITE, is_weight=True)
    keys = _own_past(node, sizes, widths[2] == sizes.hidden)
    _masking(node, "mask_index", sizes, keys, "keys", "pairs", "ends and starts")
    _score_bias(node, sizes, keys)


@spec("com.microsoft.QAttention", stays_small=OWN_SIZES, omits=_SHARED_BUFFER)
def quantised_attention(node: NodeBuilder) -> None:
    draw = node.draw
    sizes, depth = _sizes(node, draw.size(1, 17)), draw.size(1, 33)
    node.input("input", (sizes.batch, sizes.queries, depth), values=codes(node.dtype))
    weight_type, width = node.type_of("weight", BYTES), 3 * sizes.hidden
    node.input("weight", (depth, width), values=weight_codes(node, weight_type), is_weight=True)
    real = node.type_of("bias", [np.float16 if draw.chance(0.08) else _FLOAT32])
    node.input("bias", (width,), values=_FINITE, is_weight=True)
    columns = (width,) if draw.chance(0.4) else ()
    node.input("input_scale", (), values=scales(node, real, 0.01))
    node.input("weight_scale", columns, values=scales(node, real, 0.01 / depth**0.5))
    if draw.chance(0.7):
        node.input("input_zero_point", (), values=codes(node.dtype))
    if draw.chance(0.7):
        node.input("weight_zero_point", columns, values=codes(weight_type), is_weight=True)
    _masking(node, "mask_index", sizes, _own_past(node, sizes))


@spec(
    "com.microsoft.MultiHeadAttention",
    stays_small=OWN_SIZES,
    omits=omitted(NO_REFERENCE, inputs="past_sequence_length cache_indirection", outputs="qk")
    | dict.fromkeys(("QK is float32", "QK is float16", "QK is bfloat16"), NO_REFERENCE),
)
def multi_head_attention(node: NodeBuilder) -> None:
    draw = node.draw
    batch, heads, queries, head = sizes = _sizes(node, draw.size(1, 33))
    form = draw.one_of((*["separate"] * 6, "in heads", "in heads", "packed QKV", "packed KV"))
    node.note(f"keys and values are {form}")
    keys = queries if form == "packed QKV" or draw.chance(0.6) else draw.size(1, 33)
    value_head = draw.size(1, 9) if form == "separate" and draw.chance(0.25) else head
    query = (batch, queries, sizes.hidden)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "separate": [query, (batch, keys, sizes.hidden), (batch, keys, heads * value_head)],
        "in heads": [query, *[(batch, heads, keys, head)] * 2],
        "packed KV": [query, (batch, keys, heads, 2, head)],
        "packed QKV": [(batch, keys, heads, 3, head)],
    }
    for formal, shape in zip(("query", "key", "value"), shapes[form], strict=False):
        node.input(formal, shape, values=_FINITE)
    if form != "packed KV" and draw.chance():
        node.input("bias", (heads * (2 * head + value_head),), values=_FINITE, is_weight=True)
    # Which keys precede a query is defined only where each query has a key of its own.
    node.maybe("unidirectional", (0, 1) if keys == queries else (0,), 0)
    has_cache = form == "separate" and value_head == head and draw.chance()
    if has_cache and draw.chance(0.75):
        past = draw.integer(0, 5)
        keys += past
        for formal in ("past_key", "past_value"):
            node.input(formal, (batch, heads, past, head), values=_FINITE)
    node.outputs("output", *("present_key", "present_value") * has_cache)
    _scale(node)
    _masking(node, "key_padding_mask", sizes, keys, "keys", "pairs")
    _score_bias(node, sizes, keys)


def _caches(node: NodeBuilder, positions: int, rotated: int) -> None:
    for formal in ("cos_cache", "sin_cache"):
        node.input(formal, (positions, rotated // 2), values=_COSINES, is_weight=True)


@spec(
    "com.microsoft.GroupQueryAttention",
    stays_small=OWN_SIZES,
    omits=omitted(
        NO_REFERENCE,
        inputs="k_scale v_scale q_norm_weight k_norm_weight",
        outputs="output_qk",
        attributes="k_quant_type v_quant_type kv_cache_bit_width qk_output "
        "q_norm_epsilon k_norm_epsilon qk_norm_epsilon",
    )
    | dict.fromkeys(("T_CACHE is int8", "T_CACHE is uint8", "T_KV_SCALE is float32"), NO_REFERENCE),
)
def group_query_attention(node: NodeBuilder) -> None:
    draw = node.draw
    rotates = draw.chance(0.4)
    # Its kernels say that they take no other sizes.
    head = draw.one_of((16, 16, 32, 48, 64) if rotates else (8, 8, 16, 24, 32, 40, 64))
    batch, heads, queries, _ = sizes = _sizes(node, head)
    groups = node.set("kv_num_heads", draw.one_of([n for n in (1, 2, 3, 4) if heads % n == 0]))
    node.note("grouped queries", groups < heads)
    counts = [heads + 2 * groups] if draw.chance(0.3) else [heads, groups, groups]
    for formal, count in zip(("query", "key", "value"), counts, strict=False):
        node.input(formal, (batch, queries, count * head), values=_FINITE)
    window = 0  # for attention that is not causal
    if node.maybe("causal", (1, 1, 1, 0), 1):
        window = node.maybe("local_window_size", (-1, 1, 2, 3, 8), -1)
    total = _lengths(node, sizes, groups, window)
    if rotates:
        node.set("do_rotary", 1)
        node.maybe("rotary_interleaved", (0, 1), 0)
        rotated, known = 16 * draw.integer(1, head // 16), total + draw.integer(0, 3)
        node.note("rotates a part", rotated < head)
        _caches(node, known, rotated)
        if draw.chance(0.3):
            last = known - (queries if queries == total else 1)
            node.input("position_ids", (batch, queries), values=Values(low=0, high=last))
    _scale(node)
    _score_bias(node, sizes, total)
    if draw.chance(0.25):
        node.set("softcap", draw.one_of((2.0, 0.5, 30.0, 0.0)))
    if draw.chance(0.2):
        node.set("smooth_softmax", draw.one_of((1, 1, 0)))
    if draw.chance(0.2):
        node.input("head_sink", (heads,), values=_FINITE, is_weight=True)
    node.outputs("output", *("present_key", "present_value") * (not draw.chance(0.08)))


def _lengths(node: NodeBuilder, sizes: _Sizes, groups: int, window: int) -> int:
    """Of a first prompt or of a later step, with the caches. Returns the total length."""
    draw = node.draw
    is_padded = window != 0 and draw.chance(0.25)
    # Without `query_seqlens`, kernels take a later prompt only for a batch of one.
    is_usual = is_padded or sizes.batch == 1 or sizes.queries == 1
    past = draw.size(1, 33) if draw.chance(0.65 if is_usual else 0.1) else 0
    total, least = past + sizes.queries, sizes.queries if past else 1
    lengths = [total] * sizes.batch
    if is_padded:
        counts = draw.integers(sizes.batch, int(not past), sizes.queries)
        lengths = [count + draw.integer(int(not count), past) for count in counts]
        node.literal("query_seqlens", counts)
    elif draw.chance(0.4):
        lengths = draw.permutation([total, *draw.integers(sizes.batch - 1, least, total)])
    node.note("rows of different lengths", min(lengths) < max(lengths))
    node.note("a later prompt", past > 0 and sizes.queries > 1)
    node.literal("seqlens_k", [length - 1 for length in lengths])
    node.literal("total_sequence_length", total)
    capacity = total + draw.integer(0, 3) if draw.chance(0.4) else past
    if is_windowed := window > 0 and draw.chance(0.4):
        node.set("sliding_window_cache", 1)
        capacity = window + draw.integer(0, 3)
    if past or is_padded or is_windowed or draw.chance(0.3):
        node.note("a cache with room to spare", capacity > past)
        for formal in ("past_key", "past_value"):
            shape = (sizes.batch, groups, capacity, sizes.head)
            node.input(formal, shape, dtype=node.dtype, values=_FINITE)
    return total


@spec(
    "com.microsoft.RotaryEmbedding",
    stays_small=OWN_SIZES,
    omits=omitted(NO_REFERENCE, attributes="scale is_packed_batching"),
)
def rotary_embedding(node: NodeBuilder) -> None:
    draw = node.draw
    batch, heads, length = draw.integer(1, 3), draw.integer(1, 4), draw.size(1, 9)
    rotated = head = 2 * draw.size(1, 33)
    is_flat = draw.chance()
    node.input("input", (batch, length, heads * head) if is_flat else (batch, heads, length, head))
    if draw.chance(0.6):
        node.set("num_heads", heads)
        rotated = node.maybe("rotary_embedding_dim", range(0, head + 1, 2), 0) or head
    node.note("rotates a part", rotated < head)
    node.maybe("interleaved", (0, 1), 0)
    known = length + draw.integer(0, 8)
    if draw.chance(0.35):
        node.input("position_ids", (1,), values=Values(low=0, high=known - length))
    else:
        node.input("position_ids", (batch, length), values=Values(low=0, high=known - 1))
    is_wide = rotated < head and draw.chance(0.25)
    node.note("caches wider than the rotated part", is_wide)
    _caches(node, known, head if is_wide else rotated)
