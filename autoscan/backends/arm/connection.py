"""The pipe to a server on the AArch64 side. A repro.py that needs the guest holds a copy."""

import contextlib
import io
import signal
import struct
import subprocess
import tarfile
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, NoReturn, cast


class Route(NamedTuple):
    """How the server is started."""

    # What runs the server here; or, with `upload`, what runs `sh` on another machine.
    command: Sequence[str]
    libraries: Sequence[str]
    sve_bits: int = 0
    # The server's file, to be sent over together with the libraries.
    upload: str | None = None
    folder: str | None = None


class GuestDied(Exception):
    pass


class GuestError(RuntimeError):
    """The runtime raised an error. The guest lives on."""


def encode(*fields: int | bytes) -> bytes:
    return b"".join(
        struct.pack("<q", len(field)) + field
        if isinstance(field, bytes)
        else struct.pack("<q", field)
        for field in fields
    )


def end_process(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process, log:
        pass  # leaving closes the pipes and reaps the process


class Connection:
    """Starts the server, and ends it when closed. tools/arm_wire.h is the other end."""

    def __init__(self, route: Route, arguments: list[str]) -> None:
        self.route = route
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*route.command, *(["sh"] if route.upload else [*arguments, *route.libraries])],
            cwd=route.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)
        self.close = weakref.finalize(self, end_process, self.process, self._log)
        if route.upload:
            self._upload(route.upload, arguments)
        self._await(b"autoscan: serving\n")
        self.hwcap, self.hwcap2 = self._integer(), self._integer()

    def _error(self) -> GuestError:
        """Reads the rest of a reply that says that its request failed."""
        raise NotImplementedError

    def _upload(self, server: str, arguments: list[str]) -> None:
        names = ["server", *(Path(library).name for library in self.route.libraries)]
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for path, name in zip([server, *self.route.libraries], names, strict=True):
                tar.add(path, name)
        libraries = " ".join(f'"$d"/{name}' for name in names[1:])
        # One line, because the shell reads ahead. The server removes its files once it has them.
        script = (
            'd=$(mktemp -d) || exit; echo; echo "autoscan: send"; '
            f'head -c {archive.tell()} > "$d"/all.tar && tar -xmof "$d"/all.tar -C "$d" && '
            f'$AUTOSCAN_LAUNCHER "$d"/server {" ".join(arguments)} {libraries} -- "$d"/* "$d"; '
            'status=$?; rm -rf "$d"; exit $status\n'
        )
        self._send(script.encode())
        self._await(b"autoscan: send\n")
        self._send(archive.getvalue())

    @contextlib.contextmanager
    def _exchange(self, request: bytes) -> Iterator[None]:
        try:
            self._send(request)
            if self._integer():
                raise self._error()
            yield
        except GuestError:
            raise
        except BaseException:
            self.close()  # half a reply is left in the pipe
            raise

    def _send(self, data: bytes) -> None:
        try:
            self._requests.write(data)
            self._requests.flush()
        except BrokenPipeError:
            self._died()

    def _await(self, wanted: bytes) -> None:
        """A login may print a banner first."""
        while (line := self._replies.readline()) != wanted:
            if not line:
                self._died()

    def _read(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) < size:
            self._died()
        return data

    def _integer(self) -> int:
        return int.from_bytes(self._read(8), "little", signed=True)

    def _blob(self) -> bytes:
        return self._read(self._integer())

    def _shape(self) -> list[int]:
        return [extent for (extent,) in struct.iter_unpack("<q", self._blob())]

    def _died(self) -> NoReturn:
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        status = self.process.wait()
        # A shell reports its child's signal as 128 more.
        number = status - 128 if self.route.upload and status > 128 else -status
        names = {member.value: member.name for member in signal.Signals}
        how = f"died of {names[number]}" if number in names else f"ended with status {status}"
        self._log.seek(max(0, self._log.seek(0, io.SEEK_END) - 600))
        last_words = self._log.read().decode(errors="replace").strip()
        self.close()
        raise GuestDied(f"The AArch64 guest {how}.\n{last_words}".strip())
