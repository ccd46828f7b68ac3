"""Attention in its packed, multi-head and grouped forms, and rotary position embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autoscan.oracle.contrib.bodies import MICROSOFT, Ops, body
from autoscan.oracle.contrib.quantised import integer_product
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import precision_of
from autoscan.values import Array

_MASK_FILTER = -10000.0
Optional = Estimate | None


def _in_heads(op: Ops, x: Estimate, heads: int) -> Estimate:
    """[batch, sequence, hidden] as [batch, heads, sequence, size]."""
    size = x.value.shape[2] // heads
    return op.Transpose(op.Reshape(x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def _merged(op: Ops, x: Estimate) -> Estimate:
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def _scores(op: Ops, q: Estimate, k: Estimate, scale: float) -> Estimate:
    product = op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2]))
    return op.Mul(product, float(scale or q.value.shape[-1] ** -0.5))


def _unpadded(op: Ops, mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Which keys count, as [batch, 1, 1 or queries, keys]."""
    if mask.shape in ((batch,), (2 * batch,)):  # ends, and perhaps starts
        starts = mask[batch:] if len(mask) > batch else np.zeros(batch)
        key = np.arange(keys)
        return ((key < mask[:batch, None]) & (key >= starts[:, None]))[:, None, None]
    shapes = (batch, keys), (batch, 1), (1, 1), (batch, queries, keys)
    op.require(mask.shape in shapes, f"a mask of shape {list(mask.shape)}")
    return np.asarray(mask > 0).reshape(len(mask), 1, -1, mask.shape[-1])


def _attend(
    op: Ops,
    q: Estimate,
    k: Estimate,
    v: Estimate,
    mask: Optional,
    bias: Optional,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _MASK_FILTER,
    **others: int,
) -> Estimate:
    for name, value in others.items():
        op.require(not value, name)
    scores = op.plus(_scores(op, q, k, scale), bias)
    batch, _, queries, keys = scores.value.shape
    if mask:
        counted = _unpadded(op, op.known(mask), batch, queries, keys)
        # The attribute is finite, so a row with no other key has an answer in float16 too.
        filtered = max(mask_filter_value, -precision_of(scores.dtype).largest / 2)
        scores = op.Add(scores, np.where(counted, 0, filtered).astype(scores.dtype))
    if unidirectional:
        scores = op.Where(np.tri(queries, keys, keys - queries, bool), scores, _nothing(scores))
    return _merged(op, op.MatMul(op.Softmax(scores), v))


def _nothing(scores: Estimate) -> Array:
    return np.array(-np.inf, scores.dtype)


def _self_attention(
    op: Ops,
    packed: Estimate,
    mask: Optional,
    past: Optional,
    bias: Optional,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    **settings: Any,
) -> Any:
    sizes = list(qkv_hidden_sizes) or [packed.value.shape[-1] // 3] * 3
    q, k, v = (_in_heads(op, x, num_heads) for x in op.Split(packed, sizes, axis=2, outputs=3))
    if past:
        k, v = (op.Concat(op.Gather(past, n), new, axis=2) for n, new in enumerate((k, v)))
    y = _attend(op, q, k, v, mask, bias, **settings)
    if not any(op.node.output[1:]):
        return y
    return y, op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0)


@body(MICROSOFT + "Attention")
def attention(
    op: Ops,
    x: Estimate,
    weights: Estimate,
    bias: Optional = None,
    mask: Optional = None,
    past: Optional = None,
    attention_bias: Optional = None,
    *,
    num_heads: int,
    **settings: Any,
) -> Any:
    packed = op.plus(op.MatMul(x, weights), bias)
    return _self_attention(op, packed, mask, past, attention_bias, num_heads=num_heads, **settings)


@body(MICROSOFT + "QAttention")
def quantised_attention(
    op: Ops,
    x: Estimate,
    weights: Estimate,
    bias: Estimate,
    x_scale: Estimate,
    weight_scale: Estimate,
    mask: Optional = None,
    x_zero: Optional = None,
    weight_zero: Optional = None,
    past: Optional = None,
    *,
    num_heads: int,
    **settings: Any,
) -> Any:
    packed = integer_product(op, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(op, packed, mask, past, None, num_heads=num_heads, **settings)


@body(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(
    op: Ops,
    query: Estimate,
    key: Optional = None,
    value: Optional = None,
    bias: Optional = None,
    mask: Optional = None,
    attention_bias: Optional = None,
    past_key: Optional = None,
    past_value: Optional = None,
    *,
    num_heads: int,
    **settings: Any,
) -> Any:
    def unpacked(x: Estimate, count: int) -> list[Estimate]:
        return [op.Reshape(op.Gather(x, n, axis=3), [0, 0, -1]) for n in range(count)]

    if key is None:
        parts = unpacked(query, 3)
    else:
        parts = [query, *(unpacked(key, 2) if value is None else (key, value))]
    biases = [None] * 3
    if bias:
        hidden = parts[0].value.shape[-1]
        biases = op.Split(bias, [hidden, hidden, bias.value.size - 2 * hidden], outputs=3)
    # Keys and values that come in heads are an encoder's cache, and have their bias already.
    q, k, v = (
        x if x.value.ndim == 4 else _in_heads(op, op.plus(x, own), num_heads)
        for x, own in zip(parts, biases, strict=True)
    )
    if settings.get("unidirectional") and q.value.shape[2] != k.value.shape[2]:
        op.by_convention("where the causal mask lies if queries and keys differ in number")
    if past_key and past_value:
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)
    return _attend(op, q, k, v, mask, attention_bias, **settings), k, v


def _rotated(
    op: Ops, x: Estimate, positions: Array, cos: Estimate, sin: Estimate, interleaved: int
) -> Estimate:
    """`x` is in heads. The caches' width says how much of each head turns."""
    half, size = cos.value.shape[-1], x.value.shape[-1]
    cos, sin = (op.Gather(cache, positions[:, None].astype(np.int64)) for cache in (cos, sin))
    pairs = np.arange(2 * half)
    first, second = (pairs[0::2], pairs[1::2]) if interleaved else (pairs[:half], pairs[half:])
    a, b, rest = (op.Gather(x, at, axis=3) for at in (first, second, np.arange(2 * half, size)))
    turned = op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(a, sin), op.Mul(b, cos))
    order = np.argsort(np.concatenate([first, second, np.arange(2 * half, size)]))
    return op.Gather(op.Concat(*turned, rest, axis=3), order, axis=3)


@body(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    op: Ops,
    x: Estimate,
    position_ids: Estimate,
    cos: Estimate,
    sin: Estimate,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Any:
    op.require(scale == 1 and not is_packed_batching, "a scale or packed batches")
    if rotary_embedding_dim:
        cos, sin = (op.Slice(c, [0], [rotary_embedding_dim // 2], [1]) for c in (cos, sin))
    heads, is_flat = x, x.value.ndim == 3
    if is_flat:
        heads = _in_heads(op, x, num_heads or x.value.shape[2] // (2 * cos.value.shape[-1]))
    positions = op.known(position_ids)
    if positions.size == 1:  # that of the first token
        positions = positions.reshape(1, 1) + np.arange(heads.value.shape[2])
    y = _rotated(op, heads, positions, cos, sin, interleaved)
    return _merged(op, y) if is_flat else y


def _entries(op: Ops, x: Estimate, sources: Array) -> Estimate:
    """Those of a cache that each row names, as far as it has them."""
    batch, heads, count, size = x.value.shape
    indices = np.clip(sources, 0, count - 1)[:, None, :, None]
    shape = batch, heads, sources.shape[1], size
    return op.GatherElements(x, np.broadcast_to(indices, shape), axis=2)


def _cached(
    op: Ops, past: Optional, new: Estimate, starts: Array, evicted: Array, length: int
) -> Estimate:
    """A cache of this length, in which each row's new entries follow its own past."""
    old = past.value.shape[2] if past else 0
    at, starts = np.arange(length), starts[:, None]
    sources = np.where(at < starts, at - evicted[:, None], old + at - starts)
    return _entries(op, op.Concat(past, new, axis=2) if past else new, sources)


def _evicted(lengths: Array, capacity: int, window: int) -> Array:
    """How many of its oldest entries a windowed cache has dropped. It drops several at a time."""
    at_once = capacity - window + 1
    return np.asarray(at_once * -(-np.maximum(lengths - capacity, 0) // at_once))


@body(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    op: Ops,
    query: Estimate,
    key: Optional,
    value: Optional,
    past_key: Optional,
    past_value: Optional,
    last_positions: Estimate,
    total_length: Estimate,
    cos: Optional = None,
    sin: Optional = None,
    position_ids: Optional = None,
    attention_bias: Optional = None,
    head_sink: Optional = None,
    *rest: Optional,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = -1,
    causal: int = 1,
    qk_norm_epsilon: float = 0.0,
    sliding_window_cache: int = 0,
    **others: Any,
) -> Any:
    for name, setting in others.items():
        op.require(setting in (0, "NONE"), name)
    op.require(not any(rest[:4]) and len(rest) <= 5, "a quantised cache, or normalised heads")
    valid_queries = rest[-1] if rest else None
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key and value:
        q, k, v = map(_in_heads, [op] * 3, (query, key, value), counts)
    else:
        q, k, v = op.Split(_in_heads(op, query, sum(counts)), counts, axis=1, outputs=3)
    queries, total = q.value.shape[2], int(op.known(total_length).item())
    lengths = op.known(last_positions).reshape(-1).astype(np.int64) + 1
    # A first prompt has no past, and its shorter rows are padded at the end.
    is_first = queries == total and not valid_queries
    new = op.known(valid_queries) if valid_queries else lengths if is_first else queries
    starts = lengths - new
    fits = len(lengths) == len(q.value) and starts.min() >= 0 and lengths.max() <= total
    op.require(fits, f"the lengths {lengths.tolist()} for {queries} queries and {total} keys")
    positions = starts[:, None] + np.arange(queries)
    # With no new keys, the queries read a cache that another layer has filled, up to its end.
    is_shared = not k.value.shape[2]
    op.require(k.value.shape[2] == queries or (is_shared and past_key), "more or fewer new keys")
    if is_shared:
        starts = lengths
    if local_window_size == 0:
        op.by_convention("what a local_window_size of 0 means")
    if do_rotary and cos and sin:
        # Padding may lie beyond the last position that the caches know.
        turns = op.known(position_ids) if position_ids else np.minimum(positions, total - 1)
        if position_ids and is_first:
            turns = turns.reshape(-1)[:1, None] + np.arange(queries)
        q = _rotated(op, q, turns, cos, sin, rotary_interleaved)
        k = k if is_shared else _rotated(op, k, turns, cos, sin, rotary_interleaved)
    room = past_key.value.shape[2] if past_key else 0
    capacity = room if sliding_window_cache else max(total, room)
    op.require(not sliding_window_cache or 0 < local_window_size <= room, "no room for the window")
    window = local_window_size if sliding_window_cache else capacity
    before, after = (_evicted(each, capacity, window) for each in (starts, lengths))
    k, v = (_cached(op, *pair, starts, before, total) for pair in ((past_key, k), (past_value, v)))
    group = np.arange(num_heads) // (num_heads // kv_num_heads)
    keys, values = (op.Gather(x, group, axis=1) for x in (k, v))
    scores = _scores(op, q, keys, scale)
    if softcap:
        scores = op.Mul(op.Tanh(op.Div(scores, softcap)), softcap)
    behind = positions[:, None, :, None] - np.arange(total)
    seen = (np.arange(total) < lengths.reshape(-1, 1, 1, 1)) & ((behind >= 0) | (not causal))
    is_padding = positions >= lengths[:, None]
    if local_window_size > 0:
        seen &= (behind < local_window_size) | is_padding[:, None, :, None]
    scores = op.Where(seen, op.plus(scores, attention_bias), _nothing(scores))
    if head_sink or smooth_softmax == 1:  # one more score, with no value behind it
        sink = op.Reshape(head_sink or np.zeros(1, scores.dtype), [-1, 1, 1])
        scores = op.Concat(scores, op.Expand(sink, [*scores.value.shape[:3], 1]), axis=3)
    weights = op.Slice(op.Softmax(scores), [0], [total], [3])
    kept = after[:, None] + np.arange(capacity)
    k, v = _entries(op, k, kept), _entries(op, v, kept)
    unused = (kept >= lengths[:, None])[:, None, :, None]
    y = _merged(op, op.MatMul(weights, values))
    return y.opened(is_padding[..., None]), k.opened(unused), v.opened(unused)
