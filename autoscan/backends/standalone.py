"""Python that runs without autoscan, put together from the source of our own modules."""

import ast
import functools
import importlib
import inspect
from collections.abc import Iterable, Iterator


def with_definitions(run: str, modules: Iterable[str], stand_ins: str = "") -> str:
    """`run`, after the top-level definitions and imports that it needs of the others."""
    statements = [each for name in dict.fromkeys(modules) for each in _statements(name)]
    statements += _split(stand_ins)
    tree = ast.parse(run)
    own = {name for node in tree.body for name in _defined_by(node)}
    wanted, chosen = _used_by(tree) - own, set()
    while found := [s for s in statements if s not in chosen and _defined_by(s[0]) & wanted]:
        chosen.update(found)
        wanted |= {name for node, _ in found for name in _used_by(node)} - own
    imports = {text for node, text in chosen if isinstance(node, ast.Import | ast.ImportFrom)}
    body = [text for node, text in statements if (node, text) in chosen and text not in imports]
    header = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([header, *body, run.strip()]) + "\n"


@functools.cache
def _statements(module: str) -> tuple[tuple[ast.stmt, str], ...]:
    return tuple(_split(inspect.getsource(importlib.import_module(module))))


def _split(source: str) -> Iterator[tuple[ast.stmt, str]]:
    lines = source.splitlines()
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom):
            if not (node.module or "").startswith("autoscan"):
                for alias in node.names:
                    single = ast.ImportFrom(node.module, [alias], 0)
                    yield single, ast.unparse(single)
        else:
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            yield node, "\n".join(lines[first - 1 : node.end_lineno])


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return _names(node, ast.Store)


def _used_by(node: ast.AST) -> set[str]:
    if not isinstance(node, ast.FunctionDef):
        return _names(node, ast.Load)
    parameters = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    return _names(node, ast.Load) - _names(node, ast.Store) - parameters


def _names(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}
