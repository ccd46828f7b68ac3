"""RNN, GRU and LSTM. `onnx.reference` ignores most of their attributes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoscan.oracle.corrections import Undefined, correction, left_open, other_readings
from autoscan.values import Array

Activation = Callable[[Array], Array]
# An error to add to each activation's result, by shape and time. The bound follows from its effect.
Offset = Callable[[tuple[int, ...], int], Any] | None

# Each function, and the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float | None, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "affine": (lambda x, a, b: a * x + b, (None, None)),
    "leakyrelu": (lambda x, a: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, a: np.where(x < a, 0, x), (1.0,)),
    "scaledtanh": (lambda x, a, b: a * np.tanh(b * x), (None, None)),
    "hardsigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, a: np.where(x < 0, a * np.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(0, x), ()),
}
_CLIPS_STATE = "clips_state"  # no attribute of ONNX's
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _activations(names: list[str], attributes: dict[str, Any]) -> Iterator[Activation]:
    given = [iter(attributes.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(rest, default) for rest, default in zip(given, defaults, strict=False)]
        if None in values:
            raise Undefined(f"{name} has no default for alpha and beta")
        yield lambda x, function=function, values=values: function(x, *values)  # type: ignore[misc]


def _parts(gates: Array, count: int) -> Array:
    return gates.reshape(len(gates), count, gates.shape[1] // count).swapaxes(0, 1)


@dataclass
class _Cell:
    """One direction. A step takes the input's share of the gates, and the state."""

    r: Array
    r_bias: Array
    peepholes: Array | None
    activations: list[Activation]
    attributes: dict[str, Any]
    offset: Offset
    largest: float
    time: int = 0

    def in_range(self, x: Array) -> Array:
        """NaN for what overflows, which shows the bound all that depends on it."""
        if self.largest == np.inf:
            return x
        return np.where(np.isfinite(x) & (np.abs(x) > self.largest), np.nan, x)

    def activate(self, which: int, x: Array) -> Array:
        x, limit = self.in_range(x), self.attributes.get("clip")
        result = self.activations[which](x if limit is None else np.clip(x, -limit, limit))
        return result + self.offset(x.shape, self.time) if self.offset else result

    def rnn(self, fed: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return self.activate(0, fed + h @ self.r.T + self.r_bias), c

    def gru(self, fed: Array, h: Array, c: Array) -> tuple[Array, Array]:
        size = h.shape[1]
        back = h @ self.r.T + self.r_bias
        update, reset = _parts(self.activate(0, (fed + back)[:, :-size]), 2)
        if self.attributes.get("linear_before_reset"):
            kept = reset * back[:, -size:]
        else:
            kept = (reset * h) @ self.r[-size:].T + self.r_bias[-size:]
        new = self.in_range((1 - update) * self.activate(1, fed[:, -size:] + kept))
        return new + self.in_range(update * h), c

    def lstm(self, fed: Array, h: Array, c: Array) -> tuple[Array, Array]:
        i, o, f, new = _parts(fed + h @ self.r.T + self.r_bias, 4)

        def gate(x: Array, which: int, state: Array) -> Array:
            peep = 0 if self.peepholes is None else self.peepholes.reshape(3, -1)[which] * state
            return self.activate(0, x + peep)

        i = gate(i, 0, c)
        f = 1 - i if self.attributes["input_forget"] else gate(f, 2, c)
        c = self.in_range(self.in_range(f * c) + self.in_range(i * self.activate(1, new)))
        return gate(o, 1, c) * (
            self.activate(2, c) if _CLIPS_STATE in self.attributes else self.activations[2](c)
        ), c


@correction(*_DEFAULTS, since=7)
def recurrent(
    *inputs: Any,
    op_type: str,
    attributes: dict[str, Any],
    offset: Offset = None,
    largest: float = np.inf,
) -> tuple[Array, ...]:
    x, w, r, bias, lengths, first_h, first_c, peepholes = inputs + (None,) * (8 - len(inputs))
    batch_first = attributes.get("layout")
    x = x.swapaxes(0, 1) if batch_first else x
    (steps, batch, _), (directions, width, hidden) = x.shape, r.shape
    h, c = (
        np.zeros((directions, batch, hidden))
        if first is None
        else np.array(first.swapaxes(0, 1) if batch_first else first)
        for first in (first_h, first_c)
    )
    bias = np.zeros((directions, 2 * width)) if bias is None else bias
    names = attributes.get("activations") or _DEFAULTS[op_type] * directions
    activations = _activations(names, attributes)
    y = np.zeros((steps, directions, batch, hidden))
    for d in range(directions):
        own = [next(activations) for _ in _DEFAULTS[op_type]]
        peeps = None if peepholes is None else peepholes[d]
        cell = _Cell(r[d], bias[d, width:], peeps, own, attributes, offset, largest)
        step = getattr(cell, op_type.lower())
        fed = x @ w[d].T + bias[d, :width]
        for t in range(steps)[:: -1 if d or attributes["direction"] == "reverse" else 1]:
            cell.time = t
            running = slice(None) if lengths is None else t < lengths
            state = cell.in_range(h[d, running])
            h[d, running], c[d, running] = step(fed[t, running], state, c[d, running])
            y[t, d, running] = h[d, running]
    return (
        (y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)) if batch_first else (y, h, c)
    )


@left_open(*_DEFAULTS, since=7)
def past_the_end(*inputs: Any, layout: int | None, result: Array) -> tuple[Array | None, ...]:
    """The text doesn't say what Y holds after a sequence has ended."""
    if len(inputs) < 5 or inputs[4] is None:
        return ()
    ended = np.arange(result.shape[1 if layout else 0])[:, None] >= inputs[4]
    return (ended.T[:, :, None, None] if layout else ended[:, None, :, None],)


@other_readings("LSTM", since=7)
def clipped_state(*, attributes: dict[str, Any]) -> list[dict[str, Any]]:
    """`clip` applies to "the input of activations", which may or may not take in the cell state."""
    return [{_CLIPS_STATE: True}] if "clip" in attributes else []
