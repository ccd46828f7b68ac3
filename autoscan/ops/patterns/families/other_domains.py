"""Fusions of operators outside ONNX's default domain."""

import numpy as np

from autoscan.ops import Tensor
from autoscan.ops.patterns import PatternBuilder, pattern
from autoscan.places.claims import MICROSOFT, ML
from autoscan.programs.data import Values


@pattern(opsets=(21,), domain=MICROSOFT)
def four_bit_matmul_add(p: PatternBuilder) -> Tensor:
    blocks, columns = p.draw.integer(1, 3), p.draw.size(1, 17)
    x = p.input((*p.draw.integers(p.draw.integer(1, 2), 1, 4), 16 * blocks), name="x")
    values = Values(low=0, high=255, fill="plain")
    w = p.input((columns, blocks, 8), name="w", dtype=np.uint8, values=values, constant=True)
    scales = p.weight((columns * blocks,), name="scales", low=0.01, high=0.1)
    sizes = {"K": x.shape[-1], "N": columns, "bits": 4, "block_size": 16}
    product = p.graph.op(f"{MICROSOFT}.MatMulNBits", x, w, scales, **sizes)
    y = Tensor(product, (*x.shape[:-1], columns), x.dtype)
    shape = p.usually("another shape of the bias", (columns,), (1,), (1, columns), y.shape)
    return p.op("Add", y, p.weight(shape, name="b"))


@pattern(opsets=(21,), domain=MICROSOFT)
def add_before_skip_layer_norm(p: PatternBuilder) -> Tensor:
    """A norm that an earlier tool has fused, without the bias before it."""
    x = p.start(3, 3, min_size=2)
    y = p.op("MatMul", x, p.input((1, *x.shape[-1:] * 2), name="w"))  # so that it is no Gemm
    operands = p.draw.permutation([p.op("Add", y, p.weight(x.shape[-1:], name="b")), x])
    operands += [p.weight(x.shape[-1:], name=name) for name in ("scale", "bias")]
    norm = p.graph.op(f"{MICROSOFT}.SkipLayerNormalization", *operands, epsilon=1e-3)
    return Tensor(norm, x.shape, x.dtype)


@pattern(opsets=(21,), domain=ML)
def label_encoders(p: PatternBuilder) -> Tensor:
    """Two tables in a row, each with a default for the keys that it lacks."""
    shape = p.draw.shape(p.draw.integer(1, 2), min_size=1, max_elements=64)
    y = p.input(shape, name="x", dtype=np.int64, values=Values(low=-1, high=6))
    for _ in range(p.draw.integer(2, 3)):
        keys = p.draw.subset(range(-1, 6), 1)
        table = {"keys_int64s": keys, "values_int64s": p.draw.integers(len(keys), -1, 6)}
        y = p.op(
            f"{ML}.LabelEncoder",
            y,
            default_int64=p.usually("no default", p.draw.one_of((2, 9, -1)), None),
            **table,
        )
    return y
