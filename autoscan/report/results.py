"""results.json."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from autoscan.errors import UsageError
from autoscan.folders import write_atomically

FORMAT = 1
FILE_NAME = "results.json"
DEFAULT_OUT = "autoscan-out"
_UNFINISHED_END = b'\n], "unfinished": true}\n'
_END = b"\n]}\n"
Record = dict[str, Any]


class ResultsFile:
    """Whole and valid after every result, so that a killed run loses nothing that finished."""

    def __init__(self, out: Path, run: Mapping[str, Any]) -> None:
        self.path = out / FILE_NAME
        self.records: list[Record] = []
        self.interrupted = False
        start = _start(run)
        try:
            out.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, start + _UNFINISHED_END)
            self._descriptor = os.open(self.path, os.O_WRONLY)
        except OSError as error:
            raise UsageError(
                f"Cannot write to the output folder {out}: {error.strerror}."
            ) from None
        self._end = len(start)

    def add(self, record: Record) -> None:
        entry = f"{',' if self.records else ''}\n{_to_json(record)}".encode()
        os.pwrite(self._descriptor, entry + _UNFINISHED_END, self._end)
        self._end += len(entry)
        self.records.append(record)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.interrupted |= kind is not None
        self.close()

    def close(self) -> None:
        if not self.interrupted:
            os.pwrite(self._descriptor, _END.ljust(len(_UNFINISHED_END)), self._end)
            os.ftruncate(self._descriptor, self._end + len(_END))
        os.close(self._descriptor)


def write_results(out: Path, run: Mapping[str, Any], records: Iterable[Record]) -> None:
    """All at once. The records must be plain already."""
    entries = ",".join(f"\n{json.dumps(record)}" for record in records)
    write_atomically(out / FILE_NAME, _start(run) + entries.encode() + _END)


def _start(run: Mapping[str, Any]) -> bytes:
    return f'{{"format": {FORMAT}, "run": {_to_json(run)}, "results": ['.encode()


def plain(value: Any) -> Any:
    """The value in the types that JSON and xdist can carry."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value if value is None or type(value) in (bool, int, str) else str(value)


def _to_json(value: Any) -> str:
    return json.dumps(plain(value))
