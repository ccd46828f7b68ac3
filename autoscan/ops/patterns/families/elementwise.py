"""Activations after other operators, and functions written out as exporters write them."""

import math

from autoscan.ops import Tensor
from autoscan.ops.patterns import PatternBuilder, pattern

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid")


def activation(p: PatternBuilder, x: Tensor, *more: str) -> Tensor:
    kind = p.draw.one_of((*_ACTIVATIONS, *more))
    kind = p.usually("another activation", kind, "Elu", "Selu", "Softplus", "Softsign", "HardSwish")
    if kind == "Clip":
        return clip(p, x)
    has_slope = kind in ("LeakyRelu", "HardSigmoid", "Elu")
    return p.op(kind, x, alpha=p.draw.one_of((None, 0.5, 2.0)) if has_slope else None)


def clip(p: PatternBuilder, x: Tensor) -> Tensor:
    low = p.draw.one_of((0, -1, 1, -3, None))
    high = p.draw.one_of((6, 1, 2) if low is None else (6, 1, 2, None))
    return p.op("Clip", x, min=low, max=p.usually("a maximum below 0", high, -0.5, -2))


@pattern()
def add_activation(p: PatternBuilder) -> Tensor:
    x = p.start()
    other = p.input(p.draw.broadcastable(x.shape, both_ways=False))
    return activation(p, p.op("Add", x, other))


@pattern(opsets=(14, 13, 21))
def relu_clip(p: PatternBuilder) -> Tensor:
    return clip(p, p.op("Relu", p.start()))


def _root_mean_square(p: PatternBuilder, x: Tensor) -> Tensor:
    variance = p.op("ReduceMean", p.op("Pow", x, 2), axes=[-1])
    return p.op("Sqrt", p.op("Add", variance, p.draw.one_of((1e-5, 1e-3, 0.1))))


@pattern()
def layer_norm(p: PatternBuilder) -> Tensor:
    x = p.start(2, 3, min_size=2)
    centred = p.op("Sub", x, p.op("ReduceMean", x, axes=[-1]))
    normal = p.op("Div", centred, _root_mean_square(p, centred))
    scaled = p.op("Mul", normal, p.weight(x.shape[-1:], name="scale"))
    return p.op("Add", scaled, p.weight(x.shape[-1:], name="bias"))


@pattern()
def rms_norm(p: PatternBuilder) -> Tensor:
    x = p.start(2, 3, min_size=2)
    normal = p.op("Div", x, _root_mean_square(p, x))
    return p.op("Mul", normal, p.weight(x.shape[-1:], name="scale"))


@pattern(opsets=(17, 18, 21))
def skip_layer_norm(p: PatternBuilder) -> Tensor:
    x = p.start(3, 3, min_size=2)
    if p.draw.chance():
        x = p.op("Add", x, p.weight(x.shape[-1:]))
    total = p.op("Add", x, p.input(x.shape, name="skip"))
    axis = p.usually("another axis", -1, 1, 0)
    sizes = p.usually("a scale that broadcasts", x.shape[axis:], x.shape[-1:], (1,))
    bias = p.weight(sizes, name="bias") if p.usually("no bias", True, False) else None
    return p.op("LayerNormalization", total, p.weight(sizes, name="scale"), bias, axis=axis)


def _gelu(p: PatternBuilder, x: Tensor) -> Tensor:
    gate = p.op("Add", p.op("Erf", p.op("Div", x, math.sqrt(2))), 1)
    if p.draw.chance():
        return p.op("Mul", p.op("Mul", x, 0.5), gate)
    return p.op("Mul", p.op("Mul", x, gate), 0.5)


@pattern()
def gelu(p: PatternBuilder) -> Tensor:
    return _gelu(p, p.start())


@pattern()
def bias_gelu(p: PatternBuilder) -> Tensor:
    x = p.start(2, 3)
    return _gelu(p, p.op("Add", x, p.weight(x.shape[-1:], name="bias")))


@pattern()
def tanh_gelu(p: PatternBuilder) -> Tensor:
    x = p.start()
    inner = p.op("Add", x, p.op("Mul", p.op("Pow", x, 3), 0.044715))
    gate = p.op("Add", p.op("Tanh", p.op("Mul", inner, math.sqrt(2 / math.pi))), 1)
    return p.op("Neg", p.op("Mul", p.op("Mul", x, 0.5), gate))


@pattern()
def silu(p: PatternBuilder) -> Tensor:
    x = p.start()
    return p.op("Mul", x, p.op("Sigmoid", p.op("Mul", x, 1.702) if p.draw.chance() else x))


@pattern()
def gated_silu(p: PatternBuilder) -> Tensor:
    x = p.start()
    return p.op("Mul", p.op("Mul", x, p.op("Sigmoid", x)), p.input(x.shape))


@pattern()
def masked_softmax(p: PatternBuilder) -> Tensor:
    x = p.start(2, 4)
    mask = p.input(p.draw.broadcastable(x.shape, both_ways=False), name="mask")
    return p.op("Softmax", p.op("Add", p.op("Div", x, 8), mask), axis=-1)


@pattern()
def factored_gelu(p: PatternBuilder) -> Tensor:
    """The form with tanh, without a power."""
    x = p.start()
    cubic = p.op("Add", p.op("Mul", p.op("Mul", x, 0.044715), x), 1)
    inner = p.op("Mul", p.op("Mul", x, math.sqrt(2 / math.pi)), cubic)
    return p.op("Neg", p.op("Mul", p.op("Mul", x, 0.5), p.op("Add", p.op("Tanh", inner), 1)))


@pattern()
def hard_swish(p: PatternBuilder) -> Tensor:
    x = p.start()
    if p.draw.chance():
        return p.op("Mul", x, p.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    return p.op("Div", p.op("Mul", p.op("Clip", p.op("Add", x, 3), min=0, max=6), x), 6)


@pattern()
def clamps(p: PatternBuilder) -> Tensor:
    """Limits in a row, which one Clip can set. Their ranges need not meet."""
    y = p.start()
    for _ in range(p.draw.integer(2, 3)):
        kind = p.draw.one_of(("Clip", "Relu", "Min", "Max"))
        limits = [p.draw.one_of((0, 1, -1, 0.5, 3))] * (kind in ("Min", "Max"))
        y = clip(p, y) if kind == "Clip" else p.op(kind, y, *limits)
    return y


@pattern(opsets=(17, 18, 21))
def biased_skip_layer_norm(p: PatternBuilder) -> Tensor:
    """As after a transformer's dense layer, whose bias the fused norm can add."""
    x = p.start(3, 3, min_size=2)
    y = p.op("MatMul", x, p.input((1, *x.shape[-1:] * 2), name="w"))  # so that it is no Gemm
    total = p.op("Add", p.op("Add", y, p.weight(x.shape[-1:], name="b")), x)
    scale, bias = (p.weight(x.shape[-1:], name=name) for name in ("scale", "bias"))
    return p.op("LayerNormalization", total, scale, bias)


@pattern(opsets=(17, 13, 18))
def dense_gelu(p: PatternBuilder) -> Tensor:
    x = p.start(2, 3)
    return _gelu(p, p.op("MatMul", x, p.weight((x.shape[-1], p.draw.size(1, 17)))))
