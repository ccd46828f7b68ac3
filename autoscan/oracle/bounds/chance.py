"""Random operators. Any one element may be anything, so a law judges them all together."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from autoscan.oracle.bounds.call import Call, rule
from autoscan.oracle.estimate import Datum, Estimate, Law
from autoscan.oracle.precision import FLOAT32, distance, magnitude, precision_of, real
from autoscan.values import Array, Value

_FALSE_ALARM = 1e-11  # of each test; a law makes up to three
_NORMAL_REACH = 9.5  # deviations; a billion samples pass it with that chance


def _allowance(count: float, tests: int = 1) -> float:
    """For a mean of `count` samples in [0, 1] (Hoeffding), or their distribution (DKW)."""
    return math.sqrt(math.log(2 * tests / _FALSE_ALARM) / (2 * count))


def _unit(call: Call) -> float:
    """Generators commonly draw float32, whatever the result's type."""
    return max(call.precision.unit, precision_of(FLOAT32).unit)


def _governed(call: Call, law: Law, index: int = 0) -> Estimate:
    return replace(call.estimate(np.inf, index), law=None if call.inexact else law)


def _continuous(
    call: Call, name: str, low: float, high: float, width: float, cdf: Callable[[Array], Array]
) -> Estimate:
    blur = 4 * _unit(call) * max(abs(low), abs(high))

    def law(actual: Array, _: Mapping[str, Value]) -> str | None:
        sample = np.sort(real(actual), axis=None)
        outside = sample[~((sample >= low - blur) & (sample <= high + blur))]
        if outside.size:
            return f"holds {outside[0]:g}, which {name} does not give"
        if width <= 2 * blur:
            return None
        count = sample.size
        if sample[0] == sample[-1] and (2 * blur / width) ** (count - 1) < _FALSE_ALARM:
            return f"is {sample[0]:g} in all {count} elements, expected {name}"
        ranks = np.arange(count) / count
        gap = max(
            (ranks + 1 / count - cdf(sample + blur)).max(), (cdf(sample - blur) - ranks).max()
        )
        if gap > _allowance(count):
            return f"is not {name}: the distributions differ by {gap:.3f} in {count:,} samples"
        return None

    return _governed(call, law)


def _regardless_of_values(call: Call) -> Call:
    return replace(call, operands=[])


@rule("RandomUniform", "RandomUniformLike")
def uniform(call: Call) -> Estimate:
    low, high = sorted((call.named["low"], call.named["high"]))
    return _continuous(
        _regardless_of_values(call),
        f"a uniform distribution on [{low:g}, {high:g}]",
        low,
        high,
        high - low,
        lambda x: np.clip((x - low) / (high - low), 0, 1),
    )


@rule("RandomNormal", "RandomNormalLike")
def normal(call: Call) -> Estimate:
    import scipy.special  # slow to import

    mean, scale = call.named["mean"], abs(call.named["scale"])
    return _continuous(
        _regardless_of_values(call),
        f"a normal distribution with mean {mean:g} and deviation {scale:g}",
        mean - _NORMAL_REACH * scale,
        mean + _NORMAL_REACH * scale,
        scale,
        lambda x: scipy.special.ndtr((x - mean) / scale),
    )


def _coin_flips(ones: Array, chances: Array, unit: float, what: str) -> str | None:
    # Likely and unlikely flips are counted apart, or a law turned upside down could pass.
    for group in (chances < 0.5, chances >= 0.5):
        count, seen, due = int(group.sum()), int(ones[group].sum()), chances[group].sum()
        if count and abs(seen - due) / count > _allowance(count) + 2 * unit:
            return f"{what} {seen:,} of {count:,} elements, expected about {due:,.0f}"
    return None


@rule("Bernoulli")
def bernoulli(call: Call) -> Estimate:
    chances, unit = call.args[0], precision_of(call.named["dtypes"][0]).unit

    def law(actual: Array, _: Mapping[str, Value]) -> str | None:
        sample = real(actual)
        possible = ((sample == 0) & (chances != 1)) | ((sample == 1) & (chances != 0))
        if not possible.all():
            value, chance = sample[~possible][0], chances[~possible][0]
            return f"holds {value:g} where the probability of 1 is {chance:g}"
        return _coin_flips(sample == 1, chances, unit, "is 1 in")

    return _governed(call, law)


@rule("Multinomial")
def multinomial(call: Call) -> Estimate:
    logits, unit = call.args[0], precision_of(call.named["dtypes"][0]).unit

    def law(actual: Array, _: Mapping[str, Value]) -> str | None:
        classes = logits.shape[1]
        outside = actual[(actual < 0) | (actual >= classes)]
        if outside.size:
            return f"holds {outside[0]}, and there are {classes} classes"
        for row, (sample, scores) in enumerate(zip(actual, logits, strict=True)):
            chances = np.exp(scores - scores.max())
            chances /= chances.sum()
            if (chances[sample] < _FALSE_ALARM / (actual.size * classes)).any():
                return f"holds in row {row} a class whose probability is next to 0"
            seen = np.bincount(sample, minlength=classes) / sample.size
            gap = np.abs(np.cumsum(seen - chances)).max()
            if gap > _allowance(sample.size, len(actual)) + (classes + 8) * unit:
                return f"does not follow row {row}: the distributions differ by {gap:.3f}"
        return None

    return _governed(call, law)


@rule("Dropout")
def dropout(call: Call) -> list[Datum]:
    ratio = 0.5 if call.arg(1) is None else call.args[1].item()
    if set(call.inexact) - {0}:
        return call.all_open()
    if call.arg(2) is None or not call.args[2].item() or ratio == 0:
        return call.plain([call.error(0)])
    kept, names = call.args[0] / (1 - ratio), call.kernel.node.output
    unit = max(_unit(call), *(precision_of(d).unit for d in call.named["dtypes"][:2] if d))
    bound = call.rounding(magnitude(kept), 4 * unit / call.precision.unit / (1 - ratio))
    # Dropping by multiplication leaves NaN of what isn't finite.
    telling = (magnitude(kept) > bound) & (magnitude(kept) + bound < call.precision.largest)

    def of_output(actual: Array, outputs: Mapping[str, Value]) -> str | None:
        stays, gone = distance(actual, kept) <= bound, real(actual) == 0
        wrong = ~stays & ~gone & (telling | (kept == 0))
        if wrong.any():
            return f"holds {actual[wrong][0]!s}, expected 0 or {kept[wrong][0]:g}"
        mask = outputs.get(names[1]) if len(names) > 1 else None
        if isinstance(mask, np.ndarray) and (mask != stays)[telling].any():
            return f"does not keep the elements that {names[1]} marks"
        return of_mask(np.asarray(stays)[telling], outputs)

    def of_mask(actual: Array, _: Mapping[str, Value]) -> str | None:
        return _coin_flips(actual, np.full(actual.shape, 1 - ratio), unit, "keeps")

    laws = (of_output, of_mask)[: len(call.results)]
    return [_governed(call, law, index) for index, law in enumerate(laws)]
