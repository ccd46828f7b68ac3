"""Making pocl compile faster, without changing the code that it generates."""

import functools
import re
from pathlib import Path

import psutil

PLATFORM = "Portable Computing Language"
# pocl parses Clang's opencl-c.h for every program, which takes most of the time of a build.
# These options make it skip the file.
SKIP_HEADER = "-D_OPENCL_H_ -DSKIP_HEADER_INCLUDE"


def find_header() -> Path | None:
    """The header of the pocl that this process has loaded."""
    if not hasattr(psutil.Process, "memory_maps"):
        return None
    mapped = (Path(region.path) for region in psutil.Process().memory_maps())
    folders = (up for path in mapped if path.name.startswith("libpocl.") for up in path.parents)
    headers = (folder / "share/pocl/include/opencl-c.h" for folder in folders)
    return next((header for header in headers if header.is_file()), None)


@functools.cache
def _declarations(header: Path) -> list[tuple[str | None, str]]:
    """The header's directives and declarations, each function's with its name."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.S).replace("\\\n", " ")
    parts: list[tuple[str | None, str]] = []
    for part in re.findall(r"#[^\n]*|[^#;\s][^#;]*;", text):
        function = part[0] != "#" and re.search(r"__ovld\b.*?(\w+)\s*\(", part, flags=re.S)
        parts.append((function[1] if function else None, part))
    return parts


def with_declarations(source: str, header: Path) -> str:
    """`source` after the header, less the functions that it never names.

    Every overload of the others stays, so each call resolves as it does with the whole header.
    """
    named = {None, *re.findall(r"\w+", source)}
    kept = (text for name, text in _declarations(header) if name in named)
    return "\n".join(["#undef _OPENCL_H_", *kept, "#line 1", source])
