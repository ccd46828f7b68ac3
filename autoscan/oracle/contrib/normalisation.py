"""Layer normalisations with a residual sum or the embeddings fused in."""

from typing import Any

import numpy as np

from autoscan.oracle.contrib.bodies import MICROSOFT, Ops, body, code_of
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
    attributes = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    return _in_type_of_scale(op, "RMSNormalization", x, scale, None, 1, attributes)


@body("LayerNormalization")
def before_opset_17(
    op: Ops, x: Estimate, scale: Estimate, bias: Optional = None, **attributes: Any
) -> Any:
    count = len(op.node.output)
    return _in_type_of_scale(op, "LayerNormalization", x, scale, bias, count, attributes)


def _in_type_of_scale(
    op: Ops,
    op_type: str,
    x: Estimate,
    scale: Estimate,
    bias: Optional,
    outputs: int,
    attributes: dict[str, Any],
) -> Any:
    """ONNX Runtime's own forms give Y the type of Scale, which need not be that of X."""
    if x.dtype == scale.dtype:
        return op.apply(op_type, x, scale, bias, outputs=outputs, **attributes)
    plain = op.apply(op_type, x, np.ones(scale.value.shape, x.dtype), outputs=outputs, **attributes)
    y, *statistics = plain if outputs > 1 else [plain]
    return op.plus(op.Mul(op.Cast(y, to=code_of(scale)), scale), bias), *statistics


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
