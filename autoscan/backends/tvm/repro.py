"""Standalone Python for a failure's repro.py, put together from the source that really ran."""

from collections.abc import Mapping
from typing import Any

from autoscan.backends.protocol import BuildOptions
from autoscan.backends.standalone import with_definitions
from autoscan.backends.tvm.passes import name_of, pipeline_for
from autoscan.places import DataLayoutType, Place

_SHARED = ("graph", "packing", "layouts", "schedule", "tiling", "tuning", "running", "threads")
_STAND_INS = '''
import os
import sys


def report_overrun(message):
    print(message, file=sys.stderr, flush=True)
    os.abort()


def raise_unless_from_tvm(error, doing):
    """A step that TVM declines is left out."""
'''


def lowering_source(
    place: Place,
    options: BuildOptions,
    target: Mapping[str, Any],
    schedule: str | None,
) -> str:
    """Defines `compile_model(model)`. `schedule` is an expression for that of `lower`."""
    pipeline = pipeline_for(options, place.layout, target["kind"])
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
    if place.layout is not DataLayoutType.NCHW:
        lines.append(f"mod = pack_module(mod, {place.layout.value!r}, [])")
    lines.append(f"mod = apply_passes(mod, {list(pipeline.kernel)!r}, target)")
    steps = [f"{schedule}(mod, [])"] if schedule else []
    if options.tiles and target["kind"] == "llvm":
        steps.insert(0, f"tile_heaviest(mod, {options.tiles!r}, [])")
    if steps:
        lines += ["with target:", *(f"    mod = {step}" for step in steps)]
    lines.append(f"return build(mod, target, {[*pipeline.rules, *pipeline.vm]!r})")
    return "def compile_model(model):\n" + "".join(f"    {line}\n" for line in lines)


def assemble(*sources: Any, run: str) -> str:
    """`run`, after the top-level definitions and imports that it needs.

    They come from the shared modules and from `sources`, which are modules or their functions.
    """
    names = [f"{__package__}.{name}" for name in _SHARED]
    names += [getattr(source, "__module__", None) or source.__name__ for source in sources]
    return with_definitions(run, names, _STAND_INS)
