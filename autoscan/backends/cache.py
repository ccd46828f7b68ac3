"""The compile cache: one checksummed file for each build, in a folder private to the user."""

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

Build = tuple[bytes, Evidence]


def key_of(*parts: bytes | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()


def cached(key: str, build: Callable[[], Build]) -> Build:
    """The stored build, else a new one. A cache that cannot be used costs only time."""
    if (entry := read(key)) is not None:
        header, _, payload = entry.partition(b"\n")
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(header).items()
        }
        return payload, Evidence(**fields)
    payload, evidence = build()
    write(key, json.dumps(dataclasses.asdict(evidence)).encode() + b"\n" + payload)
    return payload, evidence


def identity_of(files: Iterable[Path]) -> str:
    """A hash of the files' content. They are read again only when one has been touched."""
    paths = sorted(set(files), key=str)
    stats = ((path, path.stat()) for path in paths)
    stamp = key_of(
        *(f"{p} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for p, s in stats)
    )
    if (known := read(stamp)) is not None:
        return known.decode()
    identity = key_of(*map(_content_hash, paths))
    write(stamp, identity.encode())
    return identity


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return path.name + hashlib.file_digest(file, "sha256").hexdigest()


def _shard_limit() -> int:
    text = os.environ.get("AUTOSCAN_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not text.strip().isdecimal():
        raise UsageError(f"AUTOSCAN_CACHE_MB must be a whole number of megabytes, not {text!r}.")
    return (int(text) << 20) // SHARDS


def _path_of(key: str) -> Path | None:
    """Entries hold machine code, so a folder that someone else could write to is never read."""
    if not _shard_limit():
        return None
    folder = cache_home() / "builds"
    try:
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
        return None
    return folder / f"{int(key[:4], 16) % SHARDS:02}" / key


def _checksum(key: str, content: bytes) -> bytes:
    return bytes.fromhex(key_of(key, content))


def read(key: str) -> bytes | None:
    if (path := _path_of(key)) is None:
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


def write(key: str, content: bytes) -> None:
    if (path := _path_of(key)) is None or len(content) + _CHECKSUM_BYTES > _shard_limit():
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, _checksum(key, content) + content)
        _trim(path.parent)


def _trim(shard: Path) -> None:
    """This also clears away, in time, what killed writers left."""
    files = []
    for entry in os.scandir(shard):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat()
            files.append((status.st_mtime_ns, status.st_size, entry.path))
    room = _shard_limit()
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)
