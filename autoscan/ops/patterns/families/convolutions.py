"""What is folded into convolutions and pools."""

from autoscan.ops import Tensor
from autoscan.ops.patterns import PatternBuilder, pattern
from autoscan.ops.patterns.families.elementwise import activation


def batch_norm(p: PatternBuilder, x: Tensor) -> Tensor:
    scale, bias, mean = (p.weight(x.shape[1:2], name=name) for name in ("scale", "bias", "mean"))
    variance = p.weight(x.shape[1:2], name="variance", low=0.1, high=4)
    epsilon = p.draw.one_of((None, 1e-3, 0.5))
    return p.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)


def plain_conv(p: PatternBuilder, x: Tensor, channels: int, *, bias: bool = False) -> Tensor:
    """It keeps the size of the images."""
    kernel = [p.draw.one_of((1, 3))] * (x.rank - 2)
    weights = [p.weight((channels, x.shape[1], *kernel))]
    weights += [p.weight((channels,), name="b")] if bias else []
    return p.op("Conv", x, *weights, pads=[size // 2 for size in kernel] * 2)


def _per_channel(p: PatternBuilder, x: Tensor) -> Tensor:
    return p.weight((*[1] * p.draw.integer(0, 1), x.shape[1], *[1] * (x.rank - 2)), name="c")


@pattern()
def conv_batch_norm(p: PatternBuilder) -> Tensor:
    return batch_norm(p, p.drawn(p.usually("transposed", "Conv", "ConvTranspose"), p.images()))


@pattern()
def unbiased_conv_batch_norm(p: PatternBuilder) -> Tensor:
    return batch_norm(p, plain_conv(p, p.images(), p.draw.size(1, 9)))


@pattern()
def conv_bias(p: PatternBuilder) -> Tensor:
    y = p.drawn("Conv", p.images())
    return p.op("Add", y, _per_channel(p, y))


@pattern()
def conv_scale(p: PatternBuilder) -> Tensor:
    y = p.drawn("Conv", p.images())
    return p.op("Mul", y, _per_channel(p, y))


@pattern()
def conv_activation(p: PatternBuilder) -> Tensor:
    return activation(p, p.drawn("Conv", p.images()), "Clip")


@pattern()
def conv_add_activation(p: PatternBuilder) -> Tensor:
    y = plain_conv(p, p.images(), p.draw.size(1, 17), bias=p.usually("no bias", True, False))
    return activation(p, p.op("Add", y, p.input(y.shape)), "Clip")


def _padded(p: PatternBuilder, x: Tensor) -> Tensor:
    before, after = (p.draw.integers(x.rank - 2, low, 1) for low in (0, 1))
    before[0] = p.usually("another pad", before[0], -1, 3)
    outer = p.usually("pads on the batch or the channels", [0, 0], [0, 1], [1, 0])
    mode = p.usually("another mode", None, "edge", "reflect")
    if mode and (before[0] not in (0, 1) or any(outer) or min(x.shape[2:]) < 2):
        mode = None
    value = p.draw.one_of((None, 0))
    return p.op("Pad", x, pads=[*outer, *before, 0, 0, *after], constant_value=value, mode=mode)


def _window(p: PatternBuilder, x: Tensor) -> dict[str, object]:
    count = x.rank - 2
    mode = p.usually("automatic padding", None, "VALID", "SAME_UPPER")
    return {
        "kernel_shape": [2] * count,
        "strides": p.draw.integers(count, 1, 2),
        "auto_pad": mode,
        "pads": None if mode else [p.usually("pads of its own", 0, 1)] * 2 * count,
    }


@pattern()
def pad_conv(p: PatternBuilder) -> Tensor:
    x = _padded(p, p.images())
    w = p.weight((p.draw.size(1, 9), x.shape[1], *[2] * (x.rank - 2)))
    return p.op("Conv", x, w, **_window(p, x))


@pattern()
def pad_average_pool(p: PatternBuilder) -> Tensor:
    x = _padded(p, p.images())
    window = _window(p, x)
    rounds_up = not window["auto_pad"] and window["pads"] == [0] * 2 * (x.rank - 2)
    ceil_mode = p.usually("ceil_mode", 0, int(rounds_up))
    return p.op("AveragePool", x, count_include_pad=1, ceil_mode=ceil_mode, **window)


@pattern()
def pad_max_pool(p: PatternBuilder) -> Tensor:
    x = _padded(p, p.images())
    return p.op("MaxPool", x, **_window(p, x))


@pattern()
def conv_block(p: PatternBuilder) -> Tensor:
    """Two convolutions in whole blocks of channels, between which a packed layout should last."""
    channels = p.usually("channels that fill no block", 16, 8, 20)
    x = p.op("Relu", plain_conv(p, p.images((16, 32)), channels, bias=p.draw.chance()))
    y = plain_conv(p, x, channels)
    kind = p.draw.one_of(("Add", "Mul", "BatchNormalization", "GlobalAveragePool"))
    kind = p.usually("another end", kind, "Concat", "MaxPool", "AveragePool", "Resize", "Transpose")
    if kind in ("Add", "Mul"):
        is_pooled = p.usually("a pooled operand", False, True)
        return p.op(kind, y, p.op("GlobalAveragePool", x) if is_pooled else x)
    if kind == "Concat":
        return p.op(kind, y, x, axis=1)
    return batch_norm(p, y) if kind == "BatchNormalization" else p.drawn(kind, y)


@pattern()
def affine_conv(p: PatternBuilder) -> Tensor:
    """A scale and a shift before a convolution, which its padding must not get."""
    x = p.images()
    factor, shift = (_per_channel(p, x) if p.draw.chance() else number for number in (0.5, 2))
    y = p.op("Add", p.op("Mul", x, factor), shift)
    return plain_conv(p, y, p.draw.size(1, 9), bias=p.draw.chance())
