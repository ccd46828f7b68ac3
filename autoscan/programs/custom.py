"""Operators of the user's own, each with a numpy reference."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from autoscan.errors import UsageError, suggest
from autoscan.values import Array, Value, is_float

Function = TypeVar("Function", bound=Callable[..., Any])
_OPERATORS: dict[tuple[str, str], "CustomOperator"] = {}


class FaultyReference(UsageError):
    """A custom operator's reference raised, or gave something else than the node's outputs."""


@dataclass(frozen=True)
class CustomOperator:
    domain: str
    name: str
    version: int
    reference: Callable[..., Any]

    def __str__(self) -> str:
        return f"{self.domain}.{self.name}"

    def results(
        self, operands: Sequence[Value], attributes: Mapping[str, Any], count: int
    ) -> list[Array]:
        """Raises FaultyReference. It gets copies, so it may work in place."""
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
        try:
            returned = self.reference(*copies, **attributes)
        except MemoryError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:2]
            where = "".join(f" at {frame.filename}:{frame.lineno}" for frame in frames)
            what = f"raised {type(error).__name__}{where}: {error}"
            raise self._fault(what, operands, attributes) from error
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if returned is None or len(results) != count:
            number = 0 if returned is None else len(results)
            what = f"returned {number} output{'s' * (number != 1)}, and the node has {count}"
            raise self._fault(what, operands, attributes)
        for result in results:
            if not isinstance(result, np.ndarray | np.generic | int | float):
                what = f"returned a {type(result).__name__}, not a numpy array"
                raise self._fault(what, operands, attributes)
        return list(map(np.asarray, results))

    def _fault(
        self, what: str, operands: Sequence[Value], attributes: Mapping[str, Any]
    ) -> FaultyReference:
        given = [
            f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else type(x).__name__
            for x in operands
        ]
        given += [f"{name}={value!r}" for name, value in attributes.items()]
        return FaultyReference(
            f"The reference of {self} {what}. It was called with ({', '.join(given)}). "
            "This is a mistake of the test, not of the backend."
        )


def custom_operator(domain: str, name: str, *, version: int = 1) -> Callable[[Function], Function]:
    """Makes a function the reference of an operator that ONNX lacks.

    It gets the operands by position, floats as float64, and the attributes by keyword. It returns
    an array, or a tuple of them. `version` is the domain's, in a model's `opset_import`.
    """
    if not all(isinstance(text, str) and text for text in (domain, name)):
        raise UsageError('custom_operator takes a domain and a name, such as ("my.ops", "Silu").')
    if is_of_onnx(domain):
        raise UsageError(f"The domain {domain!r} is ONNX's. Choose your own, such as 'my.ops'.")
    if type(version) is not int or version < 1:
        raise UsageError(f"version must be a whole number from 1 up, not {version!r}.")

    def register(function: Function) -> Function:
        if not callable(function):
            raise UsageError(f"The reference of {domain}.{name} must be a function.")
        earlier = _OPERATORS.get((domain, name))
        if earlier and _origin(earlier.reference) != _origin(function):
            warnings.warn(f"{earlier} had another reference. This one replaces it.", stacklevel=2)
        _OPERATORS[domain, name] = CustomOperator(domain, name, version, function)
        return function

    return register


def _origin(function: Callable[..., Any]) -> object:
    """The same if one file is imported twice, as by places.toml and by pytest."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else function


def is_of_onnx(domain: str) -> bool:
    return domain in ("", "ai.onnx") or domain.startswith("ai.onnx.")


def find_custom(domain: str, name: str) -> CustomOperator | None:
    return _OPERATORS.get((domain, name))


def custom_named(name: str) -> CustomOperator | None:
    """In any domain: known issues and `op_list` give none."""
    return next((each for each in _OPERATORS.values() if each.name == name), None)


def require_custom(domain: str, name: str) -> CustomOperator:
    if operator := find_custom(domain, name):
        return operator
    hint = f" {suggest(f'{domain}.{name}', map(str, _OPERATORS.values()))}" if _OPERATORS else ""
    raise UsageError(
        f"{domain}.{name} has no reference: write one with "
        f"@custom_operator({domain!r}, {name!r}).{hint}"
    )


def custom_imports(nodes: Iterable[onnx.NodeProto]) -> list[onnx.OperatorSetIdProto]:
    used = filter(None, (find_custom(node.domain, node.op_type) for node in nodes))
    versions = {each.domain: each.version for each in sorted(used, key=lambda each: each.version)}
    return [onnx.helper.make_opsetid(*entry) for entry in versions.items()]


def may_have_custom(model: onnx.ModelProto) -> bool:
    imported = (entry.domain for entry in model.opset_import)
    return bool(_OPERATORS) and not {domain for domain, _ in _OPERATORS}.isdisjoint(imported)


def lacks_a_reference(model: onnx.ModelProto) -> bool:
    """Whether it has an operator that is neither ONNX's, nor a local function, nor registered."""
    known = {*_OPERATORS, *((function.domain, function.name) for function in model.functions)}
    foreign = (node for node in model.graph.node if not is_of_onnx(node.domain))
    return any((node.domain, node.op_type) not in known for node in foreign)


def attribute_value(proto: onnx.AttributeProto) -> Any:
    """As a reference gets it."""
    value = onnx.helper.get_attribute_value(proto)
    if proto.type == proto.STRING:
        return value.decode(errors="replace")
    if proto.type == proto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return onnx.numpy_helper.to_array(value) if proto.type == proto.TENSOR else value


def result_type(own: np.dtype[Any], operands: Iterable[np.dtype[Any] | None]) -> np.dtype[Any]:
    """Where no schema says it: a float64 result has the type of the first float operand."""
    floats = (dtype for dtype in operands if dtype is not None and is_float(dtype))
    return next(floats, own) if own == np.float64 else own
