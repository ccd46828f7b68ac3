"""Expected results that came with a model, as in ONNX's test data."""

from collections.abc import Sequence

import numpy as np

from autoscan.oracle.results import Expectation, Expected, Tolerance
from autoscan.values import BFLOAT16, Array, Value, as_tensor, tensors_in

# Those of ONNX's own test runner.
DEFAULT_TOLERANCE = Tolerance(atol=1e-7, rtol=1e-3)
_BFLOAT16_RTOL = 2**-6


def stored_expectation(names: Sequence[str], outputs: Sequence[Value]) -> Expectation:
    """It has no bounds, so compare it with a tolerance. No witness can speak against it."""

    def tensor(item: Array) -> Expected:
        value, keys = as_tensor(item), tuple(sorted(item)) if isinstance(item, dict) else None
        bound, mask = np.broadcast_to(0.0, value.shape), np.zeros(value.shape, bool)
        return Expected(value, bound, mask, keys=keys)

    def entry(value: Value) -> Expected | list[Expected] | None:
        if value is None:
            return None
        return list(map(tensor, value)) if isinstance(value, list) else tensor(value)

    return Expectation(list(names), list(map(entry, outputs)), from_spec=True)


def tolerance_for(outputs: Sequence[Value], given: Tolerance = DEFAULT_TOLERANCE) -> Tolerance:
    if any(tensor.dtype == BFLOAT16 for value in outputs for tensor in tensors_in(value)):
        return Tolerance(given.atol, max(given.rtol, _BFLOAT16_RTOL))
    return given
