"""The `when` of a known issue: a Python expression about one node, its data and its place."""

import ast
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import simpleeval

from autoscan.errors import UsageError, suggest
from autoscan.places import Place
from autoscan.programs.custom import custom_named
from autoscan.programs.schemas import custom_schema, operator_names, schema_of, versions_of
from autoscan.programs.views import NodeView

# Its own limit of 10,000 would make a condition on `values` fail for any large tensor.
simpleeval.MAX_COMPREHENSION_LENGTH = 1 << 24

_BUILTINS = (abs, all, any, bool, enumerate, float, int, len, max, min, range, round, sorted, sum)
_FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (
        *_BUILTINS,
        *(list, set, tuple, zip, math.ceil, math.floor, math.prod),
        *(np.isinf, np.isnan, np.isfinite, np.signbit),
    )
}
_NODE_NAMES = ("op", "opset", "version", "inputs", "outputs", "dtype", "function", "unread_inputs")
_NODE_FUNCTIONS = ("attr", "given")
_PLACE_NAMES = ("target", "variant", "precision", "layout", "threads")


class Predicate:
    """It is parsed when it is first needed: a run asks few of the packaged ones."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _tree(self) -> ast.expr:
        try:
            return ast.parse(f"({self.text}\n)", mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise UsageError(f"when is no Python expression: {error}") from None

    @cached_property
    def _names(self) -> set[str]:
        return {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}

    def require_names(self, ops: Iterable[str]) -> None:
        """Each must be built in, or a tensor of one of these operators."""
        names = (node for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        defined = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        defined.update(_FUNCTIONS, _NODE_NAMES, _NODE_FUNCTIONS, _PLACE_NAMES)
        if operands := self._names - defined:
            formals = formal_names(list(ops) or operator_names())
            for name in operands - formals:
                raise UsageError(
                    f"when: {name!r} is not defined. {suggest(name, formals | defined)}"
                )

    def holds(self, node: NodeView, place: Place) -> bool:
        return bool(self.value(node, place))

    def value(self, node: NodeView, place: Place) -> Any:
        functions = _FUNCTIONS | {name: getattr(node, name) for name in _NODE_FUNCTIONS}
        # Clip's operands are min and max; a call still finds the functions.
        wanted = self._names - (functions.keys() - {"min", "max"})
        names = {name: _meaning(name, node, place) for name in wanted}
        evaluator = simpleeval.EvalWithCompoundTypes(names=names, functions=functions)
        with np.errstate(all="ignore"):
            return evaluator.eval(self.text, self._tree)


def _meaning(name: str, node: NodeView, place: Place) -> Any:
    if name in _PLACE_NAMES:
        return place.threads if name == "threads" else str(getattr(place, name) or "")
    return getattr(node, name) if name in _NODE_NAMES else node.operands.get(name)


def formal_names(ops: Iterable[str]) -> set[str]:
    ops = list(ops)
    schemas = [schema_of(op, version) for op in ops for version in versions_of(op)]
    schemas += map(custom_schema, filter(None, map(custom_named, ops)))
    return {f.name for schema in schemas if schema for f in (*schema.inputs, *schema.outputs)}
