"""Evaluates an operator that is written as a function of standard ones."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper

from autoscan.oracle.errors import ReferenceFailure
from autoscan.oracle.estimate import Datum, Estimate, exact, is_exact
from autoscan.oracle.kernel import Kernel
from autoscan.oracle.step import Evaluation, Step
from autoscan.programs.custom import find_custom
from autoscan.values import Array

Function = TypeVar("Function", bound=Callable[..., Any])
MICROSOFT = "com.microsoft."
_OPSET = 23
_BODIES: dict[str, Callable[..., Any]] = {}


def body(*op_types: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _BODIES.update(dict.fromkeys(op_types, function))
        return function

    return register


def has_body(node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    if node.domain:  # the user's own reference comes first
        is_custom = find_custom(node.domain, node.op_type) is not None
        return not is_custom and f"{node.domain}.{node.op_type}" in _BODIES
    return node.op_type in _BODIES and not onnx.defs.has(node.op_type, opsets.get("", 1))


class Ops:
    """`op.Add(x, 1.0)` evaluates one standard node. `outputs=2` gives a list of results.

    An operand may also be an array, a list of integers, or a float that takes the first's type.
    """

    def __init__(self, run: Evaluation, kernel: Kernel) -> None:
        self.run, self.node = run, kernel.node
        self._op_type = kernel.op_type

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return functools.partial(self.apply, op_type)

    def apply(
        self, op_type: str, *given: Any, outputs: int = 1, opset: int = _OPSET, **attributes: Any
    ) -> Any:
        operands = [_operand(each, given[0]) for each in given]
        while operands[-1] is None:
            operands.pop()
        present = tuple(each is not None for each in operands)
        settings = [(n, tuple(v) if isinstance(v, list) else v) for n, v in attributes.items()]
        step = _step(op_type, present, outputs, opset, repr(settings), tuple(settings))
        results = step(operands, self.run)
        return results[0] if outputs == 1 else results

    def plus(self, x: Estimate, optional: Any) -> Estimate:
        return x if optional is None else self.Add(x, optional)

    def known(self, operand: Estimate) -> Array:
        """The value of an operand that says where elements go, such as a length or a mask."""
        if not is_exact(operand):
            self.run.doubts.append(f"rounding or chance decides what {self._op_type} reads")
        return operand.value

    def by_convention(self, what: str) -> None:
        self.run.convention = self.run.convention or f"{what} in {self._op_type}"

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise ReferenceFailure(f"there is no reference for {self._op_type} with {otherwise}")


@functools.lru_cache(1024)
def _step(
    op_type: str, present: tuple[bool, ...], outputs: int, opset: int, _: str, attributes: Any
) -> Step:
    """Preparing a small node costs more than running it. The text tells 1 from 1.0."""
    inputs = [f"x{index}" if is_present else "" for index, is_present in enumerate(present)]
    node = helper.make_node(op_type, inputs, [f"y{n}" for n in range(outputs)], **dict(attributes))
    return Step(node, {"": opset})


_signature_of = functools.cache(inspect.signature)


def _operand(given: Any, first: Any) -> Datum:
    if given is None or isinstance(given, Estimate):
        return given
    if isinstance(given, float):
        error = np.zeros(()) if np.isfinite(given) else None
        return Estimate(np.array(given), first.dtype, error).rounded()
    return exact(given if isinstance(given, np.ndarray) else np.array(given, np.int64))


class Composite:
    """Stands in for a `Step`."""

    def __init__(self, node: onnx.NodeProto, opsets: dict[str, int]) -> None:
        self._kernel = Kernel(node, opsets)

    def __call__(self, operands: list[Datum], run: Evaluation) -> list[Datum]:
        kernel, op = self._kernel, Ops(run, self._kernel)
        function, inputs = _BODIES[kernel.op_type], list(operands)
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            _signature_of(function).bind(op, *inputs, **kernel.attributes)
        except TypeError as error:
            op.require(False, f"these inputs and attributes ({error})")
        run.from_spec = False  # ONNX Runtime's word counts: these are its operators
        result = function(op, *inputs, **kernel.attributes)
        results = list(result) if isinstance(result, tuple | list) else [result]
        op.require(not any(kernel.node.output[len(results) :]), f"over {len(results)} outputs")
        return results


def code_of(operand: Estimate) -> int:
    return int(helper.np_dtype_to_tensor_dtype(operand.dtype))
