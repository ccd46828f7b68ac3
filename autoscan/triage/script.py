"""A failure's repro.py."""

import ast
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from autoscan.backends.protocol import PlainCall
from autoscan.folders import tools_home
from autoscan.places import Table
from autoscan.programs.models import runtime_inputs
from autoscan.records.checks import Check, Verdict
from autoscan.records.folders import DATA_SET
from autoscan.triage.literals import assignment, model_source
from autoscan.values import Value

RACE_RUNS = 300
_REPLAY = """\
import sys
from pathlib import Path

from autoscan.cli import main

sys.exit(main(["replay", str(Path(__file__).parent)]))
"""
_FORK = """\
if os.fork():  # the child crashes, and this process reports it
    sys.exit(os.wait()[1] != 0)
faulthandler.enable()"""
_TOOLS = 'os.environ.get("AUTOSCAN_HOME", os.path.expanduser("~/.local/share/autoscan"))'
_MODULES = ("base64", "faulthandler", "os", "sys")


@dataclass(frozen=True)
class Script:
    text: str
    reads: Literal["nothing", "folder", "autoscan"]  # beside the backend, onnx and numpy


def replay_script(needs: str) -> Script:
    return Script(f'"""This failure needs {needs}."""\n\n{_REPLAY}', "autoscan")


def body_of(check: Check, call: PlainCall, assertion: str) -> tuple[str, str]:
    """The statements that must not raise, and those that assert. Triage runs these very ones."""
    if not _runs(check, call):
        return call.build, ""
    if not check.varies:
        return f"{call.build}\n{call.run}".strip(), assertion
    each = textwrap.indent(f"{call.run}\n{assertion}".strip(), "    ")
    return call.build, f"for _ in range({RACE_RUNS}):  # some runs are right\n{each}"


def _runs(check: Check, call: PlainCall) -> bool:
    """A failure of the build needs no inputs, unless the call builds as it runs."""
    return call.run is not None and (check.built or not call.build)


def script_for(check: Check, call: PlainCall, assertion: str, table: Table) -> Script:
    if folders := list(map(str, table.import_first)):
        call = replace(call, imports=f"import sys\nsys.path[:0] = {folders!r}\n{call.imports}")
    # So that it finds the tools and the home of whoever runs it.
    homes = {str(tools_home()): _TOOLS, str(Path.home()): 'os.path.expanduser("~")'}
    call = with_expressions(call, homes)
    model = model_source(check.case.model) or 'onnx.load(HERE / "model.onnx")'
    data = [f"model = {model}"]
    if _runs(check, call):
        data.append("inputs = {}")
        for index, info in enumerate(runtime_inputs(check.case.model)):
            target, value = f"inputs[{info.name!r}]", check.inputs[info.name]
            data.append(assignment(target, value) or f"{target} = {_loading(index, value)}")
    guard = {
        Verdict.CRASH: _FORK,
        Verdict.TIMEOUT: f"faulthandler.dump_traceback_later({table.timeout:g}, exit=True)",
    }.get(check.verdict, "")
    files = any("(HERE /" in line for line in data)
    data[:0] = ["HERE = Path(__file__).parent"] * files
    steps = "\n".join(filter(None, [guard, *body_of(check, call, assertion)]))
    body = "\n".join(data) + "\n\n" + steps
    imports = [f"import {name}" for name in _MODULES if re.search(rf"\b{name}\.[a-z]", body)]
    imports += ["from pathlib import Path"] * files
    imports += ["import numpy as np"] * ("np." in body) + ["import onnx"]
    imports += ["from numpy import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", body))
    own = [line for line in call.imports.splitlines() if line not in imports]
    return Script("\n".join([*imports, *own]) + f"\n\n{body}\n", "folder" if files else "nothing")


def _loading(index: int, value: Value) -> str:
    path = f'(HERE / "{DATA_SET}/input_{index}.pb")'
    if isinstance(value, list):
        return f"onnx.numpy_helper.to_list(onnx.SequenceProto.FromString({path}.read_bytes()))"
    return f"onnx.numpy_helper.to_array(onnx.load_tensor{path}).copy()"


def with_expressions(call: PlainCall, expressions: Mapping[str, str]) -> PlainCall:
    """Wherever a string of the call holds one of the keys, that Python stands for it."""
    longest_first = "|".join(map(re.escape, sorted(expressions, key=len, reverse=True)))
    keys = re.compile(rf"(?<![\w.])({longest_first})(?!\w)")

    def edited(source: str) -> str:
        constants = (n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant))
        for text in {each for each in constants if isinstance(each, str) and keys.search(each)}:
            parts = (expressions.get(part, repr(part)) for part in keys.split(text) if part)
            source = source.replace(repr(text), " + ".join(parts))
        return source

    new = replace(
        call,
        imports=edited(call.imports),
        build=edited(call.build),
        run=call.run and edited(call.run),
    )
    uses_os = new != call and any("os." in each for each in expressions.values())
    return replace(new, imports=f"import os\n{new.imports}") if uses_os else new
