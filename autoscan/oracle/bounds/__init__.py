"""Derives how far a correct backend may be from each true value. docs/bounds.md has the method."""

from collections.abc import Iterable

from autoscan.oracle.bounds import (  # noqa: F401 (each registers its rules)
    chance,
    determinants,
    elementwise,
    interpolation,
    ml,
    movement,
    normalisation,
    products,
    quantisation,
    reductions,
    sampled,
    selection,
    sequence_models,
    signals,
)
from autoscan.oracle.bounds.call import RULES, Call, SecondLook
from autoscan.oracle.estimate import Datum

__all__ = ["Call", "SecondLook", "derive", "errors_are_independent"]

_LAYERS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "Attention"})
_SHALLOW = 6


def errors_are_independent(op_types: Iterable[str]) -> bool:
    """Small programs carry errors at their worst. Through a network, that would admit anything."""
    return sum(op_type in _LAYERS for op_type in op_types) > _SHALLOW


def derive(call: Call) -> list[Datum]:
    outputs = RULES.get(call.op_type, sampled.sampled)(call)
    return outputs if isinstance(outputs, list) else [outputs]
