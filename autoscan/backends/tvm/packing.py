"""How each layout stores a tensor, and the computations that need to know.

Padding repeats the last real element of its axis. So an integer division never meets a zero that
the program did not have, and an axis of length 1 is already broadcast across its block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te, tirx, topi


@dataclass(frozen=True)
class Packing:
    """The last axes are `logical`, stored as `physical`. A small letter counts within a block."""

    logical: str
    physical: str
    block: int = 1

    @property
    def is_fractal(self) -> bool:
        return len(self.logical) == 2

    @property
    def tvm_name(self) -> str:
        return self.physical.replace("c", f"{self.block}c")

    def applies_to(self, rank: int) -> bool:
        return rank >= 2 if self.is_fractal else rank == len(self.logical)

    def is_blocked(self, axis: str) -> bool:
        return axis.lower() in self.physical

    def _arrange(self, values: Sequence[Any], outer: Any, inner: Any) -> list[Any]:
        batch = len(values) - len(self.logical)
        by_axis = dict(zip(self.logical, values[batch:], strict=True))
        for axis in filter(self.is_blocked, self.logical):
            by_axis[axis], by_axis[axis.lower()] = outer(by_axis[axis]), inner(by_axis[axis])
        return [*values[:batch], *(by_axis[axis] for axis in self.physical)]

    def shape(self, logical: Sequence[Any]) -> list[Any]:
        size = self.block
        return self._arrange(logical, lambda extent: (extent + size - 1) // size, lambda _: size)

    def index(self, logical: Sequence[Any]) -> list[Any]:
        return self._arrange(logical, lambda i: i // self.block, lambda i: i % self.block)

    def logical_index(self, physical: Sequence[Any]) -> list[Any]:
        batch = len(physical) - len(self.physical)
        by_axis = dict(zip(self.physical, physical[batch:], strict=True))
        for axis in filter(self.is_blocked, self.logical):
            by_axis[axis] = by_axis[axis] * self.block + by_axis[axis.lower()]
        return [*physical[:batch], *(by_axis[axis] for axis in self.logical)]


PACKINGS = {
    "nhwc": Packing("NCHW", "NHWC"),
    "nchw4c": Packing("NCHW", "NCHWc", 4),
    "nc1hwc0": Packing("NCHW", "NCHWc", 16),
    "fractalzn": Packing("HW", "WHhw", 16),
    "fractalzz": Packing("HW", "HWhw", 16),
    "fractalnz": Packing("HW", "HWwh", 16),
}


def filter_packing(packing: Packing) -> Packing:
    return Packing("OIHW", "OIHWio" if packing.block > 1 else "HWIO", packing.block)


def pack_array(array: Any, packing: Packing, rank: int) -> Any:
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    index = packing.logical_index(np.indices(packing.shape(array.shape), sparse=True))
    return array[tuple(np.minimum(i, n - 1) for i, n in zip(index, array.shape, strict=True))]


def pack_tensor(tensor: Any, packing: Packing, rank: int) -> Any:
    shape = [1] * (rank - tensor.ndim) + list(tensor.shape)

    def element(*physical: Any) -> Any:
        index = packing.logical_index(physical)[rank - tensor.ndim :]
        return tensor(*(tirx.min(i, n - 1) for i, n in zip(index, tensor.shape, strict=True)))

    return te.compute(packing.shape(shape), element, name="pack")


def unpack_tensor(tensor: Any, packing: Packing, shape: Sequence[Any]) -> Any:
    return te.compute(shape, lambda *index: tensor(*packing.index(index)), name="unpack")


def blocked_conv(
    data: Any, weight: Any, packing: Packing, attrs: Any, filters: Any, shape: Any, dtype: str
) -> Any:
    """TOPI's blocked convolution takes neither padded channels nor groups that share a block."""
    top, left, bottom, right = map(int, attrs.padding)
    if top or left or bottom or right:
        data = topi.nn.pad(data, (0, 0, top, left, 0), (0, 0, bottom, right, 0))
    (stride_y, stride_x), (gap_y, gap_x) = map(int, attrs.strides), map(int, attrs.dilation)
    outputs, group_inputs, groups = filters[0], filters[1], int(attrs.groups)
    c, ky, kx = (te.reduce_axis((0, n), name) for n, name in zip(filters[1:], "cyx", strict=True))

    def element(n: Any, chunk: Any, y: Any, x: Any, lane: Any) -> Any:
        channel = c.var
        if groups > 1:
            group = tirx.min(chunk * packing.block + lane, outputs - 1) // (outputs // groups)
            channel = group * group_inputs + c
        pixel = [n, channel, y * stride_y + ky * gap_y, x * stride_x + kx * gap_x]
        factor = weight[chunk, c // packing.block, ky, kx, c % packing.block, lane]
        return te.sum(data(*packing.index(pixel)).astype(dtype) * factor.astype(dtype), [c, ky, kx])

    return te.compute(packing.shape(shape), element, name="conv2d_blocked")


def packed_conv_transpose(
    data: Any, weight: Any, packing: Packing, attrs: Any, shape: Any, dtype: str
) -> Any:
    """TOPI has this in NCHW only. The filter is not packed."""
    inputs, group_outputs, *window = weight.shape
    group_inputs = inputs // int(attrs.groups)
    c, *taps = (te.reduce_axis((0, extent), "k") for extent in (group_inputs, *window))
    sizes = [data.shape[packing.physical.index(axis)] for axis in "HW"]

    def element(*physical: Any) -> Any:
        n, output, *pixel = packing.logical_index(physical)
        output = tirx.min(output, shape[1] - 1)
        channel = output // group_outputs * group_inputs + c
        source, hits = [], []
        for axis, (at, tap, size) in enumerate(zip(pixel, taps, sizes, strict=True)):
            stride = int(attrs.strides[axis])
            spread = at + int(attrs.padding[axis]) - tap * int(attrs.dilation[axis])
            source.append(spread // stride)
            hits += [spread >= 0, spread < size * stride, tirx.floormod(spread, stride).equal(0)]
        value = data(*packing.index([n, channel, *source])).astype(dtype)
        product = value * weight(channel, output % group_outputs, *taps).astype(dtype)
        zero = tirx.const(0, dtype)
        return te.sum(tirx.if_then_else(tirx.all(*hits), product, zero), [c, *taps])

    return te.compute(packing.shape(shape), element, name="conv2d_transpose_packed")


def fractal_matmul(a: Any, b: Any, packing: Packing, depth: Any, shape: Any, dtype: str) -> Any:
    size = packing.block
    tile, step = (
        te.reduce_axis((0, (depth + size - 1) // size), "k1"),
        te.reduce_axis((0, size), "k0"),
    )

    def load(matrix: Any, batch: Sequence[Any], **axes: Any) -> Any:
        extents = list(matrix.shape)[:-4]
        own = zip(extents, batch[len(batch) - len(extents) :], strict=True)
        index = [0 if isinstance(n, tirx.IntImm) and n.value == 1 else i for n, i in own]
        return matrix(*index, *(axes[axis] for axis in packing.physical)).astype(dtype)

    def element(*index: Any) -> Any:
        batch, at = index[:-4], dict(zip(packing.physical, index[-4:], strict=True))
        left = load(a, batch, H=at["H"], h=at["h"], W=tile, w=step)
        product = left * load(b, batch, H=tile, h=step, W=at["W"], w=at["w"])
        if not (isinstance(depth, tirx.IntImm) and depth.value % size == 0):
            product = tirx.Select(tile * size + step < depth, product, tirx.const(0, dtype))
        return te.sum(product, [tile, step])

    return te.compute(packing.shape(shape), element, name="matmul_fractal")
