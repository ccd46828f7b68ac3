"""What a device says that it runs: the keys of its table, which docs/places.md describes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from autoscan.errors import UsageError, suggest
from autoscan.places.place import PrecisionType

# The domains beyond ONNX's default one whose operators have specs.
MICROSOFT, ML = DOMAINS = ("com.microsoft", "ai.onnx.ml")


@dataclass(frozen=True)
class Claims:
    """None is no limit. Without any, it is false."""

    operators: tuple[str, ...] | None = None
    opsets: tuple[int, int] | None = None
    dtypes: tuple[str, ...] | None = None  # by numpy's names
    max_rank: int | None = None
    max_elements: int | None = None
    empty_tensors: bool = True

    def __bool__(self) -> bool:
        return self != NO_CLAIMS

    @property
    def limits_shapes(self) -> bool:
        return (self.max_rank, self.max_elements, self.empty_tensors) != (None, None, True)

    def has_operator(self, op: str, domain: str = "") -> bool:
        """`op` may be a full name. A claim to ONNX's Attention is none to com.microsoft's."""
        name = f"{domain}.{op}" if domain else op
        short = name if name.startswith(f"{MICROSOFT}.") else op.removeprefix(f"{ML}.")
        return self.operators is None or name in self.operators or short in self.operators

    def has_dtype(self, dtype: Any) -> bool:
        return self.dtypes is None or dtype.name in self.dtypes

    def nearest_opsets(self, opsets: Iterable[int]) -> list[int]:
        """Each moved into the claimed range, without repeats."""
        if self.opsets is None:
            return list(opsets)
        low, high = self.opsets
        return list(dict.fromkeys(min(max(opset, low), high) for opset in opsets))

    def left_out(self) -> list[str]:
        types = ", ".join(self.dtypes or ()).replace("object", "string")
        phrases = {
            f"all but {len(self.operators or ())} operators": self.operators is not None,
            "opsets outside {} to {}".format(*self.opsets or (0, 0)): self.opsets is not None,
            f"types other than {types}": self.dtypes is not None,
            f"ranks above {self.max_rank}": self.max_rank is not None,
            f"tensors of more than {self.max_elements} elements": self.max_elements is not None,
            "empty tensors": not self.empty_tensors,
        }
        return [phrase for phrase, holds in phrases.items() if holds]


NO_CLAIMS = Claims()


def _names(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"expected a list of one or more names in quotes, not {value!r}.")
    return list(dict.fromkeys(names))


def _operators(value: Any) -> tuple[str, ...]:
    import onnx  # slow, and most tables do not need it

    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    known.add("SimplifiedLayerNormalization")  # ONNX Runtime's, though in ONNX's domain
    for name in _names(value):
        if name not in known and "." not in name:
            raise UsageError(
                f"ONNX has no operator {name!r}. {suggest(name, sorted(known))} "
                'One of your own is written with its domain, as "my.ops.Silu".'
            )
    return tuple(_names(value))


def _dtypes(value: Any) -> tuple[str, ...]:
    """By the names of ONNX, of numpy, or of a precision."""
    import onnx

    known = {p.value: p.dtype_name for p in PrecisionType if p is not PrecisionType.Any}
    for code in onnx.helper.get_all_tensor_dtypes():
        name = onnx.helper.tensor_dtype_to_np_dtype(code).name
        known |= {name: name, onnx.TensorProto.DataType.Name(code).lower(): name}
    for name in _names(value):
        if name.lower() not in known:
            raise UsageError(f"there is no type {name!r}. {suggest(name, known)}")
    return tuple(dict.fromkeys(known[name.lower()] for name in _names(value)))


def _opsets(value: Any) -> tuple[int, int]:
    is_pair = isinstance(value, list) and [type(opset) for opset in value] == [int, int]
    if not is_pair or not 1 <= value[0] <= value[1]:
        raise UsageError(f"expected the lowest and the highest, such as [13, 18], not {value!r}.")
    return value[0], value[1]


def _whole_number(least: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if type(value) is not int or value < least:
            raise UsageError(f"expected a whole number from {least} up, not {value!r}.")
        return value

    return convert


CLAIM_KEYS: dict[str, Callable[[Any], Any]] = {
    "operators": _operators,
    "opsets": _opsets,
    "dtypes": _dtypes,
    "max_rank": _whole_number(0),
    "max_elements": _whole_number(1),
}
