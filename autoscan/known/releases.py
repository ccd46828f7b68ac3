"""On which releases of a backend, and on which CPUs, a known issue applies."""

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


def release_of(version: str) -> Version | None:
    """A developer's 0.27.dev5 counts as 0.27. None for a name such as a commit's hash."""
    try:
        return Version(Version(version).base_version)
    except InvalidVersion:
        return None


def is_before(release: Version, versions: SpecifierSet) -> bool:
    """Whether it lies below their lower limit."""
    lowest = (each.version for each in versions if each.operator in (">=", ">", "==", "~="))
    return release not in versions and any(release <= Version(v.removesuffix(".*")) for v in lowest)
