"""A model as others may see it: without its exporter's notes, and with names that print safely."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import onnx
from google.protobuf.message import Message

from autoscan.records.checks import Check, EarlierRun
from autoscan.text import printable

# Exporters keep stack traces, paths and source lines there. They change no result.
_NOTES = {"doc_string", "metadata_props", "training_info"}
_NAMES = ("name", "input", "output", "op_type", "domain", "dim_param")


def _parts(proto: Any) -> Iterator[Any]:
    yield proto
    for field in proto.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(proto, field.name)
            is_single = isinstance(value, Message)
            for each in ([value] if proto.HasField(field.name) else []) if is_single else value:
                yield from _parts(each)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself, if it has none."""
    if not any(getattr(part, name, None) for part in _parts(model) for name in _NOTES):
        return model
    for part in _parts(model := _copy(model)):
        for name in _NOTES.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(name)
    return model


def publishable(check: Check) -> Check:
    """With no notes in any model that its folder would hold."""
    case, model = check.case, without_notes(check.case.model)
    if model is not case.model or case.earlier:
        earlier = (EarlierRun(r.model and without_notes(r.model), r.inputs) for r in case.earlier)
        check = replace(check, case=replace(case, model=model, earlier=tuple(earlier)))
    if check.evidence and check.rewritten is not None:
        rewritten = without_notes(check.rewritten).SerializeToString()
        check = replace(check, evidence=replace(check.evidence, rewritten=rewritten))
    return check


def _odd_names(part: Any) -> Iterator[tuple[str, int | None, str]]:
    """Each with its field, and its position if the field is a list."""
    for field in _NAMES:
        value = getattr(part, field, "")
        for at, name in [(None, value)] if isinstance(value, str | bytes) else enumerate(value):
            if isinstance(name, str) and not name.isprintable():
                yield field, at, name


def with_printable_names(model: onnx.ModelProto) -> onnx.ModelProto:
    if not any(any(_odd_names(part)) for part in _parts(model)):
        return model
    for part in _parts(model := _copy(model)):
        for field, at, name in list(_odd_names(part)):
            if at is None:
                setattr(part, field, printable(name))
            else:
                getattr(part, field)[at] = printable(name)
    return model


def names_spelled_out(text: str, model: onnx.ModelProto) -> str:
    """So that a name with a line break cannot begin a line of its own."""
    names = {name for part in _parts(model) for _, _, name in _odd_names(part)}
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, printable(name))
    return text
