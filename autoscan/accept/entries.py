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

from autoscan.accept.experiments import Observation
from autoscan.accept.forms import SUBJECTS
from autoscan.known.error_limits import ErrorLimits, WrongValues
from autoscan.known.rules import packed_reproducer
from autoscan.programs.loading import tensor_type
from autoscan.programs.models import runtime_inputs
from autoscan.records.checks import Check, Verdict
from autoscan.triage.isolate import Isolation
from autoscan.triage.issue import title_of, what_happens
from autoscan.triage.literals import model_text, number_source
from autoscan.triage.signature import outcome_of
from autoscan.values import Array

_MESSAGE_WORDS, _SHORT = 14, 400
_MOST_INLINE = 8000  # characters of a reproducer; a larger one gets a file
# Other data will show a larger error, the more so the more it is a matter of rounding.
_MARGIN, _MARGIN_OF_ROUNDING, _ROUNDING = 2, 4, 0.01
_GROSS = 0.25  # from this share on, an error is first described by the values that it gives
_STEADY = 1.5  # the largest error of a bug such as a wrong factor, over its median
# All the ways in which such a bug may show in the next run.
STRAY_MEMORY: dict[str, Any] = {
    "kind": ["mismatch", "crash"],
    "symptoms": ["value", "special", "shape"],
    "wrong_values": ["stray"],
    "max_error": 0,
    "max_relative_error": 0,
}


def gap_keys(
    check: Check, op: str, when: str, alike: Sequence[Observation], *, ever_works: bool
) -> dict[str, Any]:
    is_refusal = check.verdict is Verdict.UNSUPPORTED
    lacks_it = is_refusal and not when and not ever_works
    return {
        "title": f"It lacks {op}" if lacks_it else _title(check, when),
        "backend": check.place.table,
        "ops": [op] * bool(op),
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
        "ops": [op] * bool(op),
        "when": when,
        "kind": str(check.verdict),
        "symptoms": [check.symptom] if check.symptom else [],
        "message": _message(check, alike) if check.verdict is Verdict.ERROR else "",
        **_error_limits(alike),
        "passes": check.case.options.passes,
    }
    digest = hashlib.sha256(repr(keys).encode()).hexdigest()[:6]
    device = check.place.variant or check.place.target
    name = f"{device}-{op or 'any'}-{check.symptom or check.verdict}-{digest}".lower()
    seen_in = {"cause": f"Not yet known. It was seen in {version}."}
    return {"id": name, "title": _title(check, when), **keys, **seen_in, "place": check.place.id}


def _title(check: Check, when: str) -> str:
    if when in SUBJECTS:
        return f"{SUBJECTS[when]} {what_happens(check.verdict, check.symptom, check.message)}"
    return title_of(Isolation(check))


def _message(check: Check, alike: Sequence[Observation]) -> str:
    """The words that do not vary from program to program."""
    lines = [each.message.partition("\n")[0] for each in (check, *(o.check for o in alike))]
    if not (words := outcome_of(check)[1][:_MESSAGE_WORDS]):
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
    """The narrowest that admit all that was seen."""
    wrongs = [each.wrong for each in alike if each.wrong and each.wrong.got.size]
    if not wrongs:
        return {}
    got = np.concatenate([wrong.got for wrong in wrongs])
    special: list[Any] = [math.nan] * bool(np.isnan(got).any())
    special += [math.inf] * bool(np.isinf(got).any())
    zero = [0] * any(wrong.are_blank.any() for wrong in wrongs)
    key, size, spread = _size_of_errors(wrongs)
    margin = _MARGIN_OF_ROUNDING if size < _ROUNDING else _MARGIN
    by_size = {"wrong_values": special + zero, key: float(f"{margin * size:.2g}")}
    if alike[0].is_by_chance:  # it is wrong as a whole, and its next values are others
        largest = max(float(np.nan_to_num(w.errors, posinf=0).max()) for w in wrongs)
        return {"wrong_values": special + zero, "max_error": math.ceil(_MARGIN * largest + 1)}

    def by_values(*values: Any) -> dict[str, Any]:
        return {"wrong_values": list(dict.fromkeys([*special, *zero, *values]))}

    def admits_all(keys: dict[str, Any]) -> bool:
        limits = ErrorLimits(**keys)
        return all(limits.admit(wrong, None).all() for wrong in wrongs)

    sizes = np.unique(np.abs(got[np.isfinite(got)]))
    choices = [
        by_values(),
        *[by_values(float(each)) for each in sizes if len(sizes) == 1 and len(wrongs) > 2],
        *[by_size] * (size < _GROSS),
        *map(by_values, (0, "largest", "operand")),
        *[by_size] * (spread < _STEADY and len(wrongs) > 2 and math.isfinite(size)),
        *(by_values("in_range", *more) for more in ((), ("largest",), ("huge",))),
        *[by_size] * math.isfinite(size),
    ]
    return next(filter(admits_all, choices), {"wrong_values": ["any"]})


def _size_of_errors(wrongs: Sequence[WrongValues]) -> tuple[str, float, float]:
    """The key by whose measure they vary least, their largest, and that over their median."""
    found = []
    for key, measure in (("max_relative_error", "relative_errors"), ("max_error", "errors")):
        sizes = [getattr(wrong, measure)[np.isfinite(wrong.got)] for wrong in wrongs]
        largest = [float(each.max()) for each in sizes if each.any()] or [math.inf]
        spread = max(largest) / float(np.median(largest))
        found.append((key, max(largest), math.inf if math.isnan(spread) else spread))
    return min(found, key=lambda each: each[2])


def reproducers(check: Check) -> Iterator[dict[str, Any] | bytes]:
    """Ways to write it, the shortest first, and last as a file. Not each need still fail."""
    model = check.case.model
    arrays = {info.name: np.asarray(check.inputs[info.name]) for info in runtime_inputs(model)}
    inputs = {
        info.name: _values(info, arrays[info.name])
        for info in runtime_inputs(model)
        if arrays[info.name].size <= _MOST_INLINE or len(np.unique(arrays[info.name])) == 1
    }
    few = {name: values for name, values in inputs.items() if len(repr(values)) <= _SHORT}
    texts = [model_text(model), _protobuf_text(model)] if model.ByteSize() <= _MOST_INLINE else []
    for text, given in itertools.product(filter(None, texts), [few, inputs][: 1 + (few != inputs)]):
        if len(text) + len(repr(given)) <= _MOST_INLINE:
            yield {"reproducer": text, "inputs": given}
    yield packed_reproducer(model, arrays)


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
