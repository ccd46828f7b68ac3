"""The file of accepted issues and gaps. It is sorted, and keeps what a user has edited."""

import contextlib
import fcntl
import json
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from autoscan.errors import UsageError
from autoscan.findings.known import FORMAT, Rule, load_known_issues
from autoscan.folders import write_atomically
from autoscan.limits import read_text
from autoscan.places.config import ACCEPTED

_HEAD = (
    "# Written by `autoscan accept`. Runs from this folder read it. Edits and comments are kept.\n"
    f"format = {FORMAT}"
)
# An entry begins with the comments above its heading.
_START = re.compile(r"^(?:#.*\n)*[ \t]*\[\[ *(?:issue|gap) *\]\]", re.MULTILINE)
_WIDTH = 96


@dataclass(frozen=True)
class Entry:
    text: str

    @classmethod
    def of(cls, kind: str, keys: Mapping[str, Any]) -> "Entry":
        """Keys without a value are left out."""
        lines = [f"[[{kind}]]"]
        for key, value in keys.items():
            if isinstance(value, dict):
                lines += [f"{key}.{_key(name)} = {_toml(item)}" for name, item in value.items()]
            elif value:
                lines.append(f"{key} = {_toml(value)}")
        return cls("\n".join(lines))

    @cached_property
    def is_gap(self) -> bool:
        return "gap" in tomllib.loads(self.text)

    @property
    def rule(self) -> Rule:
        return _rule_of(self)

    @property
    def order(self) -> tuple[str, bool, list[str], str, str]:
        rule = self.rule
        return rule.backend, self.is_gap, sorted(rule.ops), getattr(rule, "id", ""), self.text


@cache
def _rule_of(entry: Entry) -> Rule:
    """As a later run will read it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, ACCEPTED)).write_text(f"{_HEAD}\n{entry.text}", "utf-8")
        known = load_known_issues([path])
    return known.gaps[-1] if entry.is_gap else known.issues[-1]


class AcceptedFile:
    def __init__(self, path: Path) -> None:
        """It must load as a file of known issues."""
        self.path = path
        text = read_text(path).replace("\r\n", "\n") if path.exists() else _HEAD
        starts = [found.start() for found in _START.finditer(text)]
        head, *blocks = (
            text[start:end].strip()
            for start, end in zip([0, *starts], [*starts, None], strict=True)
        )
        try:
            are_apart = all(len(tomllib.loads(block)) == 1 for block in (head, *blocks))
        except tomllib.TOMLDecodeError:
            are_apart = False
        if not are_apart:
            raise UsageError(
                f"{path}: begin each entry, and nothing else, with [[issue]] or [[gap]]."
            )
        self._head, self.entries = head, list(map(Entry, blocks))
        self._saved = set(self.entries)

    def save(self) -> None:
        """Only its own changes: another process, or the user, may have made some too."""
        if (own := set(self.entries)) == self._saved:
            return
        try:
            with _locked(self.path.resolve().parent):
                now = AcceptedFile(self.path)
                kept = set(now.entries) - (self._saved - own) | (own - self._saved)
                entries = sorted(kept, key=lambda entry: entry.order)
                text = "\n\n".join([now._head, *(entry.text for entry in entries)])
                write_atomically(self.path.resolve(), f"{text}\n")
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._saved = own


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder itself, so that no lock file is left in the user's repository."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _toml(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        lines = [""]
        for item in map(_toml, value):
            if len(lines[-1]) + len(item) > _WIDTH:
                lines.append("")
            lines[-1] += f"{item}, "
        body = "".join(f"\n  {line.rstrip()}" for line in lines)
        return f"[{body}\n]" if lines[1:] else f"[{lines[0].removesuffix(', ')}]"
    if not isinstance(value, str):
        return repr(value)
    is_plain = value.replace("\n", "").isprintable()
    if is_plain and "\n" in value and "'''" not in value and not _START.search(value):
        return f"'''\n{value}\n'''"
    is_literal = is_plain and "\\" in value and not {"'", "\n"} & set(value)
    return f"'{value}'" if is_literal else _quoted(value)
