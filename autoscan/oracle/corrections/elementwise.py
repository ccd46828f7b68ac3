"""Activations, arithmetic, Clip and the rarer casts."""

import functools
import math
from typing import Any

import numpy as np

from autoscan.oracle.corrections import correction, left_open
from autoscan.oracle.corrections.basics import erf
from autoscan.oracle.precision import DType, is_real, is_text, magnitude, precision_of, real
from autoscan.values import BFLOAT16, Array

_E8M0_EXPONENT = 127
_ARITHMETIC: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.absolute,
}


@correction("Softsign")
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@correction("Gelu")
def gelu(x: Array, *, approximate: str) -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


@correction("Mish")
def mish(x: Array) -> Array:
    return x * np.tanh(np.logaddexp(0, x))


@correction("HardSwish")
def hard_swish(x: Array) -> Array:
    return x * np.clip(x / 6 + 0.5, 0, 1)


@left_open(
    *("Softsign", "Gelu", "Mish", "HardSwish", "Swish", "GeGLU", "SwiGLU"),
    *("LeakyRelu", "PRelu", "Elu", "Selu", "HardSigmoid"),
)
def limit_at_infinity(x: Array, *, result: Array) -> Array:
    """The formula multiplies infinity by zero. The function's limit is as right as NaN."""
    return np.isinf(x) & np.isnan(result)


@left_open("Sign", "HardSigmoid")
def compares_nan(x: Array) -> Array | None:
    """The spec gives NaN no order."""
    return np.isnan(x) if x.dtype.kind == "f" else None


@left_open("Max", "Min")
def number_beside_nan(*operands: Array, result: Array) -> Array | None:
    if result.dtype.kind != "f" or not np.isnan(result).any():
        return None
    return np.asarray(np.isnan(result) & ~np.isnan(functools.reduce(np.fmax, operands)))


@left_open("Celu")
def exponential_overflows(x: Array, *, alpha: float, dtypes: list[DType]) -> Array:
    return (x < 0) & (np.exp(x / alpha) > precision_of(dtypes[0]).largest)


@correction("PRelu")
def prelu(x: Array, slope: Array) -> Array:
    """onnx.reference applies the slope at zero too, so that an infinite one gives NaN."""
    return np.where(x < 0, slope * x, x)


@correction("Shrink")
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    """onnx.reference passes integers through float64."""
    step = bias if is_real(x.dtype) else np.asarray(int(bias)).astype(x.dtype)
    return np.where(x < -lambd, x + step, np.where(x > lambd, x - step, np.zeros_like(x)))


@left_open("Shrink")
def fractional_bias(x: Array, *, bias: float) -> bool:
    return not is_real(x.dtype) and bias != int(bias)


@left_open("Clip")
def unsettled_bounds(
    x: Array, min: Any = None, max: Any = None, *, opset: int, dtypes: list[DType]
) -> Any:
    """The text puts a missing bound at the largest finite number, and the function body nowhere."""
    if opset < 13 and min is not None and max is not None and min > max:
        return True
    if not is_real(x.dtype):
        return None
    largest = precision_of(dtypes[0] if opset >= 11 else np.dtype(np.float32)).largest
    beyond = np.zeros(x.shape, bool)
    for bound, other, sign in ((min, max, -1), (max, min, 1)):
        if bound is None or (opset < 11 and sign * bound == largest):
            beyond |= sign * x > largest
            beyond |= other is not None and sign * other > largest
        else:
            beyond |= np.isnan(bound)
    return beyond


@correction("Pow")
def power(x: Array, y: Array) -> Array:
    """With an exponent of another type, onnx.reference passes integers through float64."""
    if is_real(x.dtype):
        return np.power(x, real(y))
    whole = np.where(no_integer_power(x, y), 0, y)
    # Beyond 64, only the powers of 0, 1 and -1 fit, and they depend on parity alone.
    return np.power(x, np.where(whole > 64, 64 + whole % 2, whole).astype(x.dtype))


@left_open("Pow")
def root_of_minus_infinity(x: Array, y: Array) -> Array:
    """C's pow gives infinity, and its sqrt NaN."""
    return (x == -np.inf) & (np.abs(real(y)) == 0.5)


@left_open("Pow")
def no_integer_power(x: Array, y: Array) -> Any:
    if is_real(x.dtype):
        return False
    exponent = real(y)
    fits = np.abs(np.power(real(x), exponent)) < np.iinfo(x.dtype).max
    return ~(fits & (exponent >= 0) & (exponent == np.floor(exponent)))


@left_open(*_ARITHMETIC)
def signed_overflow(*operands: Array, op_type: str, result: Array) -> Array | None:
    """The spec does not say that it wraps around, and compilers assume that it never happens."""
    if result.dtype.kind != "i":
        return None
    unbounded = _ARITHMETIC[op_type](*map(real, operands))
    return np.abs(unbounded - real(result)) > np.iinfo(result.dtype).max


@left_open("Sum", "Mean")
def partial_sum_overflows(*operands: Array, dtypes: list[DType]) -> Array:
    return functools.reduce(np.add, map(magnitude, operands)) > precision_of(dtypes[0]).largest


@left_open("BitShift", until=27)
def shift_beyond_width(x: Array, y: Array) -> Array:
    return y >= 8 * x.dtype.itemsize


@correction("BitCast")
def bit_cast(x: Array, *, dtypes: list[DType], out_dtypes: list[DType]) -> Array:
    return x.astype(dtypes[0]).view(out_dtypes[0])


@left_open("BitCast")
def bits_of_nan(x: Array) -> Array | None:
    """The reference computes in float64, and does not keep them."""
    return np.isnan(x) if is_real(x.dtype) else None


@correction("Cast", "CastLike")
def cast_text(x: Array, *, out_dtypes: list[DType]) -> Any:
    target = out_dtypes[0]
    if is_text(target) and x.dtype.kind in "iu":
        return x.astype(str)
    if not is_text(x.dtype) or is_text(target):
        return NotImplemented
    parse = float if is_real(target) else int
    # Left to itself, numpy holds small and very large integers together as floats.
    exact = target if target == np.uint64 else None
    return np.array([parse(text) for text in x.flat], exact).astype(target).reshape(x.shape)


@correction("Cast", "CastLike", since=24)
def cast_to_power_of_two(
    x: Array, *, saturate: int, round_mode: str, out_dtypes: list[DType]
) -> Any:
    """onnx.reference rounds to float32 first, and its CastLike has no round_mode."""
    if "e8m0" not in out_dtypes[0].name or is_text(x.dtype):
        return NotImplemented
    size = real(x)
    fraction, exponent = np.frexp(size)  # the fraction is from 0.5 up to 1
    up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    rounded = np.ldexp(1.0, exponent - 1 + up)
    least, most = 2.0**-_E8M0_EXPONENT, 2.0**_E8M0_EXPONENT
    outside = np.clip(size, least, most) if saturate else np.nan
    return np.where((size >= least) & (size <= most), rounded, outside).astype(out_dtypes[0])


@left_open("Cast", "CastLike", since=19)
def rounded_twice(x: Array, *, out_dtypes: list[DType]) -> Array | None:
    """A backend may reach 8 bits by way of float32, which can land on a tie."""
    if is_text(x.dtype) or not is_real(out_dtypes[0]) or out_dtypes[0].itemsize > 1:
        return None
    single = real(x).astype(np.float32)
    return (
        (np.abs(single - real(x)) > 0) & (single.astype(BFLOAT16) == single) & np.isfinite(single)
    )


@left_open("Cast", "CastLike", since=24)
def no_such_narrow_float(x: Array, *, out_dtypes: list[DType]) -> Array | None:
    if is_text(x.dtype):
        return None
    if "e8m0" in out_dtypes[0].name:
        return real(x) <= 0
    return np.isnan(real(x)) if "float6" in out_dtypes[0].name else None
