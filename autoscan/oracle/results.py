"""What the oracle tells the engine."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from autoscan.values import Array

# "special" is a wrong value where the expected one is NaN, infinite or a signed zero.
Symptom: TypeAlias = Literal["count", "dtype", "shape", "value", "special"]


@dataclass(frozen=True)
class Tolerance:
    """A test's own bound, `atol + rtol * |expected|`, in place of the derived one."""

    atol: float = 0.0
    rtol: float = 0.0


@dataclass(frozen=True)
class Difference:
    """The first output that is wrong."""

    output: str
    symptom: Symptom
    # One or two lines: the first wrong element with its expected value and bound, or both shapes.
    message: str
    wrong: Array | None = None  # a boolean mask, for the symptoms "value" and "special"


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["match", "mismatch", "disputed"]
    difference: Difference | None = None
    reason: str = ""  # why it is disputed
    compared: int = 0  # elements
    masked: int = 0
    worst_error: float = 0.0  # absolute
    worst_share: float = 0.0  # of the bound
