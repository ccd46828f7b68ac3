"""Sizes that a model leaves open, so that an optimiser can rely on none. Its data keeps them."""

import copy
from collections.abc import Callable

from autoscan.ops.choices import Choices
from autoscan.programs.config import ProgramConfig

# The symbol, if any, for an input's axis: from the input's name, the axis and its size.
Naming = Callable[[str, int, int], str | None]


def leading_axes(draw: Choices) -> Naming:
    """An exporter's usual dynamic axes: the batch, the sequence, or both."""
    axes = draw.one_of(((0,), (0, 1), (0, 1), (1,)))
    return lambda _, axis, size: f"n{axis}_{size}" if axis in axes else None


def with_open_sizes(program: ProgramConfig, naming: Naming) -> ProgramConfig:
    result, sizes = copy.copy(program), dict[str, int]()
    result.inputs = {name: copy.copy(tensor) for name, tensor in program.inputs.items()}
    for name, tensor in result.inputs.items():
        if tensor.is_generated and not tensor.values.sampler and 0 not in tensor.shape:
            pairs = [(naming(name, axis, size), size) for axis, size in enumerate(tensor.shape)]
            sizes |= {symbol: size for symbol, size in pairs if symbol}
            tensor.shape = [symbol or size for symbol, size in pairs]
    result.sizes = [sizes] if sizes else ()
    return result
