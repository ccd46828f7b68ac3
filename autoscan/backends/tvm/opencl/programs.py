"""Building OpenCL programs, and keeping what pocl makes of them in the compile cache.

pocl's own cache has no bound and trusts damaged files. So each process gives it an empty folder,
and moves each program's files between there and the compile cache.
"""

import contextlib
import fcntl
import functools
import io
import os
import shutil
import tempfile
import time
import weakref
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyopencl as cl

from autoscan.backends import cache
from autoscan.backends.tvm.opencl import pocl
from autoscan.backends.tvm.opencl.runtime import build_source
from autoscan.folders import cache_home

# Long enough for a new folder's owner to lock it.
GRACE_SECONDS = 60


@dataclass(eq=False)
class Built:
    program: Any
    key: str
    # pocl's folders for this program, and those of their files that the compile cache has.
    folders: set[Path]
    kept: set[Path]


class Programs:
    """Make it before the driver is loaded, which is when pocl reads its settings."""

    def __init__(self, options: str) -> None:
        self.options = options
        self.folder = _own_folder(cache_home() / "pocl")
        os.environ["POCL_CACHE_DIR"] = str(self.folder)
        self.live: weakref.WeakValueDictionary[str, Built] = weakref.WeakValueDictionary()
        # Only an error in the untouched source is a verdict. It takes ten times as long to see.
        self.confirms_errors = True
        self._latest: Built | None = None

    @functools.cached_property
    def header(self) -> Path | None:
        return pocl.find_header()

    def build(self, context: Any, source: str) -> Any:
        """The files stay for as long as someone holds on to what `claim` gives."""
        if (built := self.live.get(source)) is None:
            built = self.live[source] = self._restore_and_build(context, source)
        self._latest = built
        return built.program

    def claim(self) -> Built | None:
        """What `build` has just made. From now on, only the caller keeps that alive."""
        built, self._latest = self._latest, None
        return built

    def _restore_and_build(self, context: Any, source: str) -> Built:
        self._clear_unused()
        device = context.devices[0]
        key = cache.key_of("pocl", device.platform.version, device.name, self.options, source)
        if stored := cache.BUILDS.read(key):
            zipfile.ZipFile(io.BytesIO(stored)).extractall(self.folder)
        kept = _files_in(self._unclaimed())
        program = self._compile(context, source)
        return Built(program, key, self._unclaimed(), kept)

    def _compile(self, context: Any, source: str) -> Any:
        if self.header and context.devices[0].platform.name == pocl.PLATFORM:
            short = pocl.with_declarations(source, self.header)
            try:
                return build_source(context, short, f"{pocl.SKIP_HEADER} {self.options}")
            except cl.Error:
                if not self.confirms_errors:
                    raise
        return build_source(context, source, self.options)

    def keep(self, built: Built) -> None:
        """Call it after a run: pocl generates machine code at a kernel's first launch."""
        if (files := _files_in(built.folders)) != built.kept:
            stream = io.BytesIO()
            with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for file in files:
                    archive.write(file, file.relative_to(self.folder))
            cache.BUILDS.write(built.key, stream.getvalue())
            built.kept = files

    def _unclaimed(self) -> set[Path]:
        return set(self.folder.glob("*/*")).difference(*(b.folders for b in self.live.values()))

    def _clear_unused(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in self._unclaimed():
            shutil.rmtree(folder, ignore_errors=True)
        for entry in self.folder.iterdir():
            with contextlib.suppress(OSError):  # it holds a program that is in use
                entry.rmdir() if entry.is_dir() else entry.unlink()


def _files_in(folders: set[Path]) -> set[Path]:
    return {Path(at, name) for top in folders for at, _, names in os.walk(top) for name in names}


def _own_folder(parent: Path) -> Path:
    """A new folder, locked for as long as this process lives. Those of dead ones are removed."""
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in parent.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - other.stat().st_mtime > GRACE_SECONDS:
                    os.close(_lock(other))
                    shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(dir=parent))
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="autoscan-pocl-"))
    with contextlib.suppress(OSError):
        _lock(folder)
    return folder


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
