"""Where autoscan keeps tools and cached builds, and how it writes files safely."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

SUITES = ("op_tests", "pass_tests")


def tools_home() -> Path:
    return _folder("AUTOSCAN_HOME", "XDG_DATA_HOME", ".local/share")


def cache_home() -> Path:
    return _folder("AUTOSCAN_CACHE", "XDG_CACHE_HOME", ".cache")


def _folder(variable: str, xdg_variable: str, default: str) -> Path:
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get(xdg_variable) or Path.home() / default) / "autoscan"


def file_at(recorded: str | None) -> Path | None:
    """The file that a stored path names, if this machine has it."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        if recorded and (path := Path(recorded).expanduser()).is_file():
            return path
    return None


def write_atomically(path: Path, content: bytes | str) -> None:
    """A reader sees the old file or the new one, also if the writer is killed."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def suites_folder() -> Path:
    """Inside the package once it is installed; beside it in a checkout."""
    package = Path(__file__).parent
    return package / "suites" if (package / "suites").is_dir() else package.parent
