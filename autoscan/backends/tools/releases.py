"""Other releases of a backend, each in a folder of its own under the tools home."""

import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from autoscan.backends.tools.store import Say, SetupError, install_once
from autoscan.backends.tools.wheels import run_pip
from autoscan.errors import UsageError


def published_releases(distribution: str) -> list[Version]:
    """Those that pip's index has for this Python, the oldest first."""
    said = run_pip("index", "versions", "--only-binary=:all:", distribution)
    if not (found := re.search(r"^Available versions: (.*)$", said, re.MULTILINE)):
        raise SetupError(f"pip lists no release of {distribution}")
    return sorted(map(Version, found[1].split(", ")))


def release_folder(requirement: str, say: Say) -> Path:
    """A folder to import NAME==VERSION from. It is downloaded once; UsageError if that fails."""
    name, _, version = map(str.strip, requirement.partition("=="))
    try:
        return install_release([canonicalize_name(name, validate=True)], Version(version), say)
    except (InvalidName, InvalidVersion):
        raise UsageError(f"{requirement!r} is not NAME==VERSION.") from None
    except SetupError as error:
        raise UsageError(f"Cannot fetch {requirement}: {error}") from None


def install_release(distributions: Sequence[str], release: Version, say: Say) -> Path:
    """The first distribution at that release, and the others as old as it allows.

    A need that is named after it, as apache-tvm-ffi is, counts among the others. All else that
    it needs, such as numpy, comes from this environment.
    """
    name, *companions = distributions

    def fill(folder: Path) -> None:
        say(f"installing {name} {release}")
        install = ["install", "--no-deps", "--only-binary=:all:", "--target", str(folder)]
        run_pip(*install, f"{name}=={release}")
        (installed,) = metadata.distributions(name=name, path=[str(folder)])
        for needed in map(Requirement, installed.requires or ()):
            other = canonicalize_name(needed.name)
            is_optional = needed.marker and not needed.marker.evaluate({"extra": ""})
            if not is_optional and (other in companions or other.startswith(f"{name}-")):
                fitting = list(needed.specifier.filter(published_releases(needed.name)))
                pin = f"=={fitting[0]}" if fitting else str(needed.specifier)
                run_pip(*install, needed.name + pin)

    return install_once(f"{name}-{release}-{sys.implementation.cache_tag}", fill, say)
