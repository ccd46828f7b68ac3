"""Compile time saved without changing what is computed or checked."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

from autoscan.backends.tvm.graph import kernels_of
from autoscan.backends.tvm.layouts import operator_of
from autoscan.backends.tvm.schedule import find_all


def arguments_are_proven(mod: tvm.IRModule) -> bool:
    """Would every kernel's run-time check of its arguments pass? They are a third of LLVM's work.

    The VM checks the inputs, and allocates all other tensors with the types compared here.
    """
    kernels = kernels_of(mod)
    if len(mod.functions) != len(kernels) + 1:
        return False
    if any(find_all(kernel.body, tirx.AssertStmt) for kernel in kernels.values()):
        return False
    for call in find_all(mod["main"].body, relax.Call):
        if operator_of(call) == "reshape":
            continue
        if operator_of(call) != "call_tir":
            return False
        results = call.ty.fields if isinstance(call.ty, tvm.ir.TupleType) else [call.ty]
        given = [_static(type_) for type_ in (*call.args[1].ty.fields, *results)]
        if None in given or given != [_static(p.ty) for p in mod[call.args[0]].params]:
            return False
    return True


def _static(type_: Any) -> tuple[Any, ...] | None:
    shape: Any = getattr(type_, "shape", None)
    if isinstance(shape, relax.ShapeExpr):
        shape = shape.values
    elif not isinstance(type_, tirx.BufferType):
        return None
    if not all(isinstance(extent, tirx.IntImm) for extent in shape):
        return None
    return (str(type_.dtype), *map(int, shape))


@dataclass(frozen=True)
class _Kernel:
    """Equal to every kernel of the same structure."""

    function: Any
    target: Any

    def __hash__(self) -> int:
        return int(tvm_ffi.structural_hash(self.function))

    def __eq__(self, other: Any) -> bool:
        same_target = str(self.target) == str(other.target)
        return same_target and bool(tvm_ffi.structural_equal(self.function, other.function))


@functools.cache
def reuse_folding_kernels() -> None:
    """FoldConstant compiles a kernel for each constant operator, such as the reshape of a bias."""

    @functools.lru_cache(maxsize=128)
    def build_once(kernel: _Kernel) -> Any:
        # It runs once, on the operands that it was made for.
        target = {**kernel.target.export(), "opt-level": 0}
        checked = bool(find_all(kernel.function.body, tirx.AssertStmt))
        with tvm.transform.PassContext(config={"tirx.disable_assert": not checked}):
            return tirx.build(kernel.function, tvm.target.Target(target))

    def build(function: Any, *rest: Any) -> Any:
        if isinstance(function, tirx.PrimFunc) and len(rest) == 1:
            return build_once(_Kernel(function, *rest))
        return tirx.build(function, *rest)

    tvm.register_global_func("tirx.build", build, override=True)


@contextlib.contextmanager
def no_folding_kernels() -> Iterator[None]:
    """FoldConstant then leaves each constant operator as it is. For screening, not for a build."""

    def refuse(*_: Any) -> None:
        raise RuntimeError("no kernel is built for folding here")

    build = tvm.get_global_func("tirx.build")
    tvm.register_global_func("tirx.build", refuse, override=True)
    try:
        yield
    finally:
        tvm.register_global_func("tirx.build", build, override=True)
