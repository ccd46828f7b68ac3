"""A run's output folder: what may be written there, and results.json as the run goes on."""

import contextlib
import fcntl
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from autoscan.errors import UsageError
from autoscan.folders import write_atomically
from autoscan.records.results import Record, RunSettings
from autoscan.records.runs import FILE_NAME, START, UNFINISHED_END, document_of, encoded, load_run

PREVIOUS = "results.previous.json"
DEFAULT_OUT = "autoscan-out"
# Each live run holds a shared lock on the first. The second is held for one change of the file.
_IN_USE, _WRITING = ".in-use.lock", ".writing.lock"
_HEAD_BYTES = 1024  # enough to hold the mark of each file that we write


class ResultsFile:
    """Whole and valid after every result, so that a killed run loses nothing that finished.

    Runs that overlap in time share the file. One that has the folder to itself starts it anew.
    """

    def __init__(self, out: Path, settings: RunSettings) -> None:
        self.path = out / FILE_NAME
        self.records: list[Record] = []  # this run's own
        self.interrupted = False
        # As it will be read back, since that is how the run finds itself in the file.
        self._settings = replace(RunSettings.from_json(settings.to_json()), unfinished=True)
        self._listed: set[tuple[str, int]] = set()  # the lists of passes that the file has
        with _clear_errors(out):
            require_own_results(out)
            out.mkdir(parents=True, exist_ok=True)
            with _locked(out / _WRITING):
                parts, records = _read(self.path) if _is_in_use(out) else _set_aside(self.path)
                write_atomically(self.path, document_of([*parts, self._settings], records))
                self._presence = _locked(out / _IN_USE, fcntl.LOCK_SH)

    def add(self, record: Record) -> None:
        passes = record.backend_name, hash(tuple(record.passes))
        is_news = record.passes and passes not in self._listed
        with self._writing():
            if is_news or not _append(self.path, encoded(record)):
                self._rewrite([*self.records, record], self._settings)
        self.records.append(record)
        self._listed.add(passes)

    def replace(self, records: Iterable[Record]) -> None:
        """For a run whose results change as it goes on."""
        own = list(records)
        with self._writing():
            self._rewrite(own, self._settings)
        self.records = own

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with _clear_errors(self.path.parent), _locked(self.path.with_name(_WRITING)):
            yield

    def _rewrite(self, own: list[Record], settings: RunSettings) -> None:
        parts, records = _read(self.path)
        if self._settings in parts:
            parts.remove(self._settings)
        others = []
        if parts:
            ours = Counter(map(encoded, self.records))
            for record in records:
                ours[key := encoded(record)] -= 1
                if ours[key] < 0:
                    others.append(record)
        write_atomically(self.path, document_of([*parts, settings], [*others, *own]))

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
                with self._writing():
                    self._rewrite(self.records, replace(self._settings, unfinished=False))


def require_own(path: Path, is_ours: Callable[[bytes], bool]) -> None:
    """Call this before a file in an output folder is replaced. `is_ours` gets its first bytes."""
    if path.exists():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and not is_ours(head):
            raise UsageError(
                f"{path} is not autoscan's, and would be replaced. Choose another output folder."
            )


def require_own_results(out: Path) -> None:
    for path in (out / FILE_NAME, out / PREVIOUS):
        # It may have been cut short, or formatted anew.
        require_own(path, lambda head, path=path: head.startswith(START) or bool(_read(path)[0]))  # type: ignore[misc]


def invalidate(out: Path) -> None:
    """Makes sure that earlier results there cannot pass for those of a run that has not started."""
    # What is wrong with the folder is reported when the run opens it.
    with contextlib.suppress(OSError, UsageError):
        require_own_results(out)
        if (out / FILE_NAME).is_file():
            with _locked(out / _WRITING):
                if not _is_in_use(out):
                    _set_aside(out / FILE_NAME)
                    write_atomically(
                        out / FILE_NAME, document_of([RunSettings(unfinished=True)], [])
                    )


def require_unused(out: Path) -> None:
    if (out / _IN_USE).exists():
        with _locked(out / _WRITING):
            if _is_in_use(out):
                raise UsageError(f"A run is still writing to {out}. Choose another folder.")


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


def _set_aside(path: Path) -> tuple[list[RunSettings], list[Record]]:
    """Gives what is left: nothing. Renaming needs no room, so it works on a full disk too."""
    if _read(path)[1]:
        path.replace(path.with_name(PREVIOUS))
    return [], []


def _read(path: Path) -> tuple[list[RunSettings], list[Record]]:
    """Nothing, if it is gone or damaged."""
    try:
        run = load_run(path)
    except UsageError:
        return [], []
    return run.parts, run.records


def _append(path: Path, entry: bytes) -> bool:
    """False if the file is not as a live run leaves it."""
    if not path.exists():
        return False
    with io.FileIO(path, "r+") as file:
        size = file.seek(0, os.SEEK_END)
        end = size - len(UNFINISHED_END)
        tail = os.pread(file.fileno(), len(UNFINISHED_END) + 1, max(end - 1, 0))
        if tail[1:] != UNFINISHED_END:
            return False
        entry = (b"\n" if tail[:1] == b"[" else b",\n") + entry
        # The room is taken first, with blanks: if the disk is full, the file is still valid.
        missing = len(entry)
        while missing:
            missing -= file.write(b" " * missing)
        os.pwrite(file.fileno(), entry + UNFINISHED_END, end)
    return True
