"""Other releases of a backend, each in a folder of its own under the tools home."""

import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from autoscan.backends.tools.store import Say, SetupError, install_once, run_tool

_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")


def published_releases(distribution: str) -> list[Version]:
    """Those that pip's index has for this Python, the oldest first."""
    said = run_tool([*_PIP, "index", "versions", "--only-binary=:all:", distribution])
    if not (found := re.search(r"^Available versions: (.*)$", said, re.MULTILINE)):
        raise SetupError(f"pip lists no release of {distribution}")
    return sorted(map(Version, found[1].split(", ")))


def install_release(distributions: Sequence[str], release: Version, say: Say) -> Path:
    """The first distribution at that release, and the others as old as it allows.

    All else that it needs, such as numpy, comes from this environment.
    """
    name, *companions = distributions

    def fill(folder: Path) -> None:
        say(f"installing {name} {release}")
        install = [*_PIP, "install", "--no-deps", "--only-binary=:all:", "--target", str(folder)]
        run_tool([*install, f"{name}=={release}"], timeout=None)
        (installed,) = metadata.distributions(name=name, path=[str(folder)])
        for needed in map(Requirement, installed.requires or ()):
            if canonicalize_name(needed.name) in companions:
                fitting = list(needed.specifier.filter(published_releases(needed.name)))
                pin = f"=={fitting[0]}" if fitting else str(needed.specifier)
                run_tool([*install, needed.name + pin], timeout=None)

    return install_once(f"{name}-{release}-{sys.implementation.cache_tag}", fill, say)
