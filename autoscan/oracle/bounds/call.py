"""What a rule for bounds is given, and the table of rules."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoscan.oracle.estimate import Datum, Estimate, is_exact
from autoscan.oracle.kernel import Kernel
from autoscan.oracle.precision import FLOAT32, DType, Precision, is_real, magnitude, precision_of
from autoscan.values import Array

_FEW_TERMS = 8  # up to here, the first bound of a sum covers its worst case
_RELAXED_ROUNDINGS = 2.0**14  # OpenCL's relaxed functions may be 8192 ulp off
# These need no more than a division or a square root, which stay as exact as they were.
_PLAIN = frozenset(
    """Div Reciprocal Sqrt Softsign LeakyRelu HardSigmoid HardSwish Shrink Mod Sum Mean ReduceL2
    ReduceSumSquare""".split()  # noqa: SIM905
)


@dataclass
class SecondLook:
    """Some bounds are quick, and hold for most data. Slower ones decide before anyone is blamed."""

    is_on: bool = False
    reach: float = 0.0  # how many times as wide it might make a bound; 0 if it would change none

    def at(self, reach: float) -> bool:
        """Notes that a rule has a slower bound, and says whether to derive it."""
        self.reach = max(self.reach, reach)
        return self.is_on


@dataclass(frozen=True)
class Call:
    """One node with its operands and its true results."""

    kernel: Kernel
    named: dict[str, Any]  # attributes, and what else a correction may ask for
    operands: list[Any]  # of Datum
    args: list[Any]  # the operands' values, in float64
    results: list[Any]
    dtypes: list[DType]  # of the results
    independent: bool
    doubts: list[str]
    allow: Collection[str]  # the liberties that the device takes
    look: SecondLook

    @property
    def op_type(self) -> str:
        return self.kernel.op_type

    @property
    def is_real(self) -> bool:
        return is_real(self.dtypes[0])

    @property
    def precision(self) -> Precision:
        return self.precision_of(self.dtypes[0])

    def precision_of(self, dtype: DType) -> Precision:
        return precision_of(dtype, "flush_to_zero" in self.allow)

    @property
    def function_roundings(self) -> float:
        """How many roundings a library function, or a formula of a few steps, is worth.

        OpenCL allows its least exact functions 16 ulp in float32. Narrow types call the float32
        function, and so only round between the steps.
        """
        if "fast_math" in self.allow and self.dtypes[0] == FLOAT32 and self.op_type not in _PLAIN:
            return _RELAXED_ROUNDINGS * (2 if self.op_type in ("Sin", "Cos") else 1)
        return 8.0 if self.precision.narrow else 32.0

    @property
    def inexact(self) -> list[int]:
        return [index for index, operand in enumerate(self.operands) if not is_exact(operand)]

    def looks_at_terms(self, count: int, precision: Precision | None = None) -> bool:
        """Whether this is the second look at a sum of so many terms."""
        is_narrow = (precision or self.precision).narrow
        return count > _FEW_TERMS and self.look.at(math.inf if is_narrow else count)

    def arg(self, index: int) -> Any:
        return self.args[index] if index < len(self.args) else None

    def error(self, index: int) -> Any:
        operand = self.operands[index] if index < len(self.operands) else None
        return None if operand is None else operand.error

    def rerun(self, changes: dict[int, Any], **attributes: Any) -> list[Any]:
        """The results with other values for some operands. Only corrections see `attributes`."""
        args = [
            np.asarray(new) if isinstance(new := changes.get(index, arg), np.generic) else new
            for index, arg in enumerate(self.args)
        ]
        return self.kernel.run(args, self.named | attributes)[0]

    def with_result(self, result: Array) -> "Call":
        return replace(self, results=[result])

    def combine(self, errors: Iterable[Any]) -> Any:
        """The bound of a sum of errors; None if there are none."""
        present = [error for error in errors if error is not None]
        if len(present) < 2:
            return present[0] if present else None
        if self.independent:
            return np.sqrt(functools.reduce(np.add, map(np.square, present)))
        return functools.reduce(np.add, present)

    def rounding(self, size: Array, count: float | Array = 1.0) -> Array:
        """The error of `count` roundings of numbers of this size."""
        precision = self.precision
        return count * precision.unit * size + 2 * precision.underflow * (size > 0)

    def estimate(self, error: Any, index: int = 0, reach: Any = None, **traits: Any) -> Estimate:
        """Result `index` with this error, where NaN too means that anything goes.

        `reach` is the part of the error that arises before the last rounding, if that is known.
        """
        value, dtype = self.results[index], self.dtypes[index]
        if error is not None:
            error = np.asarray(error, np.float64)
            if error.shape != value.shape:
                error = np.broadcast_to(error, value.shape)
            worst = error.max(initial=0.0)
            if np.isnan(worst):
                error = np.where(np.isnan(error), np.inf, error)
            if worst == 0:
                error = None
            elif is_real(dtype) and "stored_error" not in traits:
                error, traits["stored_error"] = _overflow(
                    value, error, error if reach is None else reach, dtype
                )
        return Estimate(value, dtype, error, **traits)

    def plain(self, errors: Sequence[Any] = (), **traits: Any) -> list[Datum]:
        """All results, sequences included, with these errors or none."""
        outputs: list[Datum] = []
        for index, (result, dtype) in enumerate(zip(self.results, self.dtypes, strict=True)):
            error = errors[index] if index < len(errors) else None
            if isinstance(result, list):
                parts = error if isinstance(error, list) else [error] * len(result)
                outputs.append(
                    [
                        Estimate(item, dtype, _spread(part, item), **traits)
                        for item, part in zip(result, parts, strict=True)
                    ]
                )
            else:
                outputs.append(None if result is None else self.estimate(error, index, **traits))
        return outputs

    def all_open(self) -> list[Datum]:
        return self.plain([np.inf] * len(self.results))


def _spread(error: Any, value: Array) -> Array | None:
    return np.broadcast_to(error, value.shape) if error is not None and np.any(error) else None


def _overflow(value: Array, error: Array, reach: Any, dtype: DType) -> tuple[Array, Array | None]:
    """Past the type's range, later nodes may see infinity or, if they are fused, the number."""
    precision = precision_of(dtype)
    if max(value.max(), -value.min()) + np.max(reach) <= precision.largest:
        return error, None
    # Up to half an ulp past the largest number still rounds to it.
    excess = magnitude(value) - precision.largest - precision.largest * (precision.unit / 2)
    beyond = excess + reach >= 0
    if not beyond.any():
        return error, None
    borderline = beyond & ~(excess > error)
    return np.where(beyond, np.inf, error), np.where(borderline, np.inf, error)


Rule = Callable[[Call], Estimate | list[Datum]]
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register
