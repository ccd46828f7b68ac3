"""Any program with some of its dimensions symbolic, as an exporter's dynamic axes make them."""

import math
from collections.abc import Mapping

import onnx
from hypothesis import reject

from autoscan.generate.resizing import is_valid_growth, traced
from autoscan.ops import Choices
from autoscan.ops.choices import Draw
from autoscan.places import PrecisionType
from autoscan.programs.config import ProgramConfig, TensorConfig
from autoscan.programs.dynamic import MAX_ELEMENTS, Dimension, Sizes, with_shapes
from autoscan.programs.instance import Instance

_MAX_SYMBOLS = 3
_GROWTH = (1, 2, 3, 5, 8, 13)


def with_symbols(source: Draw, program: ProgramConfig, precision: PrecisionType) -> ProgramConfig:
    """It runs on its own sizes, and on larger ones where they are valid."""
    if program.sizes:  # a variation has left its sizes open already
        return program
    draw = Choices(source)
    open_sizes = {
        (name, axis): size
        for name, tensor in program.inputs.items()
        if _is_data(tensor)
        for axis, size in enumerate(tensor.shape)
        if size
    }
    if not open_sizes:
        reject()
    symbols: dict[Dimension, str] = {}
    own: Sizes = {}
    larger: Sizes = {}
    first_run = traced(Instance(program, precision, 0))

    def works(sizes: Sizes) -> bool:
        resized = with_shapes(program, {each: sizes[name] for each, name in symbols.items()})
        resized.sizes = [{}]
        if any(math.prod(tensor.shape) > MAX_ELEMENTS for tensor in resized.inputs.values()):
            return False
        return first_run is not None and is_valid_growth(
            first_run[1], Instance(resized, precision, 0)
        )

    for number in range(draw.integer(1, _MAX_SYMBOLS)):
        if not (free := {each: size for each, size in open_sizes.items() if each not in symbols}):
            break
        name, first = f"n{number}", draw.one_of(list(free))
        size, before = free[first], symbols
        own[name] = larger[name] = size
        grown = draw.one_of((2 * size, *(size + step for step in _GROWTH)))
        groups = _groups(program, first, free)
        for group in groups:
            symbols = before | dict.fromkeys(group, name)
            if works(larger | {name: grown}):
                larger[name] = grown
                break
        else:  # a weight fixes it, say, which does not keep an exporter from naming it
            symbols = before | dict.fromkeys(groups[0], name)
    result = with_shapes(program, symbols)
    mixed = {name: draw.one_of((own[name], larger[name])) for name in own}
    result.sizes = [own, *([larger] if larger != own else [])]
    if larger != own and mixed not in result.sizes and works(mixed):
        result.sizes = [*result.sizes, mixed]
    tags = [f"symbolic: axis {axis} of {name}" for name, axis in symbols if len(program.ops) == 1]
    tags += ["symbolic: its sizes vary"] * (larger != own)
    if draw.chance(0.15):
        result.rewrites = [*result.rewrites, _drop_names]
        tags.append("symbolic: dimensions without names")
    result.tags = (*program.tags, *tags)
    return result


def _is_data(tensor: TensorConfig) -> bool:
    """Axes, scales and the like have a length that the operator fixes."""
    return not tensor.values.sampler and (tensor.data is None or len(tensor.shape) > 1)


def _groups(
    program: ProgramConfig, first: Dimension, sizes: Mapping[Dimension, int]
) -> list[list[Dimension]]:
    """The dimensions that may have to vary with `first`, the likeliest group first."""

    def from_end(dimension: Dimension) -> int:
        return dimension[1] - len(program.inputs[dimension[0]].shape)

    alike = [each for each, size in sizes.items() if size == sizes[first]]
    groups = (
        [each for each in alike if from_end(each) == from_end(first)],
        [each for each in alike if each[1] == first[1]],
        [first],
        alike,
    )
    return list(map(list, dict.fromkeys(map(tuple, groups))))


def _drop_names(model: onnx.ModelProto) -> None:
    for info in (*model.graph.input, *model.graph.output):
        for dimension in info.type.tensor_type.shape.dim:
            if dimension.dim_param:
                dimension.Clear()
