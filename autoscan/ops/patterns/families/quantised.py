"""Quantised graphs in the Q/DQ form."""

from typing import Any

import numpy as np

from autoscan.ops import Tensor
from autoscan.ops.patterns import PatternBuilder, pattern
from autoscan.programs.data import Values

Grid = tuple[Tensor, Tensor]  # a scale and a zero point


def _grid(p: PatternBuilder, zero: int | None = None) -> Grid:
    zero = p.draw.one_of((128, 0, 100)) if zero is None else zero
    dtype: Any = p.usually("another quantised type", np.uint8, np.int8)
    scale = p.constant(p.draw.one_of((0.0625, 0.02, 0.3)))
    return scale, p.constant(zero + np.iinfo(dtype).min, dtype)


def _rounded(p: PatternBuilder, x: Tensor, grid: Grid | None = None) -> Tensor:
    grid = grid or _grid(p)
    return p.op("DequantizeLinear", p.op("QuantizeLinear", x, *grid), *grid)


@pattern()
def quantised_conv(p: PatternBuilder) -> Tensor:
    x = _rounded(p, p.images())
    w = p.quantised_weight(
        (p.draw.size(1, 9), x.shape[1], *[p.draw.integer(1, 2)] * (x.rank - 2)), 0
    )
    return _rounded(p, p.op("Conv", x, w))


@pattern()
def quantised_matmul(p: PatternBuilder) -> Tensor:
    x = _rounded(p, p.start(2, 3))
    return _rounded(p, p.op("MatMul", x, p.quantised_weight((x.shape[-1], p.draw.size(1, 17)), 1)))


@pattern()
def quantised_arithmetic(p: PatternBuilder) -> Tensor:
    x = p.start()
    kind = p.draw.one_of(("Add", "Mul"))
    return _rounded(p, p.op(kind, _rounded(p, x), _rounded(p, p.input(x.shape))))


@pattern()
def quantised_movement(p: PatternBuilder) -> Tensor:
    """An operator that could as well work on the integers."""
    x, grid = p.images(), _grid(p)
    kind = p.draw.one_of(("Transpose", "Reshape"))
    kind = p.usually("another operator", kind, "MaxPool", "AveragePool", "Softmax", "LeakyRelu")
    x = _rounded(p, x, grid)
    y = p.op(kind, x, shape=[-1, x.shape[-1]]) if kind == "Reshape" else p.drawn(kind, x)
    return _rounded(p, y, p.usually("another grid", grid, None))


@pattern()
def double_quantisation(p: PatternBuilder) -> Tensor:
    x, grid = p.start(), _grid(p)
    return _rounded(p, _rounded(p, x, grid), p.usually("another grid", grid, None))


@pattern()
def relu_quantise(p: PatternBuilder) -> Tensor:
    y = p.op("Relu", p.start())
    return p.op("QuantizeLinear", y, *_grid(p, p.usually("another zero point", 0, 1, 128)))


@pattern()
def clip_quantise(p: PatternBuilder) -> Tensor:
    y = p.op("Clip", p.op("Neg", p.start()), min=0, max=p.usually("a lower maximum", 80, 6, 1))
    return p.op("QuantizeLinear", y, *_grid(p, p.usually("another zero point", 0, 1, 128)))


@pattern()
def quantised_gemm(p: PatternBuilder) -> Tensor:
    x, columns = _rounded(p, p.start(2, 2)), p.draw.size(1, 17)
    w = p.quantised_weight((x.shape[1], columns), 1)
    y = p.op("Gemm", x, w, alpha=p.usually("a factor", None, 0.5))
    return _rounded(p, y) if p.draw.chance() else y


@pattern()
def quantised_join(p: PatternBuilder) -> Tensor:
    x = p.start()
    parts = _rounded(p, x), _rounded(p, p.input(x.shape))
    if p.draw.chance():
        return _rounded(p, p.op("Concat", *parts, axis=-1))
    return _rounded(p, p.op("Where", p.input(x.shape, name="condition", dtype=bool), *parts))


@pattern()
def requantised(p: PatternBuilder) -> Tensor:
    """Integers are dequantised, and quantised again on the same grid."""
    grid = _grid(p)
    x = p.op("Transpose", p.op("QuantizeLinear", p.start(2, 4), *grid))
    y = p.op("DequantizeLinear", x, *grid)
    return p.op("QuantizeLinear", y, *(p.usually("another grid", grid, None) or _grid(p)))


@pattern()
def quantised_masking(p: PatternBuilder) -> Tensor:
    """A Where between a quantised tensor and a number that is not."""
    x, grid = p.start(), _grid(p)
    choices = p.draw.permutation([_rounded(p, x, grid), p.constant(p.draw.one_of((0, -1, 2.5)))])
    y = p.op("Where", p.input(x.shape, name="condition", dtype=bool), *choices)
    return _rounded(p, y, grid if p.draw.chance() else None)


@pattern()
def quantised_weights(p: PatternBuilder) -> Tensor:
    """Only the weights are integers. A tied table is stored the other way round."""
    x, columns = p.start(2, 3), p.draw.size(2, 17)
    shape, is_tied = (x.shape[-1], columns), p.draw.chance()
    values = Values(low=0, high=127, fill="plain")
    w = p.input(shape[::-1] if is_tied else shape, dtype=np.uint8, values=values, constant=True)
    w = p.op("Transpose", w) if is_tied else w
    return p.op(
        "MatMul", x, p.op("DequantizeLinear", w, p.constant(1 / 64), p.constant(64, np.uint8))
    )
