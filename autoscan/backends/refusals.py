"""Telling a backend's own refusal from its bugs, where both are the same kind of exception."""

import re

from autoscan.backends.protocol import Unsupported

# The lookbehind leaves out a tensor or a file that has such a name.
_SAYS_SO = re.compile(
    r"""(?<![\w'"`/.])(un(supported|implemented)|only support(s|ed)|no support for"""
    r"|not (yet |currently )?(supported|implemented)"
    r"|do(es)?( not|n't) (yet |currently )?support)\b",
    re.IGNORECASE,
)
# Python and the system use the same words for plain faults: "unsupported operand type(s)".
_NEVER_REFUSALS = (TypeError, OSError)


def raise_if_refusal(error: Exception) -> None:
    """Raise Unsupported if the first line says so. Later lines may quote anything."""
    cause = str(error).strip().partition("\n")[0]
    if not isinstance(error, _NEVER_REFUSALS) and _SAYS_SO.search(cause):
        raise Unsupported(cause) from error
