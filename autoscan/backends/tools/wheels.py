"""Calling pip, also for a user who has told only uv where the packages are."""

import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autoscan.backends.tools.store import SetupError, run_tool


def run_pip(*arguments: str) -> str:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    return run_tool(command, environment=_indexes_of_uv() | os.environ, timeout=None)


def _indexes_of_uv() -> dict[str, str]:
    """As pip's variables. The first default index counts, as it does for uv."""
    defaults = os.environ.get("UV_DEFAULT_INDEX", "").split()
    defaults += os.environ.get("UV_INDEX_URL", "").split()
    others = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    for settings in _settings_of_uv():
        for index in settings.get("index", ()):
            if not index.get("explicit"):
                (defaults if index.get("default") else others).append(index["url"])
        for table in (settings.get("pip", {}), settings):
            defaults += filter(None, [table.get("index-url")])
            others += table.get("extra-index-url", ())
    found = {"PIP_INDEX_URL": defaults[:1], "PIP_EXTRA_INDEX_URL": others}
    return {
        variable: " ".join(re.sub(r"^[\w.-]+=", "", url) for url in urls)  # uv allows NAME=URL
        for variable, urls in found.items()
        if urls
    }


def _settings_of_uv() -> Iterator[dict[str, Any]]:
    """The nearest project's, the user's and the system's."""
    if own := os.environ.get("UV_CONFIG_FILE"):
        yield _read(Path(own))
        return
    for folder in (Path.cwd(), *Path.cwd().parents):
        project = _read(folder / "uv.toml")
        if project := project or _read(folder / "pyproject.toml").get("tool", {}).get("uv"):
            yield project
            break
    yield _read(Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml"))
    yield _read(Path("/etc/uv/uv.toml"))


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text()) if file.is_file() else {}
    except ValueError as error:
        raise SetupError(f"{file} is not valid TOML: {error}") from None
