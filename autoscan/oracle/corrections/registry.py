"""Registers functions per operator, and calls them with the arguments that they name."""

import functools
import importlib
import inspect
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Undefined(Exception):
    """The spec does not say what this run does, so a backend may do anything."""


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    since: int
    until: int

    @functools.cached_property
    def _parameters(self) -> list[tuple[str, object, bool]]:
        """The name and kind of each, and whether it needs a value."""
        parameters = inspect.signature(self.function).parameters.values()
        return [
            (p.name, p.kind, p.default is p.empty) for p in parameters if p.kind != p.VAR_KEYWORD
        ]

    def __call__(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        args: list[Any] = []
        keywords: dict[str, Any] = {}
        for index, (name, kind, is_required) in enumerate(self._parameters):
            if kind is inspect.Parameter.VAR_POSITIONAL:
                args.extend(inputs[index:])
            elif kind is not inspect.Parameter.KEYWORD_ONLY and index < len(inputs):
                args.append(inputs[index])
            elif is_required or name in named:
                keywords[name] = named.get(name)
        return self.function(*args, **keywords)


class Registry:
    """Used as a decorator: `@registry("Add", "Sub", since=7)`."""

    def __init__(self) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)

    def __call__(
        self, *op_types: str, since: int = 1, until: int = sys.maxsize
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for op_type in op_types:
                self._entries[op_type].append(Entry(function, since, until))
            return function

        return register

    def find(self, op_type: str, opset: int) -> list[Entry]:
        _import_families()
        return [e for e in self._entries.get(op_type, ()) if e.since <= opset <= e.until]


correction = Registry()
left_open = Registry()
other_readings = Registry()
undefined = Registry()
open_size = Registry()
reference_fault = Registry()
convention = Registry()


@functools.cache
def _import_families() -> None:
    package = importlib.import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")
