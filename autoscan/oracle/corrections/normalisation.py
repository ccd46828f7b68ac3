"""Normalisations, which `onnx.reference` computes in float32 and for one stash_type only."""

import math

import numpy as np

from autoscan.oracle.corrections import correction, left_open
from autoscan.values import Array


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return x.sum(axes, keepdims=True) / np.float64(math.prod(x.shape[axis] for axis in axes))


def _from_axis(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis % x.ndim, x.ndim))


def _standardised(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    mean = _mean(x, axes)
    inverse_deviation = 1 / np.sqrt(_mean(np.square(x - mean), axes) + epsilon)
    return (x - mean) * inverse_deviation, mean, inverse_deviation


@correction("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float
) -> tuple[Array, ...]:
    y, *statistics = _standardised(x, _from_axis(x, axis), epsilon)
    return y * scale + (0.0 if bias is None else bias), *statistics


@correction("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float) -> Array:
    return x / np.sqrt(_mean(np.square(x), _from_axis(x, axis)) + epsilon) * scale


@correction("GroupNormalization")
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float
) -> Array:
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    y = _standardised(groups, (2,), epsilon)[0].reshape(x.shape)

    def per_channel(parameter: Array) -> Array:  # version 18 has one for each group
        return parameter.repeat(x.shape[1] // len(parameter)).reshape(-1, *[1] * (x.ndim - 2))

    return y * per_channel(scale) + per_channel(bias)


@left_open("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def infinite_scale(x: Array, scale: Array) -> Array | None:
    """Folded into x * a + b, as is usual, it gives NaN in place of an infinity."""
    if not np.isinf(scale).any():
        return None
    channels = x.shape[1] if x.ndim > 1 else 1
    return np.isinf(scale).repeat(channels // len(scale)).reshape(-1, *[1] * (x.ndim - 2))


@correction("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: list[int], epsilon: float | None) -> Array:
    reduced = tuple(axes or range(x.ndim))
    centred = x - _mean(x, reduced)
    deviation = np.sqrt(_mean(np.square(centred), reduced))
    return centred / (deviation + (1e-9 if epsilon is None else epsilon))
