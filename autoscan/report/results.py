"""results.json."""

import contextlib
import fcntl
import io
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from autoscan.errors import UsageError
from autoscan.folders import write_atomically

FORMAT = 1
FILE_NAME = "results.json"
PREVIOUS = "results.previous.json"
DEFAULT_OUT = "autoscan-out"
# Each live run holds a shared lock on the first. The second is held for one change of the file.
_IN_USE, _WRITING = ".in-use.lock", ".writing.lock"
_UNFINISHED_END = b'\n], "unfinished": true}\n'
_END = b"\n]}\n"
Record = dict[str, Any]
Part = dict[str, Any]  # the settings of one run


class ResultsFile:
    """Whole and valid after every result, so that a killed run loses nothing that finished.

    Runs that overlap in time share the file. One that has the folder to itself starts it anew.
    """

    def __init__(self, out: Path, run: Mapping[str, Any]) -> None:
        self.path = out / FILE_NAME
        self.records: list[Record] = []  # this run's own
        self.interrupted = False
        self._part: Part = plain(run) | {"unfinished": True}
        with _clear_errors(out):
            out.mkdir(parents=True, exist_ok=True)
            with _locked(out / _WRITING):
                if _is_in_use(out):
                    parts, records = _read(self.path)
                else:
                    parts, records = [], []
                    _set_aside(self.path)
                _write(self.path, [*parts, self._part], records)
                self._presence = _locked(out / _IN_USE, fcntl.LOCK_SH)

    def add(self, record: Record) -> None:
        with _clear_errors(self.path.parent), _locked(self.path.with_name(_WRITING)):
            if not _append(self.path, json.dumps(plain(record)).encode()):
                self._rewrite([*self.records, record], self._part)
        self.records.append(record)

    def replace(self, records: Iterable[Record]) -> None:
        """For a run whose results change as it goes on."""
        records = list(records)
        with _clear_errors(self.path.parent), _locked(self.path.with_name(_WRITING)):
            self._rewrite(records, self._part)
        self.records = records

    def _rewrite(self, own: list[Record], part: Part) -> None:
        parts, records = _read(self.path)
        if self._part in parts:
            parts.remove(self._part)
        others = []
        if parts:
            ours = Counter(json.dumps(plain(record)) for record in self.records)
            for record in records:
                ours[key := json.dumps(record)] -= 1
                if ours[key] < 0:
                    others.append(record)
        _write(self.path, [*parts, part], [*others, *map(plain, own)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.interrupted |= kind is not None
        self.close()

    def close(self) -> None:
        if self._presence.closed:
            return
        with self._presence:
            if not self.interrupted:
                with _clear_errors(self.path.parent), _locked(self.path.with_name(_WRITING)):
                    self._rewrite(self.records, _finished(self._part))


def invalidate(out: Path) -> None:
    """Makes sure that earlier results there cannot pass for those of a run that has not started."""
    # A folder that cannot be written is reported when the run opens it.
    with contextlib.suppress(OSError):
        if (out / FILE_NAME).is_file():
            with _locked(out / _WRITING):
                if not _is_in_use(out):
                    _set_aside(out / FILE_NAME)
                    _write(out / FILE_NAME, [{"unfinished": True}], [])


def require_unused(out: Path) -> None:
    if (out / _IN_USE).exists():
        with _locked(out / _WRITING):
            if _is_in_use(out):
                raise UsageError(f"A run is still writing to {out}. Choose another folder.")


def write_results(out: Path, run: Mapping[str, Any], records: Iterable[Record]) -> None:
    """All at once. The records must be plain already."""
    _write(out / FILE_NAME, [plain(run)], records)


@contextlib.contextmanager
def _clear_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write to the output folder {out}: {error.strerror}.") from None


def _locked(path: Path, mode: int = fcntl.LOCK_EX) -> io.FileIO:
    file = io.FileIO(path, "a+")
    try:
        fcntl.flock(file, mode)
    except OSError:
        file.close()
        raise
    return file


def _is_in_use(out: Path) -> bool:
    try:
        _locked(out / _IN_USE, fcntl.LOCK_EX | fcntl.LOCK_NB).close()
    except BlockingIOError:
        return True
    return False


def _set_aside(path: Path) -> None:
    """Renaming needs no room, so it works on a full disk too."""
    if _read(path)[1]:
        path.replace(path.with_name(PREVIOUS))


def _finished(part: Part) -> Part:
    return {key: value for key, value in part.items() if key != "unfinished"}


def _read(path: Path) -> tuple[list[Part], list[Record]]:
    """Nothing, if it is gone or damaged."""
    try:
        document = json.loads(path.read_bytes())
        run = document.get("run", {}) | ({"unfinished": True} if "unfinished" in document else {})
        return list(run.get("runs", [run])), list(document["results"])
    except (FileNotFoundError, ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return [], []


def _write(path: Path, parts: list[Part], records: Iterable[Record]) -> None:
    run = {"runs": parts} if parts[1:] else parts[0]
    entries = ",".join(f"\n{json.dumps(record)}" for record in records)
    text = f'{{"format": {FORMAT}, "run": {json.dumps(run)}, "results": [{entries}'
    is_unfinished = any(part.get("unfinished") for part in parts)
    write_atomically(path, text.encode() + (_UNFINISHED_END if is_unfinished else _END))


def _append(path: Path, entry: bytes) -> bool:
    """False if the file is not as a live run leaves it."""
    if not path.exists():
        return False
    with io.FileIO(path, "r+") as file:
        size = file.seek(0, os.SEEK_END)
        end = size - len(_UNFINISHED_END)
        tail = os.pread(file.fileno(), len(_UNFINISHED_END) + 1, max(end - 1, 0))
        if tail[1:] != _UNFINISHED_END:
            return False
        entry = (b"\n" if tail[:1] == b"[" else b",\n") + entry
        # The room is taken first, with blanks: if the disk is full, the file is still valid.
        missing = len(entry)
        while missing:
            missing -= file.write(b" " * missing)
        os.pwrite(file.fileno(), entry + _UNFINISHED_END, end)
    return True


def plain(value: Any) -> Any:
    """The value in the types that JSON and xdist can carry."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value if value is None or type(value) in (bool, int, str) else str(value)
