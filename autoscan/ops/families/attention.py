"""Attention and rotary embedding."""

from typing import NamedTuple

import numpy as np

from autoscan.ops import DoesNotFit, NodeBuilder, Tensor, spec
from autoscan.programs.data import Values


class _Heads(NamedTuple):
    batch: int
    heads: int
    length: int
    size: int

    def shape(self, rank: int) -> list[int]:
        return list(self) if rank == 4 else [self.batch, self.length, self.heads * self.size]


def _tokens(node: NodeBuilder, formal: str, *, multiple: int) -> tuple[Tensor, _Heads]:
    """The first input, whose head size is a multiple of `multiple`."""
    draw = node.draw
    if node.is_free:
        size = multiple * draw.size(1, 17)
        heads = _Heads(draw.integer(1, 3), draw.one_of([1, 2, 3, 4, 6]), draw.size(1, 9), size)
        return node.input(formal, heads.shape(draw.one_of([4, 3]))), heads
    x = node.input(formal, rank=(3, 4), min_size=1)
    if x.shape[-1] % multiple or x.shape[-2] > 64:
        raise DoesNotFit(f"{x.shape} does not split into heads")
    if x.rank == 4:
        return x, _Heads(*x.shape)
    count = draw.one_of([n for n in (1, 2, 3, 4) if x.shape[2] % (n * multiple) == 0])
    return x, _Heads(x.shape[0], count, x.shape[1], x.shape[2] // count)


_INTEGER_MASKS = {
    f"U is {sign}int{bits}": "The text gives a meaning only to boolean and float masks."
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
}


@spec("Attention", omits=_INTEGER_MASKS)
def attention(node: NodeBuilder) -> None:
    draw = node.draw
    q, queries = _tokens(node, "Q", multiple=1)
    shared = draw.one_of([n for n in (1, 2, 3, 4, 6) if queries.heads % n == 0])
    length = queries.length if draw.chance() else draw.size(1, 33)
    keys = queries._replace(heads=queries.heads // shared, length=length)
    values = keys._replace(size=keys.size if draw.chance() else draw.size(1, 9))
    node.note("grouped queries", shared > 1)
    node.note("more queries than keys", queries.length > keys.length)
    node.input("K", keys.shape(q.rank))
    node.input("V", values.shape(q.rank), dtype=None if draw.chance(0.04) else node.dtype)
    if q.rank == 3:
        node.set("q_num_heads", queries.heads)
        node.set("kv_num_heads", keys.heads)
    outputs, total, shortest_mask = ["Y"], keys.length, 2
    if draw.chance(0.3):
        past = draw.integer(0, 5)
        node.input("past_key", keys._replace(length=past))
        node.input("past_value", values._replace(length=past))
        outputs += ["present_key", "present_value"]
        total += past
    elif node.has("nonpad_kv_seqlen") and draw.chance(0.3):
        lengths = draw.integers(keys.batch, 1, total)
        node.literal("nonpad_kv_seqlen", lengths)
        shortest_mask = max(2, *lengths)
    if draw.chance():
        _mask(node, queries._replace(size=total), shortest_mask)
    if draw.chance(0.3):
        outputs.append("qk_matmul_output")
        node.maybe("qk_matmul_output_mode", [0, 1, 2, 3], 0)
    node.outputs(*outputs)
    _scoring(node)


def _mask(node: NodeBuilder, scores: _Heads, shortest: int) -> None:
    draw = node.draw
    *outer, keys = scores[draw.integer(0, 2) :]
    shape = [1 if draw.chance(0.25) else size for size in outer]
    # A last axis of 1 could be either broadcast or padded, so a short one has at least 2.
    if node.version >= 24 and shortest < keys and draw.chance(0.2):
        keys = draw.integer(shortest, keys - 1)
        node.note("mask is shorter than the keys")
    node.input("attn_mask", [*shape, keys], dtype=bool if draw.chance() else node.dtype)


def _scoring(node: NodeBuilder) -> None:
    draw = node.draw
    is_causal = node.maybe("is_causal", [0, 1], 0)
    if draw.chance(0.4):
        node.set("scale", draw.one_of([1.0, 0.25, 0.1]))
    if draw.chance(0.3):
        node.set("softcap", draw.one_of([2.0, 0.5, 30.0, 0.0]))
    if draw.chance(0.15):
        wider = [dtype for dtype in map(np.dtype, "fd") if dtype.itemsize > node.dtype.itemsize]
        node.set("softmax_precision", draw.one_of([node.dtype, *wider]))
    node.maybe("left_window_size", [-1, 0, 1, 3], -1)
    node.maybe("right_window_size", [-1, 0] if is_causal else [-1, 0, 1, 3], -1)


@spec("RotaryEmbedding")
def rotary_embedding(node: NodeBuilder) -> None:
    draw = node.draw
    x, heads = _tokens(node, "X", multiple=2)
    if x.rank == 3 or draw.chance(0.2):
        node.set("num_heads", heads.heads)
    rotated = node.maybe("rotary_embedding_dim", range(0, heads.size + 1, 2), 0) or heads.size
    node.note("rotates a part", rotated < heads.size)
    node.maybe("interleaved", [0, 1], 0)
    rows = [heads.batch, heads.length]
    if draw.chance():
        known = draw.integer(1, 20)
        node.note("fewer positions than tokens", known < heads.length)
        node.input("position_ids", rows, values=Values(low=0, high=known - 1))
        rows = [known]
    for formal in ("cos_cache", "sin_cache"):
        node.input(formal, [*rows, rotated // 2], values=Values(low=-1, high=1))
