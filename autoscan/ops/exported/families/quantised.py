"""Quantised layers as quantisers write them: weights use their type's whole range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoscan.ops import Tensor
from autoscan.ops.exported.builder import BlockBuilder, block
from autoscan.programs.data import Values

_OPSETS = (17, 13, 19, 21)
_REACH = 3.0  # of activations, as a calibration would find it
_ACTIVATIONS = Values(deviation=1.0)


@dataclass(frozen=True)
class _Grid:
    scale: float
    zero: int
    dtype: Any


def _activation_type(p: BlockBuilder) -> str:
    wide = ("uint16", "int16") if p.graph.opset >= 21 else ()
    return p.kind("activations of", "uint8", "int8", *wide)


def _grid(p: BlockBuilder, dtype: str, reach: float = _REACH) -> _Grid:
    limits = np.iinfo(dtype)
    steps = limits.max - limits.min
    below = p.draw.one_of((0.5, 0.0, 0.3, 1.0))  # the share of its range that is negative
    scale = 2 * reach * p.draw.one_of((1.0, 0.7, 1.3)) / steps
    return _Grid(scale, limits.min + round(below * steps), dtype)


def _rounded(p: BlockBuilder, x: Tensor, grid: _Grid) -> Tensor:
    operands = [p.constant(grid.scale), p.constant(grid.zero, grid.dtype)]
    return p.op("DequantizeLinear", p.op("QuantizeLinear", x, *operands), *operands)


def _integer_weights(p: BlockBuilder, shape: tuple[int, ...], dtype: str) -> Tensor:
    limits = np.iinfo(dtype)
    values = Values(low=limits.min, high=limits.max, fill=p.draw.one_of(("plain", "special")))
    return p.input(shape, name="w", dtype=dtype, values=values, constant=True)


def _weight_grid(p: BlockBuilder, channels: int, terms: int) -> tuple[str, Any, Any]:
    """A type, scales and zero points. The layer's results are about as large as its operands."""
    dtype = p.kind("weights of", "uint8", "int8")
    is_per_channel = p.kind("a scale for each", "tensor", "channel") == "channel"
    turns = np.arange(channels) % 3 if is_per_channel else np.zeros(())
    scales = (1 + turns / 2) / (100 * math.sqrt(terms))
    zeros = np.full_like(turns, 128 * (dtype == "uint8"))
    if p.kind("weights are", "symmetric", "asymmetric") == "asymmetric":
        zeros = zeros + 9 - 11 * turns
    return dtype, scales, zeros


def _weights(p: BlockBuilder, shape: tuple[int, ...], axis: int) -> tuple[Tensor, Any]:
    """Dequantised, and their scales."""
    dtype, scales, zeros = _weight_grid(p, shape[axis], math.prod(shape) // shape[axis])
    grid = p.constant(scales), p.constant(zeros, dtype)
    along = p.draw.signed(axis, len(shape)) if scales.ndim else None
    if p.kind("weights are stored as", "integers", "integers", "floats") == "floats":
        floats = p.weight(shape, deviation=60 * float(scales.min()))
        stored = p.op("QuantizeLinear", floats, *grid, axis=along)
    else:
        stored = _integer_weights(p, shape, dtype)
    return p.op("DequantizeLinear", stored, *grid, axis=along), scales


def _bias(p: BlockBuilder, count: int, scales: Any) -> Tensor | None:
    """An integer kernel can add it as it is, if its scale is the product of the other two."""
    kind = p.kind("a bias of", "int32", "none", "floats")
    if kind != "int32":
        return p.weight((count,), name="b") if kind == "floats" else None
    scales = np.asarray(scales * p.usually("a bias with a scale of its own", 1, 4, 0.25))
    reach = int(1 / scales.max())
    values = Values(low=-reach, high=reach, fill="plain")
    stored = p.input((count,), name="b", dtype=np.int32, values=values, constant=True)
    zero = p.constant(np.zeros(scales.shape), np.int32) if p.draw.chance() else None
    return p.op(
        "DequantizeLinear", stored, p.constant(scales), zero, axis=0 if scales.ndim else None
    )


def _finished(p: BlockBuilder, y: Tensor, dtype: str) -> Tensor:
    kind = p.kind("it ends in", "Q and DQ", "Relu, Q and DQ", "Clip, Q and DQ", "floats")
    if kind.startswith("Relu"):
        y = p.op("Relu", y)
    elif kind.startswith("Clip"):
        y = p.op("Clip", y, min=p.draw.one_of((0, -1)), max=p.draw.one_of((6, 1)))
    dtype = p.usually("another type for the result", dtype, "uint8", "int8")
    return y if kind == "floats" else _rounded(p, y, _grid(p, dtype))


def _images(p: BlockBuilder, channels: int) -> Tensor:
    sizes = p.draw.integers(p.draw.one_of((2, 2, 1)), 3, 6)
    return p.input((p.draw.integer(1, 2), channels, *sizes), name="x", values=_ACTIVATIONS)


def _rows(p: BlockBuilder, rank: int) -> Tensor:
    shape = (*p.draw.integers(rank - 1, 1, 4), p.draw.size(1, 33))
    return p.input(shape, name="x", values=_ACTIVATIONS)


@block(opsets=_OPSETS)
def qdq_convolution(p: BlockBuilder) -> Tensor:
    kind = p.kind("a convolution that is", "dense", "depthwise", "grouped", "transposed")
    groups = {"depthwise": p.draw.one_of((3, 8, 16)), "grouped": 2}.get(kind, 1)
    inner, outer = (1, 1) if kind == "depthwise" else (p.draw.size(1, 9), p.draw.size(1, 17))
    grid = _grid(p, dtype := _activation_type(p))
    x = _rounded(p, _images(p, groups * inner), grid)
    kernel = [p.draw.one_of((1, 3, 2))] * (x.rank - 2)
    op, axis = ("ConvTranspose", 1) if kind == "transposed" else ("Conv", 0)
    w, scales = _weights(p, (*((inner, outer) if axis else (groups * outer, inner)), *kernel), axis)
    bias = _bias(p, groups * outer, scales * grid.scale)
    pads, strides = [p.draw.integer(0, kernel[0] // 2)] * 2, [p.draw.integer(1, 2)]
    window = {"pads": pads * len(kernel), "strides": strides * len(kernel)}
    return _finished(p, p.op(op, x, w, bias, group=groups, **window), dtype)


@block(opsets=_OPSETS)
def qdq_linear(p: BlockBuilder) -> Tensor:
    grid, columns = _grid(p, dtype := _activation_type(p)), p.draw.size(1, 17)
    is_gemm = p.kind("a product by", "Gemm", "MatMul") == "Gemm"
    x = _rounded(p, _rows(p, 2 if is_gemm else p.draw.integer(2, 3)), grid)
    flip = int(is_gemm and p.draw.chance())
    w, scales = _weights(p, (x.shape[-1], columns)[:: 1 - 2 * flip], 1 - flip)
    bias = _bias(p, columns, scales * grid.scale)
    if is_gemm:
        alpha, beta = (p.usually(f"another {name}", None, 0.5, 2.0) for name in ("alpha", "beta"))
        y = p.op("Gemm", x, w, bias, transB=flip, alpha=alpha, beta=beta)
    else:
        y = p.op("MatMul", x, w)
        y = p.op("Add", y, bias) if bias else y
    return _finished(p, y, dtype)


@block(opsets=_OPSETS)
def qdq_between_layers(p: BlockBuilder) -> Tensor:
    """An operator without weights, between two grids."""
    grid = _grid(p, dtype := _activation_type(p))
    x = _rounded(p, _images(p, p.draw.size(1, 17)), grid)
    pools = ("GlobalAveragePool", "MaxPool", "AveragePool", "ReduceMean", "ReduceMax", "Resize")
    functions = ("Sigmoid", "LeakyRelu", "Tanh", "HardSigmoid", "Abs", "Relu", "Softmax")
    moves = ("Pad", "Slice", "Gather", "Flatten", "Tile", "Expand")
    kind = p.kind("between two grids", "Add", "Mul", "MatMul", "Concat", *pools, *functions, *moves)
    if kind in ("Add", "Mul", "MatMul", "Concat"):
        shape = x.shape if kind == "Concat" else p.draw.broadcastable(x.shape, both_ways=False)
        shape = (*x.shape[:-2], x.shape[-1], 3) if kind == "MatMul" else shape
        other = _rounded(p, p.input(shape, values=_ACTIVATIONS), _grid(p, dtype))
        operands = [x, other] if kind == "MatMul" else p.draw.permutation([x, other])
        y = p.op(kind, *operands, axis=1 if kind == "Concat" else None)
    else:
        y = p.drawn(kind, x)
    return _rounded(p, y, grid if p.draw.chance() else _grid(p, dtype))


@block(opsets=_OPSETS)
def dynamic_quantisation(p: BlockBuilder) -> Tensor:
    """The activations' grid is computed at run time, and the product is of integers."""
    x, columns = _rows(p, p.draw.integer(2, 3)), p.draw.size(1, 17)
    stored, scale, zero = p.several(3, "DynamicQuantizeLinear", x)
    dtype, scales, zeros = _weight_grid(p, columns, x.shape[-1])
    w = _integer_weights(p, (x.shape[-1], columns), dtype)
    zeros = p.usually("no zero points", [zero, p.constant(zeros, dtype)], [zero], [])
    y = p.op("Cast", p.op("MatMulInteger", stored, w, *zeros), to=x.dtype)
    rows = (1 + np.arange(y.shape[-2])[:, None]) * scales.min()
    scales = p.usually("a scale for each row", scales, rows)
    y = p.op("Mul", y, p.op("Mul", *p.draw.permutation([scale, p.constant(scales)])))
    if p.draw.chance():
        return y
    shape = p.usually("another shape of the bias", (columns,), (1,), (y.shape[-2], 1), y.shape)
    return p.op("Add", y, p.weight(shape, name="b"))
