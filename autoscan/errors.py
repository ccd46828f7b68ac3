"""The errors for a user's mistake and for our own, and the wording that goes with them."""

import difflib
import errno
from collections.abc import Iterable


class UsageError(ValueError):
    """The call or its input is wrong. Shown as one message, without a traceback."""


class InternalError(Exception):
    """A bug in autoscan itself. It is never a verdict on a backend, and it fails the run."""

    LEAD = "A bug in autoscan, not in the backend: "

    def __str__(self) -> str:
        return self.LEAD + super().__str__()


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them if they are few."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), by_lower, n=1)
    if near:
        return f"Did you mean {by_lower[near[0]]!r}?"
    if not by_lower:
        return "There is none to choose from."
    shown = list(by_lower.values())
    return f"Choose from: {', '.join(shown[:16])}{', …' if len(shown) > 16 else ''}."
