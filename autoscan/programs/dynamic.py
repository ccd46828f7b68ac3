"""A program of fixed shapes as one with symbolic dimensions, and sizes to run it on."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from autoscan.programs.config import ProgramConfig, TensorConfig
from autoscan.programs.custom import FaultyReference
from autoscan.programs.instance import Instance
from autoscan.programs.models import InvalidProgram

Dimension = tuple[str, int]  # an input's name, and an axis
Sizes = dict[str, int]
_GROWTH = (1, 2, 3, 5, 8, 13, 16, 29)
_MAX_SYMBOLS, MAX_ELEMENTS = 3, 1 << 16


def free_dimensions(
    instance: Instance,
    count: int,
    is_sound: Callable[[Instance], bool],
    max_elements: float = MAX_ELEMENTS,
) -> tuple[dict[Dimension, str], list[Sizes]]:
    """Names for the dimensions that can vary, and `count` sets of sizes for them.

    `is_sound` has the last word on a resized program, since ONNX's inference lets much through.
    """

    def works(resized: Mapping[Dimension, int]) -> bool:
        candidate = with_dimensions(instance, resized)
        shapes = (tensor.shape for tensor in candidate.program.inputs.values())
        try:
            return max(map(math.prod, shapes)) <= max_elements and is_sound(candidate)
        except (InvalidProgram, FaultyReference):
            return False

    symbols: dict[Dimension, str] = {}
    original: Sizes = {}
    for size, group in _groups(instance):
        is_free = len(original) < _MAX_SYMBOLS and not symbols.keys() & group
        if is_free and any(works(dict.fromkeys(group, new)) for new in (size + 1, size * 2)):
            symbol = f"n{len(original)}"
            symbols |= dict.fromkeys(group, symbol)
            original[symbol] = size
    rng = np.random.default_rng(instance.seed)
    chosen = [original]
    for _ in range(4 * count if symbols else 0):
        if len(chosen) == count:
            break
        sizes = {
            symbol: int(rng.choice([1, 2, size * 2, *(size + step for step in _GROWTH)]))
            for symbol, size in original.items()
        }
        if sizes not in chosen:
            resized = {dimension: sizes[symbol] for dimension, symbol in symbols.items()}
            chosen += [sizes] if works(resized) else []
    return symbols, [chosen[i % len(chosen)] for i in range(count)]


def _groups(instance: Instance) -> Iterator[tuple[int, list[Dimension]]]:
    """Dimensions that may have to vary together: each alone, then ever more of one size."""
    places = [
        (size, (name, axis), axis - len(tensor.shape))
        for name, tensor in instance.program.inputs.items()
        if tensor.is_generated and not tensor.lod and not tensor.values.sampler
        for axis, size in enumerate(tensor.shape)
        if size > 1
    ]
    yield from ((size, [dimension]) for size, dimension, _ in places)
    for size, _, from_end in places:
        yield size, [d for s, d, position in places if (s, position) == (size, from_end)]
    for size, first, _ in places:
        yield from ((size, [first, d]) for s, d, _ in places if s == size and d[0] > first[0])
        yield size, [d for s, d, _ in places if s == size]


def with_dimensions(instance: Instance, sizes: Mapping[Dimension, int | str]) -> Instance:
    return Instance(with_shapes(instance.program, sizes), instance.precision, instance.seed)


def with_shapes(program: ProgramConfig, sizes: Mapping[Dimension, int | str]) -> ProgramConfig:
    def change(name: str, tensor: TensorConfig) -> TensorConfig:
        changed = copy.copy(tensor)
        changed.shape = [sizes.get((name, axis), old) for axis, old in enumerate(tensor.shape)]
        return changed

    return program.with_tensors(change)
