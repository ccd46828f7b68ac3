"""Index expressions: from text, and their values by numpy."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from autoscan.errors import UsageError

_FUNCTIONS: dict[str, Any] = {
    "min": tirx.min,
    "max": tirx.max,
    "select": tirx.Select,
    "all": tirx.all,
    "any": tirx.any,
    "truncdiv": tirx.truncdiv,
    "truncmod": tirx.truncmod,
}
_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: np.add,
    tirx.Sub: np.subtract,
    tirx.Mul: np.multiply,
    tirx.Div: lambda a, b: (a - np.fmod(a, b)) // b,
    tirx.Mod: np.fmod,
    tirx.FloorDiv: np.floor_divide,
    tirx.FloorMod: np.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.EQ: np.equal,
    tirx.NE: np.not_equal,
    tirx.LT: np.less,
    tirx.LE: np.less_equal,
    tirx.GT: np.greater,
    tirx.GE: np.greater_equal,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
    tirx.LShift: np.left_shift,
    tirx.RShift: np.right_shift,
    tirx.BitwiseAnd: np.bitwise_and,
    tirx.BitwiseOr: np.bitwise_or,
    tirx.BitwiseXor: np.bitwise_xor,
}


class Variables(dict[str, Any]):
    """By name. Each is an int32, made when it is first asked for."""

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, tirx.Var(name, "int32"))


def parse_expression(text: str, variables: Variables) -> Any:
    try:
        tree = ast.parse(text.strip(), mode="eval")
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        names = {name: _FUNCTIONS.get(name) or variables[name] for name in sorted(used)}
        return as_expression(eval(compile(tree, "<expression>", "eval"), names))
    except (SyntaxError, TypeError, ValueError) as error:
        raise UsageError(f"{text!r} is no index expression: {error}") from None


def as_expression(value: Any) -> Any:
    """Python's numbers, and what `==` gives, are not yet nodes of the IR."""
    if isinstance(value, int):
        return tirx.const(value, "bool" if isinstance(value, bool) else "int32")
    return value.asobject() if hasattr(value, "asobject") else value


def evaluate(node: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(node, tirx.IntImm):
        return np.int64(node.value)
    if isinstance(node, tirx.Var):
        return values[node.name]
    if function := _BINARY.get(type(node)):
        return function(evaluate(node.a, values), evaluate(node.b, values))
    if isinstance(node, tirx.Not):
        return np.logical_not(evaluate(node.a, values))
    if isinstance(node, tirx.Cast) and "float" not in str(node.ty):
        return evaluate(node.value, values).astype(str(node.ty)).astype(np.int64)
    if isinstance(node, tirx.Select):
        parts = (node.condition, node.true_value, node.false_value)
        return np.where(*(evaluate(part, values) for part in parts))
    if isinstance(node, tvm.ir.Call) and node.op.name.endswith(".if_then_else"):
        return np.where(*(evaluate(part, values) for part in node.args))
    raise UsageError(f"Only integer arithmetic can be compared by value, not {node}.")
