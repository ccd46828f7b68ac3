"""Cutting a large failing node's tensors down, so that its reproducer stays readable."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from autoscan.accept.experiments import Observation
from autoscan.engine.core import Engine
from autoscan.errors import InternalError
from autoscan.findings.checks import Case, Check, Verdict
from autoscan.generate.resizing import stays_valid
from autoscan.ops import find_spec
from autoscan.programs.domains import operator_of
from autoscan.programs.models import InvalidProgram
from autoscan.programs.surgery import looks_like_a_shape
from autoscan.triage.canonicalize import Program
from autoscan.triage.signature import fails_alike
from autoscan.values import Array

_SHORT_AXIS, _FEW_ELEMENTS = 32, 512
_SHORTEST_AXIS = 8  # of a large tensor: half of it still holds most windows


def cropped(engine: Engine, check: Check) -> Check:
    """Its axes are halved, the longest first, for as long as it fails alike."""
    program = Program.of(check)
    if not program or len(program.nodes) > 1 or check.case.stored:
        return check
    if not all(isinstance(leaf, np.ndarray) for leaf in program.leaves.values()):
        return check
    if Observation(check).is_by_chance:  # a smaller sample may pass by luck
        return check
    while True:
        for half in _halves(program):
            if (smaller := _checked(engine, half, check)) is None:
                continue
            if fails_alike(smaller, check):
                program, check = half, smaller
                break
            if smaller.verdict is Verdict.TIMEOUT:  # each further try may take as long
                return check
        else:
            return check


def _halves(program: Program) -> Iterator[Program]:
    (node,) = program.nodes
    arrays = {name: np.asarray(leaf) for name, leaf in program.leaves.items()}
    spec = find_spec(operator_of(node))
    is_large = any(array.size > _FEW_ELEMENTS for array in arrays.values())
    if not is_large and not (spec and spec.is_elementwise):
        return
    data = {name: array for name, array in arrays.items() if not looks_like_a_shape(array)}
    for size in sorted({size for array in data.values() for size in array.shape}, reverse=True):
        if size <= (_SHORTEST_AXIS if is_large else _SHORT_AXIS):
            return
        # A count such as TopK's K may exceed what is left of the axis.
        counts = {name: _halved_above(arrays[name], size // 2) for name in arrays.keys() - data}
        for part in (slice(size // 2), slice(size // 2, None)):
            leaves = counts | {name: _cut(array, size, part) for name, array in data.items()}
            if stays_valid(node, leaves, arrays):
                yield replace(program, leaves=program.leaves | leaves)


def _checked(engine: Engine, program: Program, like: Check) -> Check | None:
    """None if it is invalid. A backend that refuses it would not have asked the reference."""
    try:
        model, inputs = program.model_and_inputs()
        case = Case(model, like.case.options)
        is_valid = set(program.outputs) <= case.reference.trace(inputs).keys()
        return engine.check(case, like.place, inputs) if is_valid else None
    except (InvalidProgram, InternalError):  # the reference may raise anything on a misfit
        return None


def _cut(array: Array, size: int, part: slice) -> Array:
    return np.asarray(array[tuple(part if n == size else slice(None) for n in array.shape)])


def _halved_above(array: Array, most: int) -> Array:
    is_too_many = (array > most) & (array > _SHORT_AXIS)
    return np.where(is_too_many, array // 2, array)
