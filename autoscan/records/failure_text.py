"""A failed check in one screen."""

import math
import re
from collections.abc import Iterable

import numpy as np
import onnx

from autoscan.programs.models import to_text
from autoscan.records.checks import Check
from autoscan.records.publishing import names_spelled_out, with_printable_names
from autoscan.text import first_line, printable, printable_lines
from autoscan.values import Array, Value, is_float, tensors_in

_MAX_SHOWN_ELEMENTS, _MAX_SHOWN_TENSORS, _MAX_MESSAGE_LINES, _WIDTH = 24, 6, 5, 400
_MAX_LISTED, _MAX_PRINTED, _MAX_READ_ELEMENTS = 8, 12, 1 << 20
# Of ONNX Runtime's messages, in this order: the node, the codes, a node's operands, a source file
# with a signature, a condition that a sentence follows, and a source file with a function's name.
_LEADS = [
    re.compile(pattern)
    for pattern in (
        r"^.*Status Message: ",
        r"(^\w+: )?\[\w+\] : \d+ : \w+ : (Exception during \w+: )?",
        r"^This is an invalid model\. In Node, .*? , Error ",
        r"\S*/\S+\.(cc|cpp|h):\d+ .*?\)( const)?( \[with .*?\])? ",
        r"^.* was false\. (?=\S)",
        r"(?<![\w/])\w+\.(cc|cpp|h):\d+ \w+ ",
    )
]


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
    lines = [f"{kind} on {check.place} ({backend})", "", shown_model(check.case.model), ""]
    if check.rewritten is not None:
        lines += ["It is rewritten to:", shown_model(check.rewritten), ""]
    lines += shown_values(check)
    lines += shown_message(check, _MAX_MESSAGE_LINES)
    if check.varies:
        lines.append(check.varies)
    if earlier := check.case.earlier:
        runs = "an earlier run" if len(earlier) == 1 else f"{len(earlier)} earlier runs"
        lines.append(f"It fails only after {runs} in the same process, which the folder holds.")
    if check.lost_coverage:
        lines.append("None of the backend's listed gaps covers this.")
    return printable_lines("\n".join(lines))


def shown_model(model: onnx.ModelProto) -> str:
    return to_text(with_printable_names(model))


def shown_message(check: Check, most_lines: int) -> list[str]:
    lines = names_spelled_out(check.message, check.case.model).split("\n")
    remark = check.evidence.remark if check.evidence else ""
    return [line[:_WIDTH] for line in (*lines[:most_lines], remark) if line]


def gist(message: str) -> str:
    """Without the codes, the source file and the signature that may lead it, or long asides."""
    line = message.strip().partition("\n")[0]
    for lead in _LEADS:
        line = lead.sub("", line)
    return re.sub(r'\w+\.Op\(.*?name="([\w.]+)".*?(\)(?=, [a-z]+ )|\)$|$)', r"\1", line)


def shown_values(check: Check) -> list[str]:
    """The constants that the model's text does not give, the inputs, and the wrong output."""
    constants = _unprinted_constants(check.case.model)[:_MAX_SHOWN_TENSORS]
    lines = [f"{_assigned(name, value)} (a constant)" for name, value in constants]
    if not check.built:
        return lines
    rows = [_assigned(name, value) for name, value in check.inputs.items()]
    if len(rows) > _MAX_SHOWN_TENSORS:  # those with a NaN or an infinity are the last to go
        plain = [not _special_positions(value).size for value in check.inputs.values()]
        kept = sorted(sorted(range(len(rows)), key=plain.__getitem__)[:_MAX_SHOWN_TENSORS])
        rows = [*(rows[index] for index in kept), "…"]
    difference = check.comparison.difference if check.comparison else None
    if difference and difference.wrong is not None and check.expectation and check.outputs:
        names, name = check.expectation.names, difference.output
        if name in names and difference.wrong.size <= _MAX_SHOWN_ELEMENTS:
            results = {"expected": check.expectation.outputs, "got": check.outputs}
            results["the base gave"] = (check.base and check.base.outputs) or []
            at = names.index(name)
            rows += [
                f"{who} {_assigned(name, own[at])}" for who, own in results.items() if own[at:]
            ]
    return lines + rows


def _assigned(name: str, value: Value) -> str:
    return f"{first_line(printable(name))} = {printable(show(value))}"


def _unprinted_constants(model: onnx.ModelProto) -> list[tuple[str, Array]]:
    """ONNX's text gives narrow floats as bit patterns, and we cut long constants from it."""
    small = (w for w in model.graph.initializer if 0 < math.prod(w.dims) <= _MAX_READ_ELEMENTS)
    constants = ((weight.name, onnx.numpy_helper.to_array(weight)) for weight in small)
    return [
        (name, value)
        for name, value in constants
        if is_float(value.dtype)
        and (value.itemsize < 4 if value.size <= _MAX_PRINTED else _is_telling(value))
    ]


def _is_telling(array: Array) -> bool:
    is_narrow = array.itemsize < 4 and array.size <= _MAX_SHOWN_ELEMENTS
    return is_narrow or bool(_special_positions(array).size)


def _special_positions(value: Value) -> Array:
    is_floats = isinstance(value, np.ndarray) and is_float(value.dtype)
    return np.argwhere(~np.isfinite(np.atleast_1d(value)) if is_floats else [])  # type: ignore[arg-type]


def exceptions_in(array: Array, limit: int) -> tuple[object, list[tuple[int, ...]]] | None:
    """Its usual element, and the indices of the others. None if there are too many of those."""
    if array.dtype == object:
        return None
    bits = np.ascontiguousarray(array).reshape(-1).view(f"V{array.itemsize}")
    for position in range(min(limit + 1, array.size)):
        if len(others := np.flatnonzero(bits != bits[position])) <= limit:
            indices = zip(*np.unravel_index(others, array.shape), strict=True)
            return array.flat[position], [tuple(map(int, index)) for index in indices]
    return None


def show(value: Value) -> str:
    if not isinstance(value, np.ndarray):
        return "none" if value is None else f"sequence of {len(value)}"
    if value.size <= _MAX_SHOWN_ELEMENTS:
        return _nested(value) if value.size else "[]"

    def listed(indices: Iterable[Iterable[int]]) -> str:
        spots = (tuple(map(int, index)) for index in indices)
        return ", ".join(f"{list(at)} = {_number(value[at])}" for at in spots)

    if found := exceptions_in(value, _MAX_LISTED):
        usual, others = found
        return f"{value.size:,} times {_number(usual)}" + (f", but {listed(others)}" * bool(others))
    first = ", ".join(map(_number, value.reshape(-1)[:_MAX_LISTED]))
    special = listed(_special_positions(value)[:3])
    return f"[{first}, … {value.size:,} elements]" + (f", with {special}" * bool(special))


def _nested(value: np.ndarray) -> str:
    if value.ndim == 0:
        return _number(value[()])
    return f"[{', '.join(_nested(value[index, ...]) for index in range(len(value)))}]"


def _number(element: object) -> str:
    return str(element).removesuffix(".0")
