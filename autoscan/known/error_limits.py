"""Which wrong values a known issue excuses: those that look like its own."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from autoscan.errors import UsageError, suggest
from autoscan.oracle import compare
from autoscan.oracle.comparison import is_tensor, tensor_pairs
from autoscan.oracle.precision import distance, is_real, is_text, magnitude, real
from autoscan.places.claims import ML
from autoscan.places.config import ALLOWANCES
from autoscan.programs.views import GraphView, NodeView
from autoscan.records.checks import Check, Verdict
from autoscan.values import Array, tensors_in

_SHARE_KEYS = ("max_error", "max_relative_error", "max_absolute_error", "max_factor")
LIMIT_KEYS = ("wrong_values", *_SHARE_KEYS, "operand_errors", "liberty", "right_outputs")
_WORDS = ("in_range", "operand", "shifted", "float8_digits", "largest", "huge", "unwritten")
_WILD_WORDS = ("stray", "any")
# What memory holds in every run alike: zeros, the program's own data, pointers and poison.
_STEADY_MEMORY = ("in_range", "largest", "huge", "unwritten", math.inf)
# Zeros in place of fewer distinct values may be any bug's work.
_FEWEST_BLANKED = 3
_NEGLIGIBLE = 0.01  # of the scale: a result this small may get lost as a whole
_GIVE_INDICES = ("ArgMax", "ArgMin", "TopK", "MaxPool", "NonMaxSuppression", "NonZero", "Unique")
_REACH = 2.0  # of "in_range", in multiples of the scale
_OVER_REPRODUCER = 16.0  # a minimal program seldom shows a bug at its worst
_HUGE = 1e10
_POISON = 0xA5  # each byte of the integers that TVM's kernels are given to write to
_SAME = 1e-3  # a listed value may have been rounded to a narrow type


def has_wrong_values(check: Check) -> bool:
    return check.verdict is Verdict.MISMATCH and check.symptom in ("value", "special", "shape")


class WrongValues:
    """The wrong elements of a mismatch, and the data among which they arose."""

    def __init__(
        self,
        check: Check,
        view: GraphView,
        only: Container[str] | None = None,
        varies: Callable[[], bool] = lambda: False,
    ) -> None:
        """`varies` tells whether other runs give other results."""
        self.check, self.view, self.varies = check, view, cache(varies)
        rows = [row for row in _wrong_tensors(check) if only is None or row[0] in only]
        self.masks = {name: mask for name, mask, _, _ in rows}
        self._rows, self._are_floats = rows, all(is_real(got.dtype) for _, _, got, _ in rows)
        self.got = _joined([got[mask] for _, mask, got, _ in rows])
        self.expected = _joined([expected[mask] for _, mask, _, expected in rows])
        self._elements = [got[mask] for _, mask, got, _ in rows]

    def _by_output(self, measure: Callable[[Array, Array], float]) -> Array:
        """For each wrong element, this measure of its whole output and of the right one."""
        rows = ((mask, _joined([got]), _joined([right])) for _, mask, got, right in self._rows)
        return _joined([np.full(mask.sum(), measure(got, right)) for mask, got, right in rows])

    @cached_property
    def errors(self) -> Array:
        """As shares of the scale."""
        with np.errstate(all="ignore"):
            return distance(self.got, self.expected) / self.scale

    @cached_property
    def relative_errors(self) -> Array:
        """As shares of the largest right value of their outputs."""
        largest = self._by_output(lambda _, right: magnitude(right).max(initial=0.0))
        with np.errstate(all="ignore"):
            return np.asarray(distance(self.got, self.expected) / largest)

    @cached_property
    def are_blank(self) -> Array:
        """Those in an output that is all zeros, as if it had never been computed."""

        def is_blank(got: Array, right: Array) -> bool:
            return not got.any() and len(set(magnitude(right)) - {0}) >= _FEWEST_BLANKED

        return self._by_output(is_blank) > 0

    @cached_property
    def data(self) -> Array:
        """Every operand, result and float attribute of the program."""
        nodes = self.check.case.model.graph.node
        floats = [a.f for n in nodes for a in n.attribute if a.type == onnx.AttributeProto.FLOAT]
        floats += [
            number for n in nodes if n.domain == ML for a in n.attribute for number in _floats_in(a)
        ]
        tensors = [t for value in self.view.trace.values() for t in tensors_in(value)]
        if self._are_floats and not any(node.op_type.startswith("Cast") for node in nodes):
            # A Slice's ends say nothing about them.
            tensors = [tensor for tensor in tensors if is_real(tensor.dtype)]
        elif any(node.op_type in _GIVE_INDICES for node in nodes):
            floats += [tensor.size for tensor in tensors]
        return _joined([np.array(floats), *(t for t in tensors if not is_text(t.dtype))])

    @cached_property
    def has_special(self) -> bool:
        return not np.isfinite(self.data).all()

    @cached_property
    def scale(self) -> float:
        largest = float(magnitude(self.data).max(initial=0.0))
        return max(largest, 1.0) if self.has_special or not largest else largest

    def are(self, value: str | float) -> Array:
        def marked(test: Callable[[Array], Array]) -> Array:
            return _joined([test(elements) for elements in self._elements]) > 0

        match value:
            case "in_range":
                special = self.has_special & (~np.isfinite(self.got) | marked(_is_largest))
                return marked(lambda got: _size(got) <= _REACH * self.scale) | special
            case "operand":
                return np.isin(self.got, self.data) | np.isnan(self.got) & np.isnan(self.data).any()
            case "shifted":
                tensors = [t for value in self.view.trace.values() for t in tensors_in(value)]
                return marked(lambda got: _is_shifted(got, tensors))
            case "float8_digits":
                return np.asarray(np.frexp(self.got)[0] * 16 % 1 == 0)
            case "largest":
                return marked(_is_largest)
            case "huge":
                return np.abs(self.got) > _HUGE
            case "unwritten":
                return np.isnan(self.got) | marked(_is_poison)
            case "stray":
                steady = np.any([self.are(each) for each in _STEADY_MEMORY], axis=0)
                return np.asarray(steady if steady.all() else steady | self.varies())
            case "any":
                return np.ones(self.got.shape, bool)
        return np.isclose(np.abs(self.got), abs(float(value)), _SAME, 0.0, equal_nan=True)

    def are_in(self, output: str) -> Array:
        parts = [np.full(mask.sum(), name == output) for name, mask in self.masks.items()]
        return _joined(parts) > 0

    def follow_from(self, errors: Mapping[str, float], allow: tuple[str, ...] = ()) -> Array:
        """Those within their bounds once these tensors are that inexact, with these liberties."""
        case = self.check.case
        blurred = case.reference.expect(self.check.inputs, errors=errors, allow=allow)
        wrong = compare(replace(blurred, disputed=None), self.check.outputs).differences
        if any(difference.wrong is None for difference in wrong):
            return np.zeros(self.got.shape, bool)
        left = {difference.output: difference.wrong for difference in wrong}
        masks = self.masks.items()
        return _joined([(mask & left.get(name, False))[mask] for name, mask in masks]) == 0


def _floats_in(attribute: onnx.AttributeProto) -> list[float]:
    """The weights of ai.onnx.ml are attributes."""
    is_tensor = attribute.type == onnx.AttributeProto.TENSOR
    array = onnx.numpy_helper.to_array(attribute.t) if is_tensor else np.array(attribute.floats)
    return list(array[np.isfinite(array)].tolist()) if is_real(array.dtype) else []


@dataclass(frozen=True)
class ErrorLimits:
    """A wrong element is excused if it meets one of these. docs/known-issues.md describes them."""

    wrong_values: tuple[str | float, ...] = ()
    max_error: float = 0.0
    operand_errors: Mapping[str, float] = field(default_factory=dict)
    max_factor: float = 0.0
    right_outputs: tuple[str, ...] = ()  # of the node, which the bug leaves alone
    max_relative_error: float = 0.0
    max_absolute_error: float = 0.0
    liberty: str = ""  # a value of `allow`, under which the results are right

    def admit(self, wrong: WrongValues, node: NodeView | None) -> Array:
        with np.errstate(all="ignore"):
            limit = max(self.max_error * wrong.scale, self.max_absolute_error)
            expected = np.where(np.isfinite(wrong.expected), wrong.expected, 0.0)
            fits = (distance(wrong.got, expected) <= limit) & (limit > 0)
            if self.max_factor:
                fits |= np.abs(wrong.got) <= self.max_factor * np.abs(expected)
            if self.max_relative_error:
                fits |= wrong.relative_errors <= self.max_relative_error
            for value in self.wrong_values:
                fits |= wrong.are(value)
            if self.operand_errors and node and not fits.all():
                fits |= wrong.follow_from(self._errors_of(node))
            if self.liberty and not fits.all():
                fits |= wrong.follow_from({}, (self.liberty,))
        if {0, *_WILD_WORDS}.isdisjoint(self.wrong_values) and wrong.are_blank.any():
            is_negligible = wrong.errors <= self.max_error * (self.max_error <= _NEGLIGIBLE)
            fits &= ~wrong.are_blank | is_negligible
        for name in self.right_outputs:
            if node and name in node.operands:
                fits &= ~wrong.are_in(node.operands[name].name)
        return fits

    def _errors_of(self, node: NodeView) -> dict[str, float]:
        errors = {}
        inputs = [tensor for part in (node, *node.inner) for tensor in part.inputs]
        for name, share in self.operand_errors.items():
            named = [node.operands[name]] if name in node.operands else []
            scalars = [tensor for tensor in inputs if tensor.constant and tensor.size == 1]
            for tensor in scalars if name == "scalars" else named:
                if tensor.is_float:
                    errors[tensor.name] = share * float(magnitude(tensor.data).max(initial=0.0))
        return errors

    @classmethod
    def like(cls, reproduced: WrongValues) -> "ErrorLimits":
        """Those of an issue that states none. A slight error excuses only slight ones."""
        slight = _OVER_REPRODUCER * float(reproduced.relative_errors.max(initial=0.0))
        if 0 < slight < 1:
            return cls(max_relative_error=slight)
        beyond = ~reproduced.are("in_range") | (reproduced.got == 0)
        got, expected = reproduced.got[beyond], reproduced.expected[beyond]
        values = (*DEFAULT_LIMITS.wrong_values, *np.unique(got)[-8:].tolist())
        with np.errstate(all="ignore"):
            worst = _OVER_REPRODUCER * float(magnitude(got - expected)[got != 0].max(initial=0.0))
        return cls(values, worst / reproduced.scale, max_absolute_error=worst)


DEFAULT_LIMITS = ErrorLimits(("in_range",))


def read_limits(entry: Mapping[str, Any]) -> ErrorLimits | None:
    """None if the issue states none."""
    if not entry.keys() & LIMIT_KEYS:
        return None
    values, operands = entry.get("wrong_values", []), entry.get("operand_errors", {})
    values = values if isinstance(values, list) else [values]
    for value in values:
        if type(value) not in (int, float) and value not in (words := _WORDS + _WILD_WORDS):
            raise UsageError(f"wrong_values cannot hold {value!r}. {suggest(value, words)}")
    if not isinstance(operands, dict):
        raise UsageError("operand_errors must be a table, such as { A = 0.004 }.")
    shares = {key: entry.get(key, 0) for key in _SHARE_KEYS}
    for key, share in (shares | {f"operand_errors.{n}": s for n, s in operands.items()}).items():
        if type(share) not in (int, float) or not 0 <= share < math.inf:
            raise UsageError(f"{key} must be a number from 0 up, not {share!r}.")
    right = entry.get("right_outputs", [])
    if not isinstance(right, list) or not all(isinstance(name, str) for name in right):
        raise UsageError('right_outputs must be a list of names, such as ["Y"].')
    if entry.keys() & LIMIT_KEYS == {"right_outputs"}:
        values = list(DEFAULT_LIMITS.wrong_values)
    if (liberty := entry.get("liberty", "")) not in ("", *ALLOWANCES):
        raise UsageError(f"liberty cannot be {liberty!r}. {suggest(liberty, ALLOWANCES)}")
    limits = ErrorLimits(tuple(values), operand_errors=operands, liberty=liberty, **shares)
    return replace(limits, right_outputs=tuple(right))


def _wrong_tensors(check: Check) -> Iterator[tuple[str, Array, Array, Array]]:
    """Names, masks, and actual and expected values. With a wrong shape, all elements are wrong."""
    assert check.comparison and check.expectation and check.outputs is not None
    if check.symptom == "shape":
        tensors = (t for value in check.outputs for t in tensors_in(value) if is_tensor(t))
        for index, got in enumerate(np.asarray(t) for t in tensors if not is_text(t.dtype)):
            yield str(index), np.ones(got.shape, bool), got, np.full(got.shape, np.nan)
        return
    masks = {difference.output: difference.wrong for difference in check.comparison.differences}
    for name, expected, actual in tensor_pairs(check.expectation, check.outputs):
        if name in masks and not is_text(actual.dtype):
            mask = masks[name]  # a random tensor is wrong as a whole
            mask = np.ones(actual.shape, bool) if mask is None else mask
            yield name, mask, np.asarray(actual), expected.value


def _joined(arrays: list[Array]) -> Array:
    numbers = (np.abs(array) if array.dtype.kind == "c" else array for array in arrays)
    with np.errstate(invalid="ignore"):  # stray memory may hold a signalling NaN
        return np.concatenate([np.zeros(0), *(real(array).reshape(-1) for array in numbers)])


def _is_largest(got: Array) -> Array:
    """At either end of its type, or of float32, in which many kernels compute."""
    if is_real(got.dtype):
        ends = [float(ml_dtypes.finfo(dtype).max) for dtype in (got.dtype, np.float32)]
        return np.asarray(np.isclose(np.abs(real(got))[:, None], ends, _SAME, 0.0).any(1))
    if "int" not in got.dtype.name:
        return np.zeros(got.shape, bool)
    limits = ml_dtypes.iinfo(got.dtype)
    return np.isin(real(got), [float(limits.min), float(limits.max)])


def _size(got: Array) -> Array:
    """A negative result wraps around in an unsigned type."""
    signed = got.view(f"i{got.itemsize}") if got.dtype.kind == "u" else got
    return np.fmin(np.abs(_joined([got])), np.abs(_joined([signed])))


def _is_poison(got: Array) -> Array:
    raw = np.ascontiguousarray(got).view(np.uint8).reshape(-1, got.itemsize)
    return np.asarray((raw == _POISON).all(1))


def _is_shifted(got: Array, tensors: list[Array]) -> Array:
    found = np.zeros(got.shape, bool)
    for tensor in (t for t in tensors if t.dtype == got.dtype and t.dtype.kind in "iu"):
        amounts = np.arange(8 * got.itemsize, dtype=got.dtype)
        found |= np.isin(got, np.unique(tensor)[:, None] << amounts)
    return found
