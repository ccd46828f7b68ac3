"""The keys of an accepted issue or gap: its message, its wrong values and its reproducer."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format

from autoscan.accept.experiments import Observation, words_of
from autoscan.findings.checks import Check, Verdict
from autoscan.findings.error_limits import ErrorLimits
from autoscan.programs.loading import tensor_type
from autoscan.programs.models import runtime_inputs
from autoscan.triage.isolate import Isolation
from autoscan.triage.issue import title_of
from autoscan.triage.literals import model_text, number_source
from autoscan.values import Array

_MESSAGE_WORDS, _SHORT = 14, 400
_MARGIN = 4  # over the largest error seen, since other data will show a larger one
# The first that describes what is left, from the narrowest on.
_KINDS_OF_VALUE = (0, "largest", "operand", "in_range", "huge", "any")
_SMALL_ERROR = 0.02
# All the ways in which such a bug may show in the next run.
STRAY_MEMORY: dict[str, Any] = {
    "kind": ["mismatch", "crash"],
    "symptoms": ["value", "special", "shape"],
    "wrong_values": ["any"],
    "max_error": 0,
}


def gap_keys(check: Check, op: str, when: str, alike: Sequence[Observation]) -> dict[str, Any]:
    is_refusal = check.verdict is Verdict.UNSUPPORTED
    lacks_it = is_refusal and not when
    return {
        "title": f"It lacks {op}" if lacks_it else title_of(Isolation(check)),
        "backend": check.place.table,
        "ops": [op],
        "when": when,
        "kind": "" if is_refusal else str(check.verdict),
        "message": "" if lacks_it else _message(check, alike),
    }


def issue_keys(
    check: Check, op: str, when: str, alike: Sequence[Observation], version: str
) -> dict[str, Any]:
    """All but the reproducer. `alike` are the failures that it must excuse."""
    keys: dict[str, Any] = {
        "backend": check.place.table,
        "ops": [op],
        "when": when,
        "kind": str(check.verdict),
        "symptoms": [check.symptom] if check.symptom else [],
        "message": _message(check, alike) if check.verdict is Verdict.ERROR else "",
        **_error_limits(alike),
        "passes": check.case.options.passes,
    }
    digest = hashlib.sha256(repr(keys).encode()).hexdigest()[:6]
    device = check.place.variant or check.place.target
    name = f"{device}-{op}-{check.symptom or check.verdict}-{digest}".lower()
    title = title_of(Isolation(check))
    seen_in = {"cause": f"Not yet known. It was seen in {version}."}
    return {"id": name, "title": title, **keys, **seen_in, "place": check.place.id}


def _message(check: Check, alike: Sequence[Observation]) -> str:
    """The words that do not vary from program to program."""
    lines = [each.message.partition("\n")[0] for each in (check, *(o.check for o in alike))]
    if not (words := words_of(check)[:_MESSAGE_WORDS]):
        return re.sub(r"\d+", r"\\d+", re.escape(lines[0][:60])) or "^"
    pattern = words[0]
    for before, word in itertools.pairwise(words):
        between = {found and found[1] for found in (_between(before, word, x) for x in lines)}
        only = between.pop() if len(between) == 1 else None
        pattern += (only if only and re.fullmatch(r"[ :,a-z]{1,8}", only) else ".*") + word
    return pattern if all(re.search(pattern, line) for line in lines) else ".*".join(words)


def _between(first: str, second: str, line: str) -> re.Match[str] | None:
    return re.search(rf"\b{first}(.*?)\b{second}\b", line)


def _error_limits(alike: Sequence[Observation]) -> dict[str, Any]:
    wrongs = [each.wrong for each in alike if each.wrong and each.wrong.got.size]
    if not wrongs:
        return {}
    if alike[0].is_by_chance:  # it is wrong as a whole, and its next values are others
        return {"wrong_values": ["any"]}
    got = np.concatenate([wrong.got for wrong in wrongs])
    values: list[Any] = [math.nan] * bool(np.isnan(got).any())
    values += [math.inf] * bool(np.isinf(got).any())

    def left(limits: ErrorLimits) -> Iterator[Array]:
        return (~limits.admit(wrong, None) for wrong in wrongs)

    masks = list(left(ErrorLimits(tuple(values))))
    if not any(mask.any() for mask in masks):
        return {"wrong_values": values}
    with np.errstate(all="ignore"):
        errors = [
            np.abs(w.got - w.expected)[m] / w.scale for w, m in zip(wrongs, masks, strict=True)
        ]
    if 0 < (error := float(np.concatenate(errors).max())) < _SMALL_ERROR:
        return {"wrong_values": values, "max_error": float(f"{_MARGIN * error:.0e}")}
    kinds: list[tuple[Any, ...]] = [(kind,) for kind in _KINDS_OF_VALUE]
    kinds[-1:-1] = [("in_range", "largest"), ("in_range", "huge")]
    if len(sizes := np.unique(np.abs(got[np.isfinite(got)]))) == 1 and len(wrongs) > 2:
        kinds.insert(2, (float(sizes[0]),))  # as from a clamp
    enough = (k for k in kinds if not any(m.any() for m in left(ErrorLimits((*values, *k)))))
    if (found := next(enough)) == ("any",) and math.isfinite(error):
        return {"wrong_values": values, "max_error": float(f"{_MARGIN * error:.0e}")}
    return {"wrong_values": ["any"] if found == ("any",) else [*values, *found]}


def reproducers(check: Check) -> Iterator[dict[str, Any]]:
    """Ways to write it, the shortest first. The caller tries whether each still fails."""
    model = check.case.model
    inputs = {info.name: _values(info, check.inputs[info.name]) for info in runtime_inputs(model)}
    few = {name: values for name, values in inputs.items() if len(repr(values)) <= _SHORT}
    for text in filter(None, [model_text(model), _protobuf_text(model)]):
        yield {"reproducer": text, "inputs": few}
        if few.keys() != inputs.keys():
            yield {"reproducer": text, "inputs": inputs}


def _protobuf_text(model: onnx.ModelProto) -> str:
    return str(text_format.MessageToString(model, as_one_line=True))


def _values(info: onnx.ValueInfoProto, array: Any) -> Any:
    """Flat, or one number for all, where the model states the shape."""
    if list(array.shape) != tensor_type(info)[1]:
        return _nested(array)
    elements = [_number(element) for element in array.flat]
    return elements[0] if len(set(map(repr, elements))) == 1 else elements


def _nested(array: Array) -> Any:
    return (
        _number(array[()])
        if array.ndim == 0
        else [_nested(array[i, ...]) for i in range(len(array))]
    )


def _number(element: Any) -> Any:
    if isinstance(element, np.floating):
        return float(number_source(element))
    return element if isinstance(element, str) else np.asarray(element).item()
