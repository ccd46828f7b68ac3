"""Products as two factors that broadcast to the result's elements and, last, to their terms."""

import functools
import math
import string

import numpy as np

from autoscan.oracle.bounds.call import Call
from autoscan.values import Array


def of_matrices(a: Array, b: Array) -> tuple[Array, Array]:
    a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    return a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :]


def of_convolution(call: Call) -> tuple[Array, Array]:
    """As [batch, group, filter, place, term]. Kernels with a single 1 unfold the input."""
    (x, w), group = call.args[:2], call.named["group"]
    kernel, is_transposed = w.shape[2:], call.op_type == "ConvTranspose"
    taps = math.prod(kernel)
    ones = np.eye(taps).reshape((1, taps, *kernel) if is_transposed else (taps, 1, *kernel))
    channels = x.reshape(-1, 1, *x.shape[2:])
    operands = {0: np.where(np.isfinite(channels), channels, 0.0), 1: ones, 2: None}
    (columns,) = call.rerun(operands, attributes=call.named["attributes"] | {"group": 1})
    depth = x.shape[1] // group * taps
    filters = w.reshape(group, len(w) // group, w.shape[1], taps)
    filters = filters.swapaxes(1, 2) if is_transposed else filters
    columns = columns.reshape(len(x), group, 1, depth, -1).swapaxes(3, 4)
    return columns, filters.reshape(1, group, -1, 1, depth)


def of_einsum(call: Call) -> tuple[Array, Array]:
    left, arrow, right = call.named["equation"].replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in left)
    pairs = list(zip(left.split(","), call.args, strict=True))
    ranks = [x.ndim - len(given) + len("...") if "..." in given else 0 for given, x in pairs]
    batch = spare[: max(ranks)]
    labels = [g.replace("...", batch[len(batch) - n :]) for (g, _), n in zip(pairs, ranks)]  # noqa: B905
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    kept = right.replace("...", batch) if arrow else batch + "".join(once)
    order = list(dict.fromkeys(kept + "".join(labels)))

    def arranged(own: str, x: Array) -> Array:
        x = np.einsum(f"{own}->{''.join(letter for letter in order if letter in own)}", x)
        return np.expand_dims(x, [at for at, letter in enumerate(order) if letter not in own])

    first, *others = map(arranged, labels, call.args)
    rest = functools.reduce(np.multiply, others, np.ones([1] * len(order)))
    summed = np.broadcast_shapes(first.shape, rest.shape)[len(kept) :]

    def flattened(x: Array) -> Array:
        outer = x.shape[: len(kept)]
        return np.broadcast_to(x, outer + summed).reshape(*outer, -1)

    return flattened(first), flattened(rest)
