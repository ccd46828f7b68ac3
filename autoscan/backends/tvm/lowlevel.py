"""Transforming one piece of low-level IR, and comparing the result by form or by value."""

import difflib
import math
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, sym, tirx

from autoscan.backends.tvm.expressions import Variables, as_expression, evaluate, parse_expression
from autoscan.errors import UsageError
from autoscan.programs.ir import Discrepancy, Ir

_UNBOUNDED = (-17, 17)
_MAX_POINTS = 1 << 16
_MAX_LINES = 24


@dataclass(frozen=True)
class Scope:
    """What a test's `transform` gets beside the IR."""

    variables: Variables
    analyzer: Any  # it knows the variables' ranges
    arguments: Mapping[str, Any]


def examine(
    transform: Callable[[Any, Scope], Any], given: Ir, expected: Any, by_value: bool
) -> Discrepancy | None:
    """`expected` None stands for `given` itself."""
    scope = Scope(Variables(), sym.Analyzer(), given.arguments)
    before = _parse(given.source, scope.variables)
    for name, (low, high) in given.ranges.items():
        scope.analyzer.bind(scope.variables[name], tvm.ir.Range(low, high + 1))
    try:
        after = _result(transform(before, scope))
    except s_tir.ScheduleError as error:
        if not by_value:
            raise
        return Discrepancy(str(error).strip().rpartition("\n")[2], refused=True)
    if not isinstance(after, tirx.PrimFunc | tvm.ir.Expr):
        return (
            None if after == expected else Discrepancy(f"expected {expected!r}\ngot      {after!r}")
        )
    wanted = before if expected is None else _parse(expected, scope.variables)
    if isinstance(after, tirx.PrimFunc) != isinstance(wanted, tirx.PrimFunc):
        return Discrepancy(f"expected {wanted}\ngot      {after}")
    if isinstance(after, tirx.PrimFunc):
        text = (_kernels_by_value if by_value else _kernels_by_form)(wanted, after)
    elif by_value:
        text = _expressions_by_value(wanted, after, given.ranges)
    else:
        text = _expressions_by_form(wanted, after)
    return Discrepancy(text) if text else None


def _parse(source: Any, variables: Variables) -> Any:
    if not isinstance(source, str):
        parsed = _result(as_expression(source))
        if isinstance(parsed, tirx.PrimFunc):
            return parsed
        if not isinstance(parsed, tvm.ir.Expr):
            raise UsageError(f"{source!r} is neither an expression nor a kernel.")
        for variable in tirx.analysis.undefined_vars(parsed):
            variables.setdefault(variable.name, variable)
        own = (tirx.Var, lambda variable: variables.get(variable.name, variable))
        return tvm_ffi.structural_map(parsed, own)
    text = textwrap.dedent(source).strip()
    if text.startswith("def "):
        text = f"@T.prim_func(s_tir=True)\n{text}"
    if text.startswith("@"):
        return _result(tvm.script.from_source(text))
    return parse_expression(text, variables)


def _result(value: Any) -> Any:
    """A schedule or a module stands for its one kernel."""
    if isinstance(value, s_tir.Schedule):
        value = value.mod
    if isinstance(value, tvm.IRModule):
        (value,) = value.functions.values()
    if isinstance(value, tirx.PrimFunc):
        return value.with_attr("global_symbol", "main")
    return value.asobject() if hasattr(value, "asobject") else value


def _expressions_by_form(wanted: Any, got: Any) -> str | None:
    """Without the ranges, so that they serve the transformation alone."""
    analyzer = sym.Analyzer()
    simple = [analyzer.simplify(each) for each in (wanted, got)]
    is_same_type = str(wanted.ty) == str(got.ty)
    if tvm_ffi.structural_equal(*simple) or (
        is_same_type and str(got.ty) != "bool" and analyzer.can_prove_equal(*simple)
    ):
        return None
    return f"expected {simple[0]}\ngot      {simple[1]}"


def _expressions_by_value(
    wanted: Any, got: Any, ranges: Mapping[str, tuple[int, int]]
) -> str | None:
    used = {v.name for each in (wanted, got) for v in tirx.analysis.undefined_vars(each)}
    spans = {name: ranges.get(name, _UNBOUNDED) for name in sorted(used)}
    sizes = [high - low + 1 for low, high in spans.values()]
    if math.prod(sizes) <= _MAX_POINTS:
        steps = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    else:
        steps = np.random.default_rng(0).integers(sizes, size=(_MAX_POINTS, len(sizes))).T
    values = {name: low + step for (name, (low, _)), step in zip(spans.items(), steps, strict=True)}
    first, second = (
        np.broadcast_to(evaluate(each, values), steps.shape[1:]) for each in (wanted, got)
    )
    if not (wrong := np.flatnonzero(first != second)).size:
        return None
    at = min(wrong, key=lambda index: sum(abs(each[index]) for each in values.values()))
    point = ", ".join(f"{name} = {each[at]}" for name, each in values.items())
    return f"It became {got}\nAt {point or 'every point'}: expected {first[at]}, got {second[at]}."


def _kernels_by_form(wanted: Any, got: Any) -> str | None:
    simplify = s_tir.transform.StmtSimplify()
    simple = [simplify(tvm.IRModule({"main": each}))["main"] for each in (wanted, got)]
    if tvm_ffi.structural_equal(*simple, map_free_vars=True):
        return None
    first, second = map(_lines, simple)
    return "\n".join(difflib.unified_diff(first, second, "expected", "got", lineterm=""))


def _kernels_by_value(wanted: Any, got: Any) -> str | None:
    for (name, first), (_, second) in zip(_run(wanted), _run(got), strict=True):
        if (wrong := np.argwhere(first != second)).size:
            at = tuple(map(int, wrong[0]))
            shown = [
                line for line in _lines(got) if not line.strip().startswith(("T.reads", "T.writes"))
            ]
            return "\n".join(
                [
                    "It became",
                    *shown[:_MAX_LINES],
                    f"{name}{list(at)}: expected {first[at]}, got {second[at]}; "
                    f"{len(wrong)} of {first.size} elements are wrong.",
                ]
            )
    return None


def _run(kernel: Any) -> list[tuple[str, np.ndarray]]:
    """Every buffer starts with small whole numbers, which floats too add in any order."""
    rng = np.random.default_rng(0)
    tensors = [
        tvm.runtime.tensor(
            rng.integers(-99, 100, list(map(int, p.ty.shape))).astype(str(p.ty.dtype))
        )
        for p in kernel.params
    ]
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        tirx.build(kernel, "llvm")["main"](*tensors)
    return [(p.name, tensor.numpy()) for p, tensor in zip(kernel.params, tensors, strict=True)]


def _lines(kernel: Any) -> list[str]:
    return [line for line in kernel.script().splitlines() if line and not line.startswith("#")]
