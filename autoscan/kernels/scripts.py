"""A failure's repro.py: the test's `launch` and our guards, without autoscan.

Triage runs each script before it files one. So where a test's code cannot be copied out of its
file, the script fails otherwise, and the folder gets one that replays through pytest.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from autoscan.backends.protocol import LAST_WORDS, PlainCall
from autoscan.backends.standalone import with_definitions
from autoscan.kernels.binding import Binding
from autoscan.kernels.kinds import FunctionKernel
from autoscan.kernels.launching import Call, Placement

ResultTypes = list[tuple[Sequence[int], Any]]
_MODULES = (
    "autoscan.errors",
    "autoscan.values",
    "autoscan.places.place",
    *(f"autoscan.kernels.{name}" for name in ("launching", "guards", "prototypes", "python")),
)
_STAND_INS = f'''\
import os
import tempfile
import traceback
from numpy import array, float32, float64, inf, int32, int64, nan
from pathlib import Path

LAST_WORDS = {LAST_WORDS!r}
SCRATCH = tempfile.TemporaryDirectory()


def source(path, text):
    """The file as it is now. Where there is none, a copy of what it was."""
    if not Path(path).exists():
        (path := Path(SCRATCH.name, Path(path).name)).write_text(text, "utf-8")
    return str(path)
'''
_RUN = """\
{test}def run_kernel(model, inputs, placement):
{device}
    call = {call!r}
    tensors, result_types = constants_of(model) | inputs, {types!r}
    try:
        return run_program(call, {launch}, device, tensors, result_types, placement)
    except KernelCrash:
        traceback.print_exc()
        os._exit(1)
"""


class DeviceSource(NamedTuple):
    statements: str  # they leave `device`, and may use `inputs`
    modules: tuple[str, ...]  # whose definitions they use
    placements: Sequence[Placement]


def plain_calls(
    bound: Binding, call: Call, types: ResultTypes, device: DeviceSource
) -> list[PlainCall]:
    """One for each placement."""
    launch, modules = bound.launch, [*_MODULES, *device.modules]
    try:
        members = _members(bound.test, modules) if inspect.ismethod(launch) else ""
        run = _RUN.format(
            test=f"class Test:\n{textwrap.indent(members, '    ')}\n\n" if members else "",
            device=textwrap.indent(device.statements, "    "),
            call=call,
            types=[(list(shape), dtype.name) for shape, dtype in types],
            launch="Test().launch" if members else launch.__name__,
        )
        definitions = with_definitions(run, modules, _STAND_INS)
    except (OSError, SyntaxError):  # it has no source, or holds a value that is no literal
        return []
    folder = str(Path(inspect.getfile(type(bound.test))).parent)
    imports = f"import sys\nsys.path.append({folder!r})\n{definitions}"
    return [
        PlainCall("", imports, "", f"outputs = run_kernel(model, inputs, {placement!r})")
        for placement in device.placements
    ]


def _members(test: Any, modules: list[str]) -> str:
    """`launch`, and all that it reaches through `self`."""
    names, parts = ["launch"], []
    for name in names:
        member = inspect.getattr_static(test, name, None)
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if name == "place":
            parts.append(f"place = Place.parse({test.place.id!r})")
        elif inspect.isfunction(function):
            parts.append(textwrap.dedent(inspect.getsource(function)))
            modules.append(function.__module__)
            names += sorted({*re.findall(r"\bself\.(\w+)", parts[-1])} - {*names})
        else:
            parts.append(f"{name} = {member!r}")
    return "\n".join(reversed(parts))


def expression_of(kernel: FunctionKernel) -> tuple[str, str]:
    """The function as the test wrote it, and the module in which that has a meaning."""
    module, at = kernel.made_at
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))):
        if at and isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == at[1::2]:
            named = (each.value for each in node.keywords if each.arg == "function")
            return ast.unparse(next(iter([*node.args, *named]), node)), module
    raise OSError(f"{module} has changed")


def embedded(path: Path) -> str:
    return f"source({str(path)!r}, {path.read_text('utf-8', errors='replace')!r})"
