"""The entries of results.json."""

from typing import Literal

from msgspec import Struct


class BaseOutcome(Struct, frozen=True, omit_defaults=True):
    """Checks of one item that came out alike against the base build, and are no failure."""

    kind: Literal["preexisting", "undecided", "fixed"]
    verdict: str  # of the build that failed
    ops: tuple[str, ...]
    symptom: str = ""
    message: str = ""  # of the first of them
    known: tuple[str, ...] = ()
    checks: int = 1
