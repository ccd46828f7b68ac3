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


def _stored(p: PatternBuilder, shape: tuple[int, ...], axis: int) -> Tensor:
    """Weights of 7 bits: without VNNI, x86 adds pairs of products in 16 bits, by design."""
    values = Values(low=-63, high=63, fill="plain")
    stored = p.input(shape, name="w", dtype=np.int8, values=values, constant=True)
    sizes = shape[axis : axis + 1] if p.draw.chance() else ()
    scale = p.weight(sizes, name="w_scale", low=0.005, high=0.02)
    zero = p.constant(np.zeros(sizes), np.int8)
    return p.op("DequantizeLinear", stored, scale, zero, axis=axis if sizes else None)


@pattern()
def quantised_conv(p: PatternBuilder) -> Tensor:
    x = _rounded(p, p.images())
    w = _stored(p, (p.draw.size(1, 9), x.shape[1], *[p.draw.integer(1, 2)] * (x.rank - 2)), 0)
    return _rounded(p, p.op("Conv", x, w))


@pattern()
def quantised_matmul(p: PatternBuilder) -> Tensor:
    x = _rounded(p, p.start(2, 3))
    return _rounded(p, p.op("MatMul", x, _stored(p, (x.shape[-1], p.draw.size(1, 17)), 1)))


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
    w = _stored(p, (x.shape[1], columns), 1)
    y = p.op("Gemm", x, w, alpha=p.usually("a factor", None, 0.5))
    return _rounded(p, y) if p.draw.chance() else y


@pattern()
def quantised_join(p: PatternBuilder) -> Tensor:
    x = p.start()
    parts = _rounded(p, x), _rounded(p, p.input(x.shape))
    if p.draw.chance():
        return _rounded(p, p.op("Concat", *parts, axis=-1))
    return _rounded(p, p.op("Where", p.input(x.shape, name="condition", dtype=bool), *parts))
