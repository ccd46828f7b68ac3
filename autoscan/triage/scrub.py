"""Text that may leave this machine: with none of the user's paths, and none of our frames."""

import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from autoscan.workers.scripts import FILE_NAME

_PACKAGE = f"{Path(__file__).parents[1]}/"
# Python's tracebacks have a comma before "in", and those of faulthandler do not.
_FRAME = re.compile(r'^ *File "([^"]*)", line (\d+),? in (.*)$', re.MULTILINE)
_NEWEST_FIRST = "most recent call first"
_PLUMBING = re.compile(r"^<|\.pxi$|/tvm_ffi/|/contextlib\.py$")


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def backend_frames(traceback: str) -> list[Frame]:
    """Of its first exception, from the outermost in."""
    first = re.split(r"\n(?:The above exception|During handling of)", traceback)[0]
    found = _FRAME.findall(first)
    found = found[::-1] if _NEWEST_FIRST in first else found
    entered = max((at for at, frame in enumerate(found) if _is_ours(frame[0])), default=-1)
    return [
        Frame(_shortened(file), int(line), _function_in(function))
        for file, line, function in found[entered + 1 :]
        if not _PLUMBING.search(file)
    ]


def _is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE) or file == FILE_NAME


def _shortened(file: str) -> str:
    inside = re.split(r"/(?:site|dist)-packages/", file)
    return inside[-1] if inside[1:] else "/".join(scrubbed(file).split("/")[-4:]).lstrip("/")


def _function_in(text: str) -> str:
    """A C++ frame has all the types too."""
    return (text.partition("(")[0].split() or [text])[-1].rpartition("::")[2]


def scrubbed(text: str, folders: Iterable[Path] = ()) -> str:
    """Paths become relative to where Python imports from, or to one of `folders`."""
    roots = {*map(str, (*sys.path, *folders, Path.cwd(), Path.home(), tempfile.gettempdir()))}
    text = re.sub(r"""(?<![^\s"'(=])/[^\s"']*/(?:site|dist)-packages/""", "", text)
    for root in sorted((root for root in roots if root.startswith("/") and root[1:]), key=len)[
        ::-1
    ]:
        start = rf"(?<![\w./-]){re.escape(root)}"
        text = re.sub(rf"{start}(?![\w./-])", ".", re.sub(f"{start}/", "", text))
    return text
