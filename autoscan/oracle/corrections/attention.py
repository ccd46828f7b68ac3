"""Attention. `onnx.reference` misplaces the causal mask if attn_mask is broadcast over queries,
and applies softcap to the raw scores of output mode 0."""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import correction, left_open
from autoscan.values import Array


def _in_heads(x: Array, count: int | None) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count or 1, -1).swapaxes(1, 2)


def _bias(
    shape: tuple[int, ...], mask: Array | None, past: int, lengths: Array | None, settings: Any
) -> Array:
    queries, keys = shape[2:]
    key, allowed = np.arange(keys), np.ones(shape, bool)
    offset: Any = past
    if lengths is not None:
        allowed &= key < lengths.reshape(-1, 1, 1, 1)
        offset = lengths.reshape(-1, 1, 1, 1) - queries
    ahead = key - (np.arange(queries)[:, None] + offset)
    if settings["is_causal"]:
        allowed &= ahead <= 0
    for name, distance in (("left_window_size", -ahead), ("right_window_size", ahead)):
        if settings.get(name, -1) >= 0:
            allowed &= distance <= settings[name]
    if mask is None:
        return np.where(allowed, 0.0, -np.inf)
    added = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    padding = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
    return np.where(allowed, 0.0, -np.inf) + np.pad(added, padding, constant_values=-np.inf)


@correction("Attention")
def attention(*inputs: Any, attributes: dict[str, Any]) -> tuple[Array, ...]:
    query, k, v, mask, past_k, past_v, lengths = inputs + (None,) * (7 - len(inputs))
    q = _in_heads(query, attributes.get("q_num_heads"))
    k, v = (_in_heads(x, attributes.get("kv_num_heads")) for x in (k, v))
    if past_k is not None:
        k, v = np.concatenate([past_k, k], axis=2), np.concatenate([past_v, v], axis=2)
    keys, values = (x.repeat(q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    raw = q @ keys.swapaxes(2, 3) * attributes.get("scale", q.shape[3] ** -0.5)
    cap = attributes["softcap"]
    capped = cap * np.tanh(raw / cap) if cap > 0 else raw
    bias = _bias(raw.shape, mask, 0 if past_k is None else past_k.shape[2], lengths, attributes)
    biased = capped + bias
    weights = np.exp(biased - biased.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    weights[np.isneginf(bias).all(-1)] = 0
    y = weights @ values
    if query.ndim == 3:
        y = y.swapaxes(1, 2).reshape(*query.shape[:2], -1)
    return y, k, v, (raw, capped, biased, weights)[attributes["qk_matmul_output_mode"]]


@left_open("Attention")
def not_a_number(
    *inputs: Any, attributes: dict[str, Any], results: list[Array]
) -> tuple[Array | None, ...]:
    """A backend may skip the keys that are masked, and with them their NaNs and infinities."""
    if all(x is None or np.isfinite(x).all() for x in inputs):
        return ()
    scores = np.isnan(results[3]) if len(results) > 3 else None
    if attributes["qk_matmul_output_mode"] < 2:
        scores = None
    return ~np.isfinite(results[0]), None, None, scores
