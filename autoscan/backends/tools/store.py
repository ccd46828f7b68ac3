"""Folders under the tools home. One counts as installed only once it is complete."""

import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import filelock

from autoscan.folders import tools_home, write_atomically

# Shows one line of progress.
Say: TypeAlias = Callable[[str], None]
# Makes a target runnable and returns a line on what it will use, or raises SetupError.
Recipe: TypeAlias = Callable[[Say], str]

_MARK = ".installed"


class SetupError(Exception):
    """A tool could not be installed, or does not work."""


def installed(name: str) -> Path | None:
    folder = tools_home() / name
    try:
        # Installed tools have their own path written into them, so a moved folder is of no use.
        return folder if (folder / _MARK).read_text() == str(folder.resolve()) else None
    except (OSError, ValueError):
        return None


def install_once(
    name: str,
    fill: Callable[[Path], object],
    say: Say,
    intact: Callable[[Path], bool] = lambda folder: True,
) -> Path:
    """Have `fill` populate the empty folder `name`, unless it is installed and `intact`."""
    folder = tools_home() / name
    if installed(name) and intact(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_name(f".{name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        say(f"waiting for another `autoscan setup`, which is installing {name}")
        lock.acquire()
    try:
        if not (installed(name) and intact(folder)):
            (folder / _MARK).unlink(missing_ok=True)
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            fill(folder)
            write_atomically(folder / _MARK, str(folder.resolve()))
    finally:
        lock.release()
    return folder


def run_tool(
    command: Sequence[str | Path],
    *,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = 120,
) -> str:
    """The command's output. If it fails, the SetupError ends with its last words."""
    try:
        done = subprocess.run(
            command,
            env=environment,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{command[0]} did not run: {error}") from None
    if done.returncode:
        last_words = "\n".join((done.stderr or done.stdout).strip().splitlines()[-8:])
        raise SetupError(f"{command[0]} ended with status {done.returncode}: {last_words}")
    return done.stdout
