"""The Gelu variants, and products with an activation or a transposition fused in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autoscan.oracle.contrib.bodies import MICROSOFT, Ops, body
from autoscan.oracle.estimate import Estimate
from autoscan.oracle.precision import magnitude

_QUICK_ALPHA = float(np.float32(1.702))  # an attribute's default is a float32 too
_SIX_PLACES, _GELU_REACH = 5e-7, 10.0
_PLAIN_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish")
_ACTIVATION_PARAMETERS = {
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


@body(MICROSOFT + "Gelu", MICROSOFT + "BiasGelu")
def gelu(op: Ops, x: Estimate, bias: Estimate | None = None) -> Any:
    return op.Gelu(op.plus(x, bias))


@body(MICROSOFT + "FastGelu")
def fast_gelu(op: Ops, x: Estimate, bias: Estimate | None = None) -> Any:
    x = op.plus(x, bias)
    y = op.Gelu(x, approximate="tanh")
    if not op.run.bounded:
        return y
    # Its text gives the two constants to six places, which is less than float32 holds.
    size = np.minimum(magnitude(x.value), _GELU_REACH)
    inner = _SIX_PLACES * (size + size**3)
    return y.widened(size / 2 * inner / np.cosh(0.79 * size + 0.035 * size**3) ** 2)


@body(MICROSOFT + "QuickGelu")
def quick_gelu(op: Ops, x: Estimate, *, alpha: float = _QUICK_ALPHA) -> Any:
    return op.Mul(x, op.Sigmoid(op.Mul(x, alpha)))


def _activated(op: Ops, x: Estimate, activation: str, **parameters: float | None) -> Any:
    if not activation:
        return x
    is_known = activation in _PLAIN_ACTIVATIONS or activation in _ACTIVATION_PARAMETERS
    op.require(is_known, f"the activation {activation}")
    own: dict[str, Any] = {
        name: parameters.get(name) for name in _ACTIVATION_PARAMETERS.get(activation, ())
    }
    return op.apply(activation, x, **own)


@body(MICROSOFT + "FusedConv")
def fused_conv(
    op: Ops,
    x: Estimate,
    w: Estimate,
    bias: Estimate | None = None,
    addend: Estimate | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Any:
    y = op.plus(op.Conv(x, w, bias, **geometry), addend)
    if activation == "Clip":
        return op.Clip(y, *activation_params)
    names = _ACTIVATION_PARAMETERS.get(activation, ())
    return _activated(op, y, activation, **dict(zip(names, activation_params, strict=False)))


@body(MICROSOFT + "FusedGemm")
def fused_gemm(
    op: Ops,
    *operands: Estimate,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **of_gemm: Any,
) -> Any:
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(op, op.Gemm(*operands, **of_gemm), activation, **parameters)


@body(MICROSOFT + "FusedMatMul", MICROSOFT + "TransposeMatMul")
def fused_matmul(op: Ops, a: Estimate, b: Estimate, *, alpha: float = 1.0, **flags: int) -> Any:
    def arranged(x: Estimate, side: str) -> Any:
        order = list(range(x.value.ndim))
        if flags.get(f"transBatch{side}"):  # the first axis is the matrix's rows
            order = [*order[1:-1], order[0], order[-1]]
        if flags.get(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        return x if order == sorted(order) else op.Transpose(x, perm=order)

    y = op.MatMul(arranged(a, "A"), arranged(b, "B"))
    return y if alpha == 1 else op.Mul(y, alpha)
