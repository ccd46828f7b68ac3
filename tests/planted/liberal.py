"""Correct devices that take a liberty: `options = {way = "fft"}`. `factor` scales the result.

The convolutions take one Conv of 3×3 kernels with no attributes, and round every step.
"""

import numpy as np
import onnx
import scipy.fft
from planted import faulty_backend

POINTS = {"winograd2": [0, 1, -1], "winograd4": [0, 1, -1, 2, -2]}
POINTS["winograd6"] = [*POINTS["winograd4"], 0.5, -0.5]


def toom_cook(points):
    """The matrices of F(m, 3) for these points and infinity."""

    def powers(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    size = len(points) + 1
    data = np.linalg.inv(powers(size)).T
    scale = np.abs(data).max(1, keepdims=True)
    return powers(size - 2).T, powers(3) * scale, data / scale


def winograd(x, w, points):
    out, kernel, data = (matrix.astype(x.dtype) for matrix in toom_cook(points))
    step, (height, width) = len(out), (size - 2 for size in x.shape[2:])
    x = np.pad(x, [(0, 0), (0, 0), (0, -height % step), (0, -width % step)])
    tiles = np.lib.stride_tricks.sliding_window_view(x, (step + 2, step + 2), (2, 3))
    tiles, filters = data @ tiles[:, :, ::step, ::step] @ data.T, kernel @ w @ kernel.T
    total = sum(tiles[:, None, c] * filters[:, c, None, None] for c in range(x.shape[1]))
    y = (out @ total @ out.T).swapaxes(3, 4)
    return y.reshape(*y.shape[:2], y.shape[2] * step, -1)[..., :height, :width]


def fft(x, w):
    spectra = (scipy.fft.rfft2(each, x.shape[2:]) for each in (x, w[..., ::-1, ::-1]))
    y = scipy.fft.irfft2(np.einsum("ncij,ocij->noij", *spectra), x.shape[2:])
    return y[..., 2:, 2:].astype(x.dtype)


def convolve(way, x, w):
    return fft(x, w) if way == "fft" else winograd(x, w, POINTS[way])


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, x.dtype.type(0), x)


def cut_off(x):
    """To the 10 bits of TF32."""
    return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def in_one_pass(x, scale):
    mean = x.mean(-1, keepdims=True)
    variance = np.square(x).mean(-1, keepdims=True) - np.square(mean)
    return (x - mean) / np.sqrt(variance + x.dtype.type(1e-5)) * scale


class Prepared:
    def __init__(self, model, way, factor):
        self.model, self.way, self.factor = model, way, factor

    def run(self, inputs):
        if self.way == "fft" or self.way in POINTS:
            weights = map(onnx.numpy_helper.to_array, self.model.graph.initializer)
            y = convolve(self.way, *inputs, *weights)
        elif self.way == "one_pass":
            y = in_one_pass(*inputs)
        else:
            before = {"flush": flushed, "tf32": cut_off}.get(self.way, np.asarray)
            after = {"flush": flushed, "relaxed": cut_off}.get(self.way, np.asarray)
            y = after(faulty_backend.prepare(self.model).run(list(map(before, inputs)))[0])
        return [y * y.dtype.type(self.factor)]


def prepare(model, way, factor=1.0):
    return Prepared(model, way, factor)
