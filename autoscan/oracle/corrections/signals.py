"""Windows, which `onnx.reference` computes in float32, and Fourier transforms."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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


@correction("STFT")
def short_time_fourier(
    x: Array, step: Array, window: Array | None = None, length: Any = None, *, onesided: int
) -> Any:
    """PyTorch exports a real signal without its last axis, which `onnx.reference` refuses."""
    x = x[..., None] if x.ndim == 2 else x
    size = length.item() if length is not None else x.shape[1] if window is None else len(window)
    fits = x.ndim == 3 and x.shape[2] in (1, 2) and 0 < size <= x.shape[1] and step.item() > 0
    if not fits or (window is not None and window.shape != (size,)):
        return NotImplemented
    signal = x[..., 0].astype(complex)
    signal.imag = x[..., 1] if x.shape[2] == 2 else 0.0
    frames = sliding_window_view(signal, size, 1)[:, :: step.item()]
    spectra = np.fft.fft(frames if window is None else frames * window)
    spectra = spectra[..., : size // 2 + 1] if onesided else spectra
    return np.stack([spectra.real, spectra.imag], -1)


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
