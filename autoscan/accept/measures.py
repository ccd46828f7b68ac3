"""What a condition may ask about a node, as expressions of `when`."""

import functools
import keyword
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from autoscan.known.predicates import Predicate
from autoscan.programs.schemas import Schema, schema_of, versions_of
from autoscan.programs.views import NodeView
from autoscan.triage.features import is_setting

# Of two that tell the same programs apart, the plainer is the likelier cause.
PLAIN, USUAL, ODD, EXACT = 1.0, 0.85, 0.6, 0.25
_RESERVED = ("op", "opset", "version", "inputs", "outputs", "dtype", "attr", "given", "target")
_Type = onnx.defs.OpSchema.AttrType


@dataclass(frozen=True)
class Measure:
    text: str
    weight: float = USUAL
    guard: str = ""  # without which it would raise


predicate = functools.cache(Predicate)


def measures_of(node: NodeView) -> list[Measure]:
    schema = node.packaged_schema
    found = list(_of_schema(node, schema)) if schema else []
    found += [Measure("dtype", PLAIN), Measure("outputs[0].dtype"), Measure("version", ODD)]
    found += [Measure("threads", PLAIN), Measure("layout", PLAIN), Measure("precision", ODD)]
    found += [Measure("len(inputs)", ODD), Measure("len(outputs)", ODD)]
    found += [Measure(f"outputs[0].{name}", ODD) for name in ("rank", "size")]
    found += [Measure(f"outputs[0].has_{name}") for name in ("nan", "inf", "zero")]
    found += [Measure(f"outputs[0].{name}", ODD) for name in ("largest", "smallest")]
    found.append(Measure("outputs[0].size == 0"))
    found += [Measure("outputs[0].has_negative_zero", ODD), Measure("outputs[0].shape", EXACT)]
    if len(node.inputs) > 1:
        for test in ("size == 0", "has_nan", "has_inf", "constant"):
            found.append(Measure(f"any(t.{test} for t in inputs)"))
        found.append(Measure("all(t.constant for t in inputs)"))
        for name in ("dtype", "rank", "shape"):
            found.append(Measure(f"any(t.{name} != inputs[0].{name} for t in inputs)", ODD))
    return found


def neighbours_of(node: NodeView) -> list[str]:
    """What holds of it because of the other nodes of its graph."""
    before = {t.source.op for t in node.inputs if t.source}
    after = {other.op for t in node.outputs for other in t.consumers if not other.is_idle}
    return [f"any(t.comes_from({op!r}) for t in inputs)" for op in sorted(before)] + [
        f"any(t.leads_to({op!r}) for t in outputs)" for op in sorted(after)
    ]


def _of_schema(node: NodeView, schema: Schema) -> Iterator[Measure]:
    for name, attribute in sorted(schema.attributes.items()):
        if attribute.type in (_Type.INTS, _Type.FLOATS):
            yield from _of_list(name)
        elif attribute.type in (_Type.INT, _Type.FLOAT, _Type.STRING, _Type.STRINGS):
            yield Measure(f"attr({name!r})", PLAIN)
        yield Measure(f"given({name!r})")
    optional = (formal for formal in (*schema.inputs, *schema.outputs) if formal.optional)
    yield from (Measure(f"given({formal.name!r})", PLAIN) for formal in optional)
    versions = [schema_of(node.op, version) for version in versions_of(node.op)]
    for position, formal in enumerate(schema.inputs):
        name, guard = formal.name, ""
        if name not in node.operands:
            continue
        if (
            formal.variadic
            or not name.isidentifier()
            or keyword.iskeyword(name)
            or name in _RESERVED
        ):
            if position:
                continue
            name = "inputs[0]"
        elif not all(name in _required(each) for each in versions if each):
            guard = f"{name} is not None"
        yield from _of_tensor(name, guard)
        if is_setting(formal, position):
            yield Measure(f"min({name}.values, default=0)", USUAL, guard)
            yield Measure(f"max({name}.values, default=0)", ODD, guard)
    if "axis" in schema.attributes and node.inputs:
        rank = "inputs[0].rank"
        yield Measure(f"attr('axis') in [-1, {rank} - 1]")
        yield Measure(f"attr('axis') in [0, -{rank}]")


def _required(schema: Schema) -> set[str]:
    return {formal.name for formal in schema.inputs if not formal.optional}


def _of_list(name: str) -> Iterator[Measure]:
    for function in ("max", "min"):
        yield Measure(f"{function}(attr({name!r}, []), default=0)", PLAIN)
    yield Measure(f"len(attr({name!r}, []))", ODD)
    yield Measure(f"attr({name!r})", EXACT)


def _of_tensor(name: str, guard: str) -> Iterator[Measure]:
    for aspect in ("size == 0", "has_nan", "has_inf", "constant", "rank"):
        yield Measure(f"{name}.{aspect}", PLAIN, guard)
    for aspect in ("dtype", "is_float", "has_negative_zero", "has_negative", "size", "largest"):
        yield Measure(f"{name}.{aspect}", USUAL, guard)
    for aspect in ("has_zero", "smallest", "symbolic != []"):
        yield Measure(f"{name}.{aspect}", ODD, guard)
    for axis in (0, 1, -1):
        has_axis = " and ".join(filter(None, [guard, f"{name}.rank > {max(axis, 0)}"]))
        yield Measure(f"{name}.shape[{axis}]", ODD, has_axis)
    yield Measure(f"{name}.shape", EXACT, guard)
