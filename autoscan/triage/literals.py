"""Models and arrays as Python source, for a repro.py that needs no other file."""

import base64
import textwrap

import numpy as np
import onnx

from autoscan.records.failure_text import exceptions_in
from autoscan.records.publishing import with_printable_names
from autoscan.values import Array, Value

MAX_ELEMENTS, _MAX_MODEL_BYTES, _MAX_EXCEPTIONS, _WIDTH = 128, 3000, 3, 100


def model_source(model: onnx.ModelProto) -> str | None:
    """An expression. None if the model is too large for one."""
    if model.ByteSize() > _MAX_MODEL_BYTES:
        return None
    text = model_text(model)
    if (
        text
        and "'''" not in text
        and "\\" not in text
        and text.isascii()
        and _is_harmless(model, text)
    ):
        return f"onnx.parser.parse_model('''\n{text}''')"
    encoded = base64.b64encode(_plain(model).SerializeToString()).decode()
    return f'onnx.load_from_string(base64.b64decode(\n    "{encoded}"))'


def _is_harmless(model: onnx.ModelProto, text: str) -> bool:
    return text.replace("\n", "").isprintable() and with_printable_names(model) is model


def model_text(model: onnx.ModelProto) -> str | None:
    """In ONNX's text form. None if that cannot hold it."""
    plain = _plain(model)
    header, _, body = onnx.printer.to_text(plain).partition("\n>\n")
    body = "\n".join(filter(None, map(str.rstrip, body.replace(" =  {", " = {").splitlines())))
    text = f"<{' '.join(header[1:].split())}>\n{body}".replace("\n{\n", " {\n")
    return text if _parses_to(text, plain) else None


def _plain(model: onnx.ModelProto) -> onnx.ModelProto:
    plain = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    plain.graph.CopyFrom(model.graph)
    plain.functions.extend(model.functions)
    return plain


def _parses_to(text: str, model: onnx.ModelProto) -> bool:
    """ONNX's text has no sparse tensors, and its parser refuses some of its printer's numbers."""
    try:
        parsed = onnx.parser.parse_model(text)
        is_whole = not model.graph.sparse_initializer and "sparse_value" not in text
        return is_whole and onnx.printer.to_text(parsed) == onnx.printer.to_text(model)
    except (onnx.parser.ParseError, IndexError, ValueError, RuntimeError):
        return False


def value_source(value: Value) -> str | None:
    """An expression. None if the value is too large for one."""
    if value is None:
        return "None"
    if isinstance(value, list):
        items = list(map(value_source, value))
        return None if None in items else f"[{', '.join(map(str, items))}]"
    dtype, shape = dtype_source(value.dtype), tuple(value.shape)
    if not value.size:
        return f"np.zeros({shape}, {dtype})"
    if value.size > 4 and value.dtype != object and value.tobytes() == _first(value) * value.size:
        return f"np.full({shape}, {number_source(value.flat[0])}, {dtype})"
    return f"np.array({nested_source(value)}, {dtype})" if value.size <= MAX_ELEMENTS else None


def assignment(target: str, value: Value) -> str | None:
    """Also for a large array that is the same but for a few elements, as shrinking leaves it."""
    if source := value_source(value):
        return wrapped(f"{target} = {source}")
    if (
        not isinstance(value, np.ndarray)
        or (found := exceptions_in(value, _MAX_EXCEPTIONS)) is None
    ):
        return None
    usual, others = found
    lines = [
        f"{target} = np.full({value.shape}, {number_source(usual)}, {dtype_source(value.dtype)})"
    ]
    return "\n".join(lines + [f"{target}{list(at)} = {number_source(value[at])}" for at in others])


def _first(array: Array) -> bytes:
    return array.reshape(-1)[:1].tobytes()


def dtype_source(dtype: np.dtype) -> str:
    """Importing onnx teaches numpy the names of bfloat16 and the like."""
    return f'"{dtype.name}"'


def nested_source(array: Array) -> str:
    if array.ndim == 0:
        return number_source(array[()])
    return f"[{', '.join(nested_source(array[row, ...]) for row in range(len(array)))}]"


def number_source(element: object) -> str:
    """The shortest text that gives this very element back. It may use `nan` and `inf`."""
    if isinstance(element, str | bytes):
        return ascii(str(element) if isinstance(element, str) else bytes(element))
    if isinstance(element, np.floating | np.complexfloating | np.integer | np.bool_):
        text = str(element)
    else:
        text = repr(np.asarray(element).item())
    return text if text == "-0.0" else text.removesuffix(".0")


def wrapped(line: str) -> str:
    """An assignment of a call. It may break at any space, unless that is part of a string."""
    target, _, value = line.partition(" = ")
    if '"object"' in value or " " in target or len(target) > _WIDTH // 2 or "'" in value:
        return line
    lines = textwrap.wrap(
        line, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines)
