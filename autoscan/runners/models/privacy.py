"""A failure is saved to be published, so it keeps a user's values only if it needs them."""

import numpy as np
import onnx
from onnx import numpy_helper

from autoscan.engine.core import Engine
from autoscan.oracle.accuracy import root_mean_square
from autoscan.oracle.precision import is_real, is_text, magnitude
from autoscan.programs.surgery import looks_like_a_shape
from autoscan.programs.weights import all_tensors
from autoscan.records.checks import Case, Check, EarlierRun
from autoscan.triage.signature import fails_alike
from autoscan.values import Array, Feeds, tensors_in

WEIGHTS, DATA = "weights", "data"


def users_values(check: Check) -> tuple[str, ...]:
    """Which kinds it holds. A single number or a shape belongs to the graph."""
    has_weights = any(map(_is_weight, all_tensors(check.case.model)))
    has_data = any(tensor.size for value in check.inputs.values() for tensor in tensors_in(value))
    return (WEIGHTS,) * has_weights + (DATA,) * has_data


def with_made_up_values(engine: Engine, check: Check) -> tuple[Check, tuple[str, ...]]:
    """The same failure with as few of the user's values as it takes, and the kinds that stay."""
    held = users_values(check)
    if check.case.stored:  # results that came with the model fit its own values alone
        return check, held
    for kinds in dict.fromkeys([held, *((kind,) for kind in held)]) if held else ():
        with engine.repeating(bool(check.varies)):
            tried = _made_up(engine, check, kinds)
        if fails_alike(tried, check):
            return tried, tuple(kind for kind in held if kind not in kinds)
    return check, held


def _made_up(engine: Engine, check: Check, kinds: tuple[str, ...]) -> Check:
    case, random = check.case, np.random.default_rng(0)
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for tensor in filter(_is_weight, all_tensors(model)) if WEIGHTS in kinds else ():
        made_up = _like(numpy_helper.to_array(tensor), random)
        tensor.CopyFrom(numpy_helper.from_array(made_up, tensor.name))

    def inputs_like(inputs: Feeds) -> Feeds:
        tensors = {name: [_like(t, random) for t in tensors_in(v)] for name, v in inputs.items()}
        made_up: Feeds = {
            name: tensors[name][0] if isinstance(value, np.ndarray) else value and tensors[name]
            for name, value in inputs.items()
        }
        return made_up if DATA in kinds else inputs

    # A run of another build holds another part of the model.
    earlier = tuple(EarlierRun(None, inputs_like(r.inputs)) for r in case.earlier if not r.model)
    other = Case(model, case.options, case.tolerance, case.expected_ops, earlier=earlier)
    return engine.check(other, check.place, inputs_like(check.inputs))


def _is_weight(tensor: onnx.TensorProto) -> bool:
    value = numpy_helper.to_array(tensor)
    return value.size > 1 and not looks_like_a_shape(value)


def _like(value: Array, random: np.random.Generator) -> Array:
    """Noise of about the same size and sign, which tells no more than that."""
    if is_text(value.dtype):
        return np.asarray(random.integers(0, 10, value.shape)).astype(str).astype(value.dtype)
    if not is_real(value.dtype):
        wide = value.astype(np.int64) if value.size else np.zeros(1, np.int64)
        noise = random.integers(min(wide.min(), 0), max(wide.max(), 0), value.shape, endpoint=True)
        return np.asarray(noise).astype(value.dtype)
    noise = random.normal(0, float(f"{root_mean_square(magnitude(value)):.0e}"), value.shape)
    with np.errstate(over="ignore"):
        return np.asarray(noise if (value < 0).any() else np.abs(noise)).astype(value.dtype)
