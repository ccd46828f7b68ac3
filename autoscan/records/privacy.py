"""What must stay on the user's machine: the home folder, and secrets in a table's options."""

import functools
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

_SECRET_NAME = re.compile(r"token|secret|passw|passphrase|pwd|auth|cred|licen|key(?![a-z])", re.I)
_WORD = re.compile(r"[A-Za-z_]{1,24}|\d+")  # as a mode or a size is; keys have more kinds of signs
_SHORTEST_SECRET = 8  # the usual minimum for a password


class Option(NamedTuple):
    """A text among a table's `options` that could be a secret."""

    name: str
    value: str

    @property
    def looks_secret(self) -> bool:
        return bool(_SECRET_NAME.search(self.name)) or not _WORD.fullmatch(self.value)


def private_options(options: Any, name: str = "") -> Iterator[Option]:
    if isinstance(options, Mapping | list):
        for key, value in options.items() if isinstance(options, Mapping) else enumerate(options):
            yield from private_options(value, f"{name}.{key}".lstrip("."))
    elif isinstance(options, str) and len(options) >= (
        1 if _SECRET_NAME.search(name) else _SHORTEST_SECRET
    ):
        yield Option(name, options)


def without_secrets(text: str, options: Mapping[str, Any]) -> str:
    """For a backend's messages, which may repeat its table's `options`."""
    for option in private_options(options):
        if option.looks_secret:
            for form in {option.value, repr(option.value)[1:-1]}:
                pattern = rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])"
                text = f"<option {option.name}>".join(re.split(pattern, text))
    return text


def without_home(text: str) -> str:
    """With ~ for the home folder. It works on JSON's text too."""
    # This runs for each record, and Path.home() would cost more than all the rest.
    for form in _forms_of(os.path.expanduser("~")):  # noqa: PTH111
        if form in text:
            text = re.sub(rf"(?:(?<![\w.~-])|(?<=\\[nt])){re.escape(form)}(?![\w-])", "~", text)
    return text


@functools.cache
def _forms_of(home: str) -> set[str]:
    paths = {str(Path(home)), str(Path(home).resolve())} - {"/"}
    return paths | {json.dumps(path)[1:-1] for path in paths}


def shell_word(word: str) -> str:
    """Quoted for a shell. A leading ~ still expands, and control characters are spelled out."""
    if word.startswith("~/"):
        return f"~/{shell_word(word[2:])}"
    if word.isprintable():
        return shlex.quote(word)
    spelled = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
