"""The difference between two builds: changed Python functions, and all else that changed."""

import ast
import difflib
import filecmp
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

from autoscan.workers.reach import Function, Line, function_id

_NO_PART_OF_A_BUILD = ("__pycache__", "autoscan-out", "autoscan-report")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class BuildDifference:
    functions: set[Function] = field(default_factory=set)
    lines: set[Line] = field(default_factory=set)  # of the build under test
    unknown: list[str] = field(default_factory=list)  # each change that may affect any program


def difference_of(packages: Mapping[str, tuple[Path | None, Path | None]]) -> BuildDifference:
    """`packages` has the two places of each top-level module: ours, and the base's."""
    found, parents = BuildDifference(), set()
    for name, (ours, base) in packages.items():
        if ours is None or base is None:
            found.unknown.append(f"only one build has the module {name}")
            continue
        parents.add((ours.parent, base.parent))
        for new, old in _differing_files(ours, base, set()):
            if new.suffix == ".py" and new.is_file() and old.is_file():
                _compare_sources(found, name, new.relative_to(ours).as_posix(), new, old)
            else:
                found.unknown.append(f"{new.relative_to(ours.parent)} differs")
    # A plug-in may read what lies beside it. Only one side may be the folder of a build, so a
    # file that the other side lacks says nothing.
    modules = {path.name for pair in packages.values() for path in pair if path}
    for ours, base in sorted(parents):
        for name in sorted(_names_in(ours) & _names_in(base) - modules):
            if next(_differing_files(ours / name, base / name, set()), None):
                found.unknown.append(f"{name} differs")
    return found


def differing_libraries(ours: set[Path], base: set[Path]) -> list[str]:
    """Of those that two processes have loaded. A developer's build keeps them anywhere."""
    new, old = ({path.name: path for path in each} for each in (ours - base, base - ours))
    return [
        f"the native library {name} differs"
        for name in sorted(new.keys() | old.keys())
        if name not in new or name not in old or not _is_same_file(new[name], old[name])
    ]


def _names_in(folder: Path) -> set[str]:
    names = (path.name for path in folder.iterdir())
    return {name for name in names if not name.startswith(".") and name not in _NO_PART_OF_A_BUILD}


def _is_same_file(new: Path, old: Path) -> bool:
    if not (new.is_file() and old.is_file()):
        return not (new.exists() or old.exists())
    return new.samefile(old) or filecmp.cmp(new, old, shallow=False)


def _differing_files(new: Path, old: Path, above: set[Path]) -> Iterator[tuple[Path, Path]]:
    if not (new.is_dir() and old.is_dir()):
        yield from () if _is_same_file(new, old) else [(new, old)]
    elif not new.samefile(old) and new.resolve() not in above:  # links may form a ring
        for name in sorted(_names_in(new) | _names_in(old)):
            yield from _differing_files(new / name, old / name, above | {new.resolve()})


def _compare_sources(found: BuildDifference, package: str, file: str, new: Path, old: Path) -> None:
    shown = new.name if file == "." else f"{package}/{file}"
    try:
        ours, base = _Source(new.read_bytes()), _Source(old.read_bytes())
    except SyntaxError:
        found.unknown.append(f"{shown} is no valid Python")
        return
    changed = {name for name in ours.functions if ours.code_of(name) != base.code_of(name)}
    # Only changed code can call a new function, unless its name meant something else before.
    added = {name for name in changed if "." not in name and name.encode() not in base.text}
    plain = {_definition(name, []) for name in added}
    if [each for each in ours.at_import if each not in plain] != base.at_import:
        found.unknown.append(f"{shown} differs outside the bodies of its functions")
    edited = _edited_lines(ours.text, base.text)
    runnable = set(_lines_of(compile(ours.text, shown, "exec", dont_inherit=True)))
    for name in changed:
        found.functions.add(function_id(package, file, name))
        nodes = ours.functions[name]
        if any("cache" in ast.unparse(each) for node in nodes for each in node.decorator_list):
            found.unknown.append(f"{shown} differs in {name}, whose results are cached")
        spans = (range(node.body[0].lineno, (node.end_lineno or 0) + 1) for node in nodes)
        body = runnable.intersection(itertools.chain(*spans))
        found.lines |= {(str(new.resolve()), line) for line in body & edited or sorted(body)[:1]}


class _Source:
    """All that a module runs at import, and its functions. Comments and docstrings are left out."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.at_import: list[str] = []
        self.functions: dict[str, list[_Definition]] = {}  # a property has several
        self._visit(ast.parse(text).body, "")

    def code_of(self, name: str) -> list[str]:
        nodes = self.functions.get(name, ())
        return [ast.dump(part) for n in nodes for part in (n.args, *_without_docstring(n.body))]

    def _visit(self, body: list[ast.stmt], prefix: str) -> None:
        for node in _without_docstring(body):
            if isinstance(node, _Definition):
                self.at_import.append(_definition(prefix + node.name, node.decorator_list))
                self.functions.setdefault(prefix + node.name, []).append(node)
            elif isinstance(node, ast.ClassDef):
                head = (*node.bases, *node.keywords, *node.decorator_list)
                self.at_import.append(_definition(prefix + node.name, head))
                self._visit(node.body, f"{prefix}{node.name}.")
            else:
                self.at_import.append(prefix + ast.dump(node))


def _definition(name: str, head: Iterable[ast.AST]) -> str:
    return f"{name} {list(map(ast.dump, head))}"


def _without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    return [n for n in body if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]


def _edited_lines(new: bytes, old: bytes) -> set[int]:
    """Where lines were only taken away, the line before them stands for that."""
    edits = difflib.SequenceMatcher(None, old.splitlines(), new.splitlines()).get_opcodes()
    spans = (
        range(start + 1, end + 1) or [start] for kind, *_, start, end in edits if kind != "equal"
    )
    return set(itertools.chain(*spans))


def _lines_of(code: CodeType) -> Iterator[int]:
    yield from (line for _, _, line in code.co_lines() if line)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _lines_of(inner)
