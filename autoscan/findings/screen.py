"""A failed check in one screen."""

import math

import numpy as np
import onnx

from autoscan.findings.checks import Check
from autoscan.programs.models import to_text
from autoscan.values import Array, Value, is_float, tensors_in

_MAX_SHOWN_ELEMENTS, _MAX_SHOWN_TENSORS, _MAX_MESSAGE_LINES, _WIDTH = 24, 6, 5, 400


def has_special_values(check: Check) -> bool:
    """Whether it belongs to the class of failures that `special_values = false` turns off."""
    if check.symptom != "value":
        return check.symptom == "special"
    tensors = (tensor for value in check.inputs.values() for tensor in tensors_in(value))
    return any(is_float(tensor.dtype) and not np.isfinite(tensor).all() for tensor in tensors)


def describe(check: Check, backend: str) -> str:
    kind = f"lost coverage ({check.verdict})" if check.lost_coverage else str(check.verdict)
    if has_special_values(check):
        kind += " (NaN, infinity or signed zero)"
    lines = [f"{kind} on {check.place} ({backend})", "", to_text(check.case.model), ""]
    narrow = _narrow_constants(check.case.model)[:_MAX_SHOWN_TENSORS]
    lines += [f"{name} = {show(value)} (a constant)" for name, value in narrow]
    if check.built:
        shown = dict(check.inputs)
        difference = check.comparison.difference if check.comparison else None
        if difference and difference.wrong is not None and check.expectation and check.outputs:
            names = check.expectation.names
            if difference.output in names and difference.wrong.size <= _MAX_SHOWN_ELEMENTS:
                index = names.index(difference.output)
                shown[f"expected {difference.output}"] = check.expectation.outputs[index]
                shown[f"got {difference.output}"] = check.outputs[index]
        rows = [f"{name} = {show(value)}" for name, value in shown.items()]
        lines += rows if len(rows) <= _MAX_SHOWN_TENSORS else [*rows[:4], "…", *rows[-2:]]
    lines += [line[:_WIDTH] for line in check.message.splitlines()[:_MAX_MESSAGE_LINES]]
    if check.varies:
        lines.append(check.varies)
    if earlier := check.case.earlier:
        runs = "an earlier run" if len(earlier) == 1 else f"{len(earlier)} earlier runs"
        lines.append(f"It fails only after {runs} in the same process, which the folder holds.")
    if check.lost_coverage:
        lines.append("None of the backend's listed gaps covers this.")
    return "\n".join(lines)


def _narrow_constants(model: onnx.ModelProto) -> list[tuple[str, Array]]:
    """Those of floats that ONNX's text gives as bit patterns."""
    small = (w for w in model.graph.initializer if 0 < math.prod(w.dims) <= _MAX_SHOWN_ELEMENTS)
    constants = ((weight.name, onnx.numpy_helper.to_array(weight)) for weight in small)
    return [(name, v) for name, v in constants if is_float(v.dtype) and v.dtype.itemsize < 4]


def show(value: Value) -> str:
    if not isinstance(value, np.ndarray):
        return "none" if value is None else f"sequence of {len(value)}"
    if value.size > _MAX_SHOWN_ELEMENTS:
        first = ", ".join(map(_number, value.reshape(-1)[:8]))
        return f"[{first}, … {value.size:,} elements]"
    return _nested(value) if value.size else "[]"


def _nested(value: np.ndarray) -> str:
    if value.ndim == 0:
        return _number(value[()])
    return f"[{', '.join(_nested(value[index, ...]) for index in range(len(value)))}]"


def _number(element: object) -> str:
    return str(element).removesuffix(".0")
