"""ONNX Runtime on the AArch64 side, seen from the host. tools/arm_ort_server.c is the other end.

A repro.py that needs the guest holds a copy of this file.
"""

import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from autoscan.backends.arm.connection import Connection, GuestError, Route, encode

OPEN, RUN = 1, 2
TENSOR, SEQUENCE, MAP = 1, 2, 3
# The C API numbers three element types otherwise than ONNX does.
TO_C_API: dict[int, int] = {
    25: 24,  # UINT2 and INT2, which onnx 1.19 has no name for
    26: 25,
    onnx.TensorProto.FLOAT8E8M0: 26,
}
# By OrtErrorCode. Errors are worded as by the Python package, so one known issue fits both.
ERROR_CODES = """
    OK FAIL INVALID_ARGUMENT NO_SUCHFILE NO_MODEL ENGINE_ERROR RUNTIME_EXCEPTION INVALID_PROTOBUF
    MODEL_LOADED NOT_IMPLEMENTED INVALID_GRAPH EP_FAIL
"""


def encode_value(value: Any) -> bytes:
    if isinstance(value, list):
        return encode(SEQUENCE, len(value)) + b"".join(map(encode_value, value))
    tensor = onnx.numpy_helper.from_array(np.asarray(value))
    head = encode(TENSOR, TO_C_API.get(tensor.data_type, tensor.data_type), encode(*tensor.dims))
    if tensor.data_type == onnx.TensorProto.STRING:
        return head + encode(len(tensor.string_data), *tensor.string_data)
    return head + encode(tensor.raw_data)


class GuestSession:
    """The guest lets go of it once this object is gone."""

    def __init__(self, address: int, threads: int, optimised: bytes) -> None:
        self.address, self.optimised = address, optimised
        self.threads = threads  # those that it started, and the one that calls it


class OrtGuest(Connection):
    def __init__(self, route: Route) -> None:
        super().__init__(route, [])
        self.version = self._blob().decode()
        self._unused: list[int] = []

    def open(
        self,
        model: bytes,
        threads: int,
        *,
        optimize: bool = True,
        disabled: Sequence[str] = (),
        switches: Sequence[str] = (),
        save: bool = False,
    ) -> GuestSession:
        entries = {"session.intra_op.allow_spinning": "0", **dict.fromkeys(switches, "1")}
        if disabled:
            entries["optimization.disable_specified_optimizers"] = ";".join(disabled)
        texts = [text.encode() for entry in entries.items() for text in entry]
        unused = [self._unused.pop() for _ in range(len(self._unused))]
        options = encode(threads, optimize, save, len(entries), *texts)
        with self._exchange(encode(OPEN, len(unused), *unused) + options + encode(model)):
            session = GuestSession(self._integer(), self._integer(), self._blob())
        weakref.finalize(session, self._unused.append, session.address)
        return session

    def run(self, session: GuestSession, inputs: Mapping[str, Any]) -> tuple[list[Any], list[str]]:
        """The outputs, and the inputs that the run changed."""
        # An optional that is left out is empty.
        given = {name: value for name, value in inputs.items() if value is not None}
        values = (encode(name.encode()) + encode_value(value) for name, value in given.items())
        with self._exchange(b"".join([encode(RUN, session.address, len(given)), *values])):
            changed = [name for name in given if self._integer()]
            outputs = [self._value() for _ in range(self._integer())]
            if self._integer():
                raise self._error()
        return outputs, changed

    def _error(self) -> GuestError:
        code, message = self._integer(), self._blob().decode(errors="replace")
        name = dict(enumerate(ERROR_CODES.split())).get(code, "FAIL")
        kind = type(name.title().replace("_", ""), (GuestError,), {})
        return kind(f"[ONNXRuntimeError] : {code} : {name} : {message}")

    def _value(self) -> Any:
        kind = self._integer()
        if kind == TENSOR:
            return self._tensor()
        if kind not in (SEQUENCE, MAP):
            return None
        items = [self._value() for _ in range(self._integer())]
        if kind == MAP and all(item is not None for item in items):
            return dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
        return items

    def _tensor(self) -> Any:
        element, shape = self._integer(), self._shape()
        element = next((ours for ours, its in TO_C_API.items() if its == element), element)
        if element == onnx.TensorProto.STRING:
            texts = [self._blob().decode(errors="replace") for _ in range(math.prod(shape))]
            return np.array(texts, object).reshape(shape)
        tensor = onnx.TensorProto(data_type=element, dims=shape, raw_data=self._blob())
        return np.array(onnx.numpy_helper.to_array(tensor))
