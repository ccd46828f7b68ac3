"""Windows and Fourier transforms."""

import numpy as np

from autoscan.ops import DoesNotFit, NodeBuilder, spec
from autoscan.programs.data import Values
from autoscan.programs.schemas import NEWEST_OPSET

_FLOAT32 = np.dtype("float32")


@spec("HannWindow", "HammingWindow", "BlackmanWindow", typed_by="output")
def window(node: NodeBuilder) -> None:
    # A symmetric window divides by its length less one.
    periodic = node.maybe("periodic", [1, 0], 1)
    node.literal("size", node.draw.size(1 if periodic else 2))
    node.set_or_default("output_datatype", node.dtype, _FLOAT32)
    node.maybe("alpha", [0.54, 0.5, 3.0], 0.54)
    node.maybe("beta", [0.46, 0.5, 0.0], 0.46)


def _samples(node: NodeBuilder) -> Values:
    """One NaN or infinity leaves a whole spectrum open, so they are rare."""
    return Values(special=node.draw.chance(0.2))


@spec("DFT")
def dft(node: NodeBuilder) -> None:
    draw = node.draw
    if node.is_free:
        least = 1 if node.version >= 20 else 2  # version 17 has a batch axis
        signal = draw.shape(draw.integer(least, 3), min_size=1, max_elements=520)
        x = node.input("input", [*signal, draw.integer(1, 2)], values=_samples(node))
    else:
        x = node.input("input", rank=(3, 4), min_size=1)
    if x.shape[-1] > 2:
        raise DoesNotFit("the last axis holds the real and imaginary parts")
    axis = draw.integer(0, x.rank - 2)
    default = x.rank - 2 if node.version >= 20 else 1
    if axis != default or draw.chance():
        node.set("axis", draw.signed(axis, x.rank))
    inverse = node.maybe("inverse", [0, 1], 0)
    # One side is what a real signal gives, and what the inverse makes a real signal from.
    # Before 1.24, onnx's inference may reject the latter.
    may_be_onesided = x.shape[-1] == 1 + inverse and not (inverse and NEWEST_OPSET < 29)
    onesided = node.maybe("onesided", [0, 1] if may_be_onesided else [0], 0)
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    if length == 0 or draw.chance(0.4):
        given = draw.integer(1, length + 4)
        node.note("cuts the signal", given < length)
        node.note("pads the signal", given > length)
        node.literal("dft_length", length := given)
    node.note("length is a power of two", length & (length - 1) == 0)


@spec("STFT")
def stft(node: NodeBuilder) -> None:
    draw = node.draw
    length, parts = draw.size(1, 65) + draw.one_of([0, 8]), draw.one_of([1, 1, 2])
    node.input("signal", [draw.integer(1, 3), length, parts], values=_samples(node))
    node.literal("frame_step", draw.integer(1, 9))
    frame = draw.integer(1, length)
    if draw.chance(0.6):
        node.input("window", [frame], values=_samples(node))
    if draw.chance(0.7):
        node.literal("frame_length", frame)
    node.set_or_default("onesided", draw.integer(0, 1) if parts == 1 else 0, 1)


@spec("MelWeightMatrix", typed_by="output")
def mel_weight_matrix(node: NodeBuilder) -> None:
    draw = node.draw
    node.literal("num_mel_bins", draw.integer(1, 10))
    node.literal("dft_length", draw.one_of([16, 15, 32, 64, 255, 400]))
    rate = draw.one_of([8192, 16384, 32768])
    node.literal("sample_rate", rate)
    node.literal("lower_edge_hertz", draw.one_of([0, 20, 300]))
    node.literal("upper_edge_hertz", rate * draw.one_of([0.5, 0.375, 0.25]))
    node.set_or_default("output_datatype", node.dtype, _FLOAT32)
