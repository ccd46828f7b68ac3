"""Windows, which `onnx.reference` computes in float32, and Fourier transforms."""

from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open
from autoscan.values import Array

# The factors of cos(0), cos(angle) and cos(2 * angle).
_COSINES = {
    "HannWindow": (0.5, -0.5, 0.0),
    "HammingWindow": (25 / 46, -21 / 46, 0.0),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


@correction(*_COSINES)
def window(size: Array, *, op_type: str, attributes: dict[str, Any]) -> Array:
    period = size.item() - (not attributes["periodic"])
    if period < 1:
        raise Undefined("the window has no period")
    factors = _COSINES[op_type]
    if "alpha" in attributes:
        factors = attributes["alpha"], -attributes["beta"], 0.0
    angles = 2 * np.pi * np.arange(size.item()) / period
    return np.asarray(np.cos(np.outer(angles, range(3))) @ factors)


@left_open("DFT", "STFT")
def spectrum_is_not_finite(
    *operands: Array | None, op_type: str, attributes: dict[str, Any], result: Array
) -> Array:
    """Which parts one NaN or infinity spoils depends on the factors of 0 that an FFT skips."""
    axis = -2
    if op_type == "DFT":
        given = operands[2] if len(operands) > 2 else None
        axis = attributes.get("axis", -2) if given is None else given.item()
    return np.asarray(~np.isfinite(result).all((axis % result.ndim, -1), keepdims=True))
