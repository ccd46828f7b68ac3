"""Attention and the recurrent operators: what shaking their operands does not show."""

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.corrections.attention import attention
from autoscan.oracle.estimate import Datum, Estimate, update
from autoscan.oracle.precision import FLOAT32, distance, magnitude, precision_of
from autoscan.values import Array

_SCORE_ROUNDINGS = 2
_MANY_PAIRS = 16  # of shakes, at a second look
_BOUNDED = frozenset({"sigmoid", "tanh", "hardsigmoid", "softsign", "scaledtanh"})
_HEADROOM = 2  # a partial sum may overflow although the whole sum does not
_SCALE_ERROR = 6 * precision_of(FLOAT32).unit  # the function body computes the scale in float32


def _widened(outputs: list[Datum], errors: list[Array | float]) -> list[Datum]:
    return [
        output.widened(error) if isinstance(output, Estimate) else output
        for output, error in zip(outputs, errors, strict=False)
    ]


@rule("Attention")
def scores_are_rounded(call: Call) -> list[Datum]:
    """A score's error is relative to its terms, and becomes a relative error of its weight."""
    settings = call.named["attributes"]
    sizes = [
        magnitude(x) if i in (0, 1, 2, 4, 5) and x is not None else x
        for i, x in enumerate(call.args)
    ]
    _, _, values, terms = attention(*sizes, attributes=settings | {"qk_matmul_output_mode": 0})
    weights = attention(*call.args, attributes=settings | {"qk_matmul_output_mode": 3})[3]
    weights = magnitude(weights)
    of_scores = (_SCORE_ROUNDINGS * call.precision.unit + _SCALE_ERROR) * terms
    shares = weights * of_scores
    of_weights = shares * (1 - 2 * weights) + weights * shares.sum(-1, keepdims=True)
    of_weights = np.clip(of_weights, 0, 1)
    of_y = of_weights @ values.repeat(weights.shape[1] // values.shape[1], axis=1)
    if call.args[0].ndim == 3:
        of_y = of_y.swapaxes(1, 2).reshape(call.results[0].shape)
    exposed = of_weights if settings["qk_matmul_output_mode"] == 3 else of_scores
    return _widened(sampled(call), [of_y, 0.0, 0.0, exposed])


@rule("RNN", "GRU", "LSTM")
def activations_are_approximated(call: Call) -> list[Datum]:
    """A saturated activation ignores its operand's error, but has its own for later steps."""
    if not call.kernel.corrections:
        return sampled(call)
    size = call.precision.unit * (1 if call.precision.narrow else call.function_roundings / 4)
    random = np.random.default_rng(0)
    # An error of one sign may cancel between two steps. One whose sign alternates then adds up.
    offsets = (
        lambda shape, time: size,
        lambda shape, time: size * (-1) ** time,
        lambda shape, time: random.choice((-size, size), shape),
    )
    moved = [map(distance, call.rerun({}, offset=offset), call.results) for offset in offsets]
    errors: list[Array | float] = [
        np.maximum(steady, alternating) + mixed
        for steady, alternating, mixed in zip(*moved, strict=True)
    ]
    if call.op_type != "RNN" or call.args[0].shape[call.named.get("layout", 0)] > 1:
        # What is past the type's range is infinite in the next step, which may make it NaN.
        marked = call.rerun({}, largest=call.precision.largest / _HEADROOM)
        errors = [
            np.where(np.isnan(mark) & ~np.isnan(y), np.inf, error)
            for error, y, mark in zip(errors, call.results, marked, strict=True)
        ]
    # Errors that grow from step to step have a long tail, which few samples miss.
    outputs = sampled(call, _MANY_PAIRS) if call.look.at(_MANY_PAIRS) else sampled(call)
    outputs = _widened(outputs, errors)
    if _BOUNDED.issuperset(name.lower() for name in call.named.get("activations") or ()):
        return outputs
    return [update(_open_if_lost, output) for output in outputs]


def _open_if_lost(state: Estimate) -> Estimate:
    """Once an unbounded activation has grown an error past the state itself, it may overflow."""
    radius = magnitude(state.radius)
    return state.opened(radius > np.maximum(magnitude(state.value), 1))
