"""Evaluates one node: its values, their check against shape inference, and their bounds."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from autoscan.errors import InternalError
from autoscan.oracle.batches import batched_operands, in_batches
from autoscan.oracle.bounds import Call, SecondLook, derive
from autoscan.oracle.bounds.allowances import as_computed, as_read
from autoscan.oracle.budget import Budget
from autoscan.oracle.corrections import Undefined
from autoscan.oracle.errors import OverLimit, ReferenceFailure, failure_of
from autoscan.oracle.estimate import Datum, Estimate, update, wide
from autoscan.oracle.inference import Inferred, infer_node, inference_refuses, signature
from autoscan.oracle.kernel import Kernel
from autoscan.oracle.possible import with_possible_values
from autoscan.oracle.precision import FLOAT64, DType, is_real, is_text, wide_type
from autoscan.oracle.readings import any_of
from autoscan.programs.custom import FaultyReference, result_type
from autoscan.values import Array, Value, tensors_in

BATCH_ELEMENTS = 1 << 18
_SIGNATURES_KEPT = 64  # the steps of contrib bodies are shared, and meet many
_NOTHING_TO_GET_WRONG = frozenset({"Constant", "Identity"})


@dataclass
class Evaluation:
    """The settings of one evaluation of a model, and what it met on the way."""

    bounded: bool = True  # whether to derive bounds at all
    independent: bool = False  # whether errors add in quadrature
    from_spec: bool = True  # whether corrections gave every value
    convention: str | None = None  # what a value takes from custom, for want of a text
    doubts: list[str] = field(default_factory=list)  # reasons not to trust the result
    objections: list[str] = field(default_factory=list)  # of shape inference, to a correction
    sizes_are_open: bool = False  # whether rounding decided a size
    errors: Mapping[str, float] = field(default_factory=dict)  # further ones, of these tensors
    allow: Collection[str] = ()  # the liberties that the device takes
    budget: Budget = field(default_factory=Budget)
    look: SecondLook = field(default_factory=SecondLook)
    rounded: bool = True  # if not, values stay in float64 from node to node


class Step:
    def __init__(self, node: onnx.NodeProto, opsets: dict[str, int]) -> None:
        self.kernel = Kernel(node, opsets)
        self._inferred: dict[object, list[Inferred]] = {}

    def __call__(self, operands: list[Datum], run: Evaluation) -> list[Datum]:
        op_type = self.kernel.op_type
        run.budget.require_time()
        try:
            large = any(isinstance(o, Estimate) and o.value.size > BATCH_ELEMENTS for o in operands)
            batched = batched_operands(self.kernel, operands) if large else []
            inferred = self._infer(operands)
            run.budget.require_room(op_type, inferred, batched=bool(batched))
            if batched:
                evaluate = functools.partial(self._rounded, run=run)
                return [in_batches(evaluate, operands, batched, BATCH_ELEMENTS)]
            return self._rounded(operands, run, inferred)
        except Undefined as error:
            raise Undefined(f"{op_type}: {error}") from None
        except (ReferenceFailure, FaultyReference):
            raise
        except MemoryError as error:
            raise OverLimit(f"the reference has no memory for {op_type}: {error}") from None
        except Exception as error:
            if self._is_invalid(operands, error):
                raise failure_of(op_type, error) from error
            raise InternalError(f"the reference for {op_type} raised {error!r}") from error

    def _is_invalid(self, operands: list[Datum], error: Exception) -> bool:
        """Our code may fail on an invalid node, but ONNX must confirm that it is one."""
        kernel = self.kernel
        if inference_refuses(kernel.node, kernel.schema, kernel.opsets, operands):
            return True
        is_a_misfit = isinstance(error, ValueError | IndexError)  # as numpy reports one
        return is_a_misfit and kernel.stock_refuses([wide(operand) for operand in operands])

    def _rounded(
        self, operands: list[Datum], run: Evaluation, inferred: list[Inferred] | None = None
    ) -> list[Datum]:
        outputs = self._evaluate(operands, run, inferred or self._infer(operands))
        return [update(Estimate.rounded, output) for output in outputs] if run.rounded else outputs

    def _evaluate(
        self, operands: list[Datum], run: Evaluation, inferred: list[Inferred]
    ) -> list[Datum]:
        kernel = self.kernel
        args = [wide(operand) for operand in operands]
        named: dict[str, Any] = kernel.attributes | {
            "attributes": kernel.attributes,
            "opset": kernel.opset,
            "op_type": kernel.op_type,
            "dtypes": [_dtype_of(operand) for operand in operands],
            "out_dtypes": [output.dtype for output in inferred],
            "n_outputs": len(inferred),
        }
        for condition in kernel.undefined:
            if condition(args, named):
                raise Undefined(condition.function.__name__.strip("_").replace("_", " "))
        if kernel.op_type in ("Div", "Mod") and _is_whole_and_may_be_zero(operands[1]):
            raise Undefined("integer division by a value that may be zero")
        for entry in kernel.faults + kernel.open_sizes:
            if doubt := entry(args, named):
                run.doubts.append(doubt)
                run.sizes_are_open |= entry in kernel.open_sizes
        for entry in kernel.conventions:
            run.convention = run.convention or entry(args, named)
        results, corrected = kernel.run(args, named)
        run.from_spec &= corrected or kernel.op_type in _NOTHING_TO_GET_WRONG
        if len(results) < len(inferred) and any(kernel.node.output[len(results) :]):
            count = f"{len(results)} of the {len(inferred)}"
            raise ReferenceFailure(f"the reference has only {count} outputs of {kernel.op_type}")
        dtypes: list[Any] = []
        for index, (result, voice) in enumerate(zip(results, inferred, strict=False)):
            known = voice.dtype is not None
            dtypes.append(voice.dtype if known else _guess_dtype(result, named["dtypes"]))
            results[index] = _conform(result, dtypes[-1])
            if isinstance(result, np.ndarray) and not voice.allows(result.shape):
                (run.objections if corrected else run.doubts).append(
                    f"for {kernel.op_type} the reference gives shape {list(result.shape)}, "
                    f"and shape inference {list(voice.shape or ())}"
                )
        read = as_read(kernel.op_type, operands, run.allow)
        settings = run.independent, run.doubts, run.allow, run.look
        call = Call(kernel, named, read, args, results, dtypes, *settings)
        if not run.bounded:
            return call.plain()
        outputs = self._bounded(call)
        readings = [each for entry in kernel.other_readings for each in entry(args, named)]
        if not readings:
            return outputs
        others = [self._bounded(_as_read_otherwise(call, each)) for each in readings]
        return [any_of(each) for each in zip(outputs, *others, strict=True)]

    def _bounded(self, call: Call) -> list[Datum]:
        outputs = as_computed(call, derive(call))
        outputs = self._leave_open(outputs, call.args, call.named | {"results": call.results})
        return with_possible_values(call, outputs)

    def _leave_open(
        self, outputs: list[Datum], args: list[Value], named: dict[str, Any]
    ) -> list[Datum]:
        for entry in self.kernel.open_masks:
            masks = entry(args, named | {"result": named["results"][0]})
            if not isinstance(masks, tuple):
                masks = (masks,) * len(outputs)
            for index, mask in enumerate(masks[: len(outputs)]):
                if mask is not None:
                    outputs[index] = update(lambda e, m=mask: e.opened(m), outputs[index])  # type: ignore[misc]
        return outputs

    def _infer(self, operands: list[Datum]) -> list[Inferred]:
        kernel = self.kernel
        key = tuple([signature(kernel.op_type, operand) for operand in operands])
        if (inferred := self._inferred.get(key)) is None:
            if len(self._inferred) >= _SIGNATURES_KEPT:
                self._inferred.clear()
            inferred = infer_node(kernel.node, kernel.schema, kernel.opsets, operands)
            self._inferred[key] = inferred
        return inferred


def _as_read_otherwise(call: Call, reading: dict[str, Any]) -> Call:
    call = replace(call, named=call.named | {"attributes": call.named["attributes"] | reading})
    return replace(call, results=list(map(_conform, call.rerun({}), call.dtypes)))


def _is_whole_and_may_be_zero(operand: Datum) -> bool:
    """Such as a sum that overflowed: a backend may have any value there."""
    if not isinstance(operand, Estimate) or operand.error is None or is_real(operand.dtype):
        return False
    return bool((np.abs(operand.value.astype(float)) <= operand.error).any())


def _dtype_of(operand: Datum) -> DType | None:
    if isinstance(operand, Estimate):
        return operand.dtype
    return operand[0].dtype if operand else None


def _guess_dtype(result: Value, input_dtypes: list[DType | None]) -> DType:
    """For where inference is silent."""
    own = next((tensor.dtype for tensor in tensors_in(result)), FLOAT64)
    return result_type(own, input_dtypes)


def _conform(result: Value, dtype: DType) -> Value:
    def convert(tensor: Array) -> Array:
        return tensor.astype(object if is_text(dtype) else wide_type(dtype), copy=False)

    if result is None:
        return None
    return [convert(item) for item in result] if isinstance(result, list) else convert(result)
