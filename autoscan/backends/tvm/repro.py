"""Standalone Python for a failure's repro.py, put together from the source that really ran."""

import ast
import functools
import importlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.tvm.passes import name_of, pipeline_for
from autoscan.places import DataLayoutType, Place

_SHARED = ("graph", "packing", "layouts", "schedule", "tiling", "tuning", "running", "threads")
_STAND_INS = '''
def raise_unless_from_tvm(error, doing):
    """A step that TVM declines is left out."""
'''


def lowering_source(
    place: Place,
    options: BuildOptions,
    target: Mapping[str, Any],
    schedule: str = "schedule_cpu",
    rewrite: str | None = None,
) -> str:
    """Defines `compile_model(model)`. `schedule` and `rewrite` are expressions for `lower`'s."""
    pipeline = pipeline_for(options, place.layout if rewrite is None else DataLayoutType.NCHW)
    lines = [
        f"# The test also ran the pass object {name_of(each)!r}: add it to the first list."
        for each in pipeline.extra
        if not isinstance(each, str)
    ]
    early = [each for each in (*pipeline.extra, *pipeline.operator) if isinstance(each, str)]
    lines += [
        f"target = tvm.target.Target({dict(target)!r})",
        f"mod = apply_passes(import_model(model), {early!r}, target)",
    ]
    if rewrite:
        lines += ["with target:", f"    mod = {rewrite}(mod, [])"]
    elif place.layout is not DataLayoutType.NCHW:
        lines.append(f"mod = pack_module(mod, {place.layout.value!r}, [])")
    lines.append(f"mod = apply_passes(mod, {list(pipeline.kernel)!r}, target)")
    lines.append("with target:")
    if options.tiles and target["kind"] == "llvm":
        lines.append(f"    mod = tile_heaviest(mod, {options.tiles!r}, [])")
    lines += [
        f"    mod = {schedule}(mod, [])",
        f"return build(mod, target, {list(pipeline.vm)!r})",
    ]
    return "def compile_model(model):\n" + "".join(f"    {line}\n" for line in lines)


def assemble(*sources: Any, run: str) -> str:
    """`run`, after the top-level definitions and imports that it needs.

    They come from the shared modules and from `sources`, which are modules or their functions.
    """
    names = [f"{__package__}.{name}" for name in _SHARED]
    names += [getattr(source, "__module__", None) or source.__name__ for source in sources]
    statements = [each for name in dict.fromkeys(names) for each in _statements(name)]
    statements += _split(_STAND_INS)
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
