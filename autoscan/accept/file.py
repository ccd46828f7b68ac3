"""The file of accepted issues and gaps. It keeps what a user has edited, and every comment."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from autoscan.errors import UsageError
from autoscan.folders import write_atomically
from autoscan.known.rules import FILE_BYTES, FORMAT, Issue, Rule, parse_known_issues
from autoscan.limits import read_text, require_at_most

_HEAD = (
    "# Written by `autoscan accept`. Runs from this folder read it. Edits and comments are kept.\n"
    f"format = {FORMAT}"
)
# An entry begins with the comments above its heading.
_START = re.compile(r"^(?:[ \t]*#.*\n)*[ \t]*\[\[ *(?:issue|gap) *\]\]", re.MULTILINE)
_COMMENT = re.compile(r"\s*(#|$)")
_WIDTH = 96


@dataclass(frozen=True)
class Entry:
    text: str
    path: Path = field(compare=False)  # of its file

    @classmethod
    def of(cls, kind: str, keys: Mapping[str, Any], path: Path) -> "Entry":
        """Keys without a value are left out."""
        lines = [f"[[{kind}]]"]
        for key, value in keys.items():
            if isinstance(value, dict):
                lines += [f"{key}.{_key(name)} = {_toml(item)}" for name, item in value.items()]
            elif value:
                lines.append(f"{key} = {_toml(value)}")
        return cls("\n".join(lines), path)

    @cached_property
    def rule(self) -> Rule:
        """As a later run will read it."""
        known = parse_known_issues(f"{_HEAD}\n{self.text}", self.path)
        return (*known.issues, *known.gaps)[0]

    @property
    def is_gap(self) -> bool:
        return not isinstance(self.rule, Issue)

    @property
    def order(self) -> tuple[str, bool, list[str], str, str]:
        rule = self.rule
        return rule.backend, self.is_gap, sorted(rule.ops), getattr(rule, "id", ""), self.text


@dataclass
class _Block:
    """An entry, with the comments above it and those that follow it."""

    above: str
    entry: Entry | None
    below: str = ""

    @classmethod
    def of(cls, text: str, path: Path) -> "_Block":
        lines = text.split("\n")
        first, *_, last = 2 * [n for n, line in enumerate(lines) if not _COMMENT.match(line)]
        above = "".join(f"{line}\n" for line in lines[:first])
        below = "".join(f"\n{line}" for line in lines[last + 1 :])
        return cls(above, Entry("\n".join(lines[first : last + 1]), path), below)

    def __str__(self) -> str:
        return f"{self.above}{self.entry.text if self.entry else ''}{self.below}".strip()


class AcceptedFile:
    def __init__(self, path: Path) -> None:
        """It must load as a file of known issues."""
        self.path = path
        text = read_text(path, FILE_BYTES) if path.exists() else _HEAD
        self._newline, text = "\r\n" if "\r\n" in text else "\n", text.replace("\r\n", "\n")
        starts = [found.start() for found in _START.finditer(text)]
        head, *texts = (
            text[start:end].strip()
            for start, end in zip([0, *starts], [*starts, None], strict=True)
        )
        try:
            are_apart = all(len(tomllib.loads(each)) == 1 for each in (head, *texts))
        except tomllib.TOMLDecodeError:
            are_apart = False
        if not are_apart:
            raise UsageError(
                f"{path}: begin each entry, and nothing else, with [[issue]] or [[gap]]."
            )
        self._blocks = [_Block(head, None), *(_Block.of(each, path) for each in texts)]
        self.entries = [block.entry for block in self._blocks if block.entry]
        self._saved = set(self.entries)
        self._reproducers = path.with_suffix("")  # the folder of the large ones
        self._written: set[Path] = set()

    def store_reproducer(self, content: bytes) -> str:
        """Returns its `reproducer` key. `save` deletes it again unless an entry has that."""
        file = self._reproducers / f"{hashlib.sha256(content).hexdigest()[:12]}.onnx"
        with _writing(file):
            file.parent.mkdir(exist_ok=True)
            if not file.exists():
                write_atomically(file, content)
                self._written.add(file)
        return file.relative_to(self.path.parent).as_posix()

    def save(self) -> None:
        """Only its own changes: another process, or the user, may have made some too."""
        if (own := set(self.entries)) == self._saved and not self._written:
            return
        gone = self._saved - own
        with _writing(self.path), _locked(self.path.resolve().parent):
            now = AcceptedFile(self.path)
            if own != self._saved:
                now._rewrite(gone, own - self._saved - now._saved)
            unused = (self._written | _files_of(gone)) - _files_of(now._saved - gone | own)
            for file in (file for file in unused if file.parent == self._reproducers):
                file.unlink(missing_ok=True)
        self._saved, self._written = own, set()

    def _rewrite(self, gone: set[Entry], new: set[Entry]) -> None:
        """A new entry goes before the first that sorts after it. No other moves."""
        waiting, blocks = sorted(new, key=lambda entry: entry.order), []
        for block in self._blocks:
            if block.entry in gone:
                block.entry = None
            while waiting and block.entry and waiting[0].order < block.entry.order:
                blocks.append(waiting.pop(0).text)
            blocks.append(str(block))
        text = "\n\n".join([*filter(None, blocks), *(entry.text for entry in waiting)])
        content = f"{text}\n".replace("\n", self._newline).encode()
        require_at_most(len(content), FILE_BYTES, f"The size that {self.path} would have")
        write_atomically(self.path.resolve(), content)


def _files_of(entries: set[Entry]) -> set[Path]:
    issues = (entry.rule for entry in entries if isinstance(entry.rule, Issue))
    return {issue.reproducer_file for issue in issues if issue.reproducer_file}


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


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
