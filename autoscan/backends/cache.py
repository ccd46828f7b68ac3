"""The cache: one checksummed file for each entry, in folders private to the user."""

import contextlib
import dataclasses
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from autoscan.backends.protocol import Evidence
from autoscan.errors import UsageError
from autoscan.folders import cache_home, write_atomically

DEFAULT_MEGABYTES = 1024
# Each shard keeps to its share of the limit, so that a store looks at few files and needs no lock.
SHARDS = 64
_CHECKSUM_BYTES = 32
# A shard is trimmed about this often while it is written once over, and to leave room until then.
_TRIMS_PER_FILL, _TRIMMED_SHARE = 32, 0.9
_BLOCK_BYTES = 4096

Build = tuple[bytes, Evidence]


def key_of(*parts: bytes | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Store:
    folder: str
    share: float  # of the limit

    def read(self, key: str) -> bytes | None:
        if (path := self._path_of(key)) is None:
            return None
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used entry goes first
        return content

    def write(self, key: str, content: bytes) -> None:
        size, limit = len(content) + _BLOCK_BYTES, self._shard_limit()
        if size > limit * _TRIMMED_SHARE or (path := self._path_of(key)) is None:
            return
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_atomically(path, _checksum(key, content) + content)
            if int(key[-8:], 16) / 16**8 < _TRIMS_PER_FILL * size / limit:
                _trim(path.parent, limit * _TRIMMED_SHARE)

    def _shard_limit(self) -> float:
        text = os.environ.get("AUTOSCAN_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not text.strip().isdecimal():
            raise UsageError(
                f"AUTOSCAN_CACHE_MB must be a whole number of megabytes, not {text!r}."
            )
        return (int(text) << 20) * self.share / SHARDS

    def _path_of(self, key: str) -> Path | None:
        if not self._shard_limit() or not _is_private(folder := cache_home() / self.folder):
            return None
        return folder / f"{int(key[:4], 16) % SHARDS:02}/{key}"


# Each is apart: the reference's results in one run would push out whatever lay among them.
BUILDS, SCANS, REACH = Store("builds", 0.625), Store("scans", 0.25), Store("reach", 0.125)


def cached(key: str, build: Callable[[], Build]) -> Build:
    """The stored build, else a new one. A cache that cannot be used costs only time."""
    if (entry := BUILDS.read(key)) is not None:
        header, _, payload = entry.partition(b"\n")
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(header).items()
        }
        return payload, Evidence(**fields)
    payload, evidence = build()
    BUILDS.write(key, json.dumps(dataclasses.asdict(evidence)).encode() + b"\n" + payload)
    return payload, evidence


def identity_of(files: Iterable[Path]) -> str:
    """A hash of the files' content. They are read again only when one has been touched."""
    paths = sorted(set(files), key=str)
    stats = ((path, path.stat()) for path in paths)
    stamp = key_of(
        *(f"{p} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for p, s in stats)
    )
    if (known := BUILDS.read(stamp)) is not None:
        return known.decode()
    identity = key_of(*map(_content_hash, paths))
    BUILDS.write(stamp, identity.encode())
    return identity


def sources_in(folder: Path) -> list[Path]:
    """Also through links, of which a developer's tree may be made. `rglob` would skip those."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # links may form a ring
            folders.clear()
            continue
        visited.add(real)
        found += [Path(parent, name) for name in names if name.endswith(".py")]
    return found


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return path.name + hashlib.file_digest(file, "sha256").hexdigest()


def _is_private(folder: Path) -> bool:
    """Entries hold code, so a folder that someone else could write to is never read."""
    try:
        try:
            status = folder.stat()
        except FileNotFoundError:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
        if status.st_uid != os.getuid():
            raise PermissionError("it belongs to another user")
        if status.st_mode & 0o022:
            raise PermissionError("others can write to it; delete it")
        if status.st_mode & 0o055:
            folder.chmod(0o700)
    except OSError as error:
        warnings.warn(f"Not using the compile cache {folder}: {error}", stacklevel=1)
        return False
    return True


def _checksum(key: str, content: bytes) -> bytes:
    return bytes.fromhex(key_of(key, content))


def _trim(shard: Path, room: float) -> None:
    """This also clears away, in time, what killed writers left."""
    files = []
    for entry in os.scandir(shard):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat()
            files.append((status.st_mtime_ns, status.st_size + _BLOCK_BYTES, entry.path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)
