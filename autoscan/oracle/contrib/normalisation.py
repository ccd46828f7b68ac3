"""Layer normalisations with a residual sum or the embeddings fused in."""

from typing import Any

import numpy as np

from autoscan.oracle.contrib.bodies import MICROSOFT, Ops, body
from autoscan.oracle.estimate import Estimate

_EPSILON = 1e-12
Optional = Estimate | None


@body("SimplifiedLayerNormalization")
def simplified(
    op: Ops,
    x: Estimate,
    scale: Estimate,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    return op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


@body("LayerNormalization")
def before_opset_17(op: Ops, *operands: Estimate, **attributes: Any) -> Any:
    return op.LayerNormalization(*operands, outputs=len(op.node.output), **attributes)


def _residual_sum(op: Ops, x: Estimate, skip: Estimate, bias: Optional) -> Estimate:
    if bias is None:
        return op.Add(x, skip)
    return op.Sum(x, skip, bias)  # in any order


@body(MICROSOFT + "SkipLayerNormalization")
def skip_normalisation(
    op: Ops,
    x: Estimate,
    skip: Estimate,
    gamma: Estimate,
    beta: Optional = None,
    bias: Optional = None,
    *,
    epsilon: float = _EPSILON,
) -> Any:
    total = _residual_sum(op, x, skip, bias)
    return *op.LayerNormalization(total, gamma, beta, epsilon=epsilon, outputs=3), total


@body(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_simplified(
    op: Ops,
    x: Estimate,
    skip: Estimate,
    gamma: Estimate,
    bias: Optional = None,
    *,
    epsilon: float = _EPSILON,
) -> Any:
    op.require(not any(op.node.output[1:3]), "the statistics for training")
    total = _residual_sum(op, x, skip, bias)
    return op.RMSNormalization(total, gamma, epsilon=epsilon), None, None, total


@body(MICROSOFT + "EmbedLayerNormalization")
def embed_normalisation(
    op: Ops,
    ids: Estimate,
    segment_ids: Optional,
    words: Estimate,
    positions: Estimate,
    segments: Optional,
    gamma: Estimate,
    beta: Estimate,
    mask: Optional = None,
    position_ids: Optional = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> Any:
    in_order = np.arange(ids.value.shape[-1])
    rows = [op.Gather(words, ids), op.Gather(positions, position_ids or in_order)]
    if segment_ids and segments:
        rows.append(op.Gather(segments, segment_ids))
    total = op.Sum(*rows)
    counted = mask or np.zeros(ids.value.shape, np.int32)
    lengths = op.ReduceSum(counted, [1], keepdims=0)
    return op.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total


@body(MICROSOFT + "QEmbedLayerNormalization")
def quantised_embed_normalisation(
    op: Ops, ids: Estimate, segment_ids: Optional, *rest: Optional, epsilon: float = _EPSILON
) -> Any:
    op.require(len(rest) == 16, f"{len(rest) + 2} inputs")
    triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    tables = [op.DequantizeLinear(*triple) if triple[0] else None for triple in triples]
    operands: Any = ids, segment_ids, *tables, rest[5]
    return embed_normalisation(op, *operands, epsilon=epsilon)[:2]
