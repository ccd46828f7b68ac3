"""The operators of ai.onnx.ml. Their weights are attributes, which shaking an operand misses."""

import math

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.bounds.sampled import sampled
from autoscan.oracle.corrections import ml_svm
from autoscan.oracle.corrections.ml_predictors import (
    SCORERS,
    Scores,
    scores_of,
    transform_of,
    transformed,
)
from autoscan.oracle.estimate import Datum
from autoscan.oracle.precision import FLOAT32, distance, magnitude, precision_of
from autoscan.values import Array

_FUNCTION_ROUNDINGS = 32
# The text gives no formula. The known implementations share an approximation that is this good.
_PROBIT_ERROR = 3e-3


@rule(*SCORERS)
def predicted(call: Call) -> list[Datum]:
    scores = scores_of(call.op_type, call.args[0], call.operands[0].radius, call.kernel.attributes)
    if scores is None:
        return sampled(call)
    unit = precision_of(call.dtypes[-1]).unit
    error = _error_of(scores, unit)
    after = _through(transform_of(call.kernel.attributes), scores.value, error, unit)
    if not call.op_type.endswith("Classifier"):
        return call.plain([after])
    least = (scores.value - error).max(1, keepdims=True)
    has_one_winner = (scores.value + error >= least).sum(1) == 1
    return call.plain([np.where(has_one_winner, 0.0, np.inf), after])


@rule("ai.onnx.ml.SVMClassifier")
def classified_by_pairs(call: Call) -> list[Datum]:
    attributes, unit = call.kernel.attributes, precision_of(FLOAT32).unit
    decisions = ml_svm.decisions(call.args[0], call.operands[0].radius, attributes)
    if decisions is None:
        return sampled(call)
    error = _error_of(decisions, unit)
    is_sure = (np.abs(decisions.value) > error).all(1)
    scores = ml_svm.scores_from(decisions.value, attributes)
    if attributes.get("prob_a"):
        # The classes' probabilities come from an iteration, which may stop a step later or go on.
        later = [ml_svm.scores_from(decisions.value, attributes, s) for s in (1.1, 0.9, 1e-6)]
        stopping = np.max([distance(each, scores) for each in later], (0, 2))
        # A pair's probability moves by a quarter of its logit, the classes' by a few times that.
        logits = error * np.abs(attributes["prob_a"]) + _FUNCTION_ROUNDINGS * unit
        error = np.broadcast_to((stopping + logits.sum(1))[:, None], scores.shape)
    after = _through(transform_of(attributes), scores, np.broadcast_to(error, scores.shape), unit)
    return call.plain([np.where(is_sure, 0.0, np.inf), after])


def _error_of(scores: Scores, unit: float) -> Array:
    # Many like terms, such as the votes of a forest, may all round one way.
    roundings = 4 + max(4 * math.sqrt(scores.count), scores.count / 2)
    carried = np.nan_to_num(scores.carried, nan=np.inf, posinf=np.inf)
    return np.asarray(carried + roundings * unit * scores.size)


def _through(transform: str, scores: Array, error: Array, unit: float) -> Array:
    if transform == "NONE":
        return error
    result = transformed(scores, transform)
    # Even for float64, implementations transform in float32.
    own = _FUNCTION_ROUNDINGS * max(unit, precision_of(FLOAT32).unit) * (magnitude(result) + 0.25)
    if transform.startswith("SOFTMAX"):
        error = error + unit * magnitude(scores)
        moved = magnitude(result) * np.expm1(2 * error.max(1, keepdims=True))
        if transform == "SOFTMAX_ZERO":
            unsure = ((np.abs(scores) <= error + 1e-7) & (error > 0)) | np.isnan(result)
            moved = np.where(unsure.any(1, keepdims=True), np.inf, moved)
        return np.asarray(moved + own)
    if transform == "PROBIT":  # it starts from 2 * score - 1, which rounds a small score away
        error = error + precision_of(FLOAT32).unit
    ends = (distance(transformed(scores + e, transform), result) for e in (-error, error))
    moved = np.where(np.isinf(error), np.inf, np.maximum(*ends))
    if transform == "PROBIT":
        moved = np.where(
            np.isfinite(result), moved + _PROBIT_ERROR * (magnitude(result) + 0.5), np.inf
        )
    return np.asarray(moved + own)


@rule("ai.onnx.ml.Scaler")
def scaled(call: Call) -> list[Datum]:
    """An integer or a float64 may be rounded to float32 before the offset is taken off."""
    scale = np.abs(call.named.get("scale") or 1.0)
    own = call.rounding(magnitude(call.args[0]) * scale + magnitude(call.results[0]), 4)
    return call.plain([own + call.operands[0].radius * scale])


@rule(*(f"ai.onnx.ml.{name}" for name in ("Binarizer", "Imputer", "LabelEncoder", "OneHotEncoder")))
def looked_up(call: Call) -> list[Datum]:
    """Nothing is rounded, so a value that equals a key or a threshold has one right result."""
    return sampled(call) if call.inexact else call.plain()


@rule("ai.onnx.ml.ZipMap")
def zipped(call: Call) -> list[Datum]:
    keys = call.named.get("classlabels_strings") or call.named["classlabels_int64s"]
    errors = call.rerun({0: call.error(0)}) if call.inexact else ()
    return call.plain(errors, keys=tuple(sorted(keys)))
