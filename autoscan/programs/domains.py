"""The operators beyond ONNX's default domain. They go by full names: com.microsoft.Attention."""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from onnx.defs import OpSchema

from autoscan.places.claims import MICROSOFT, ML
from autoscan.programs.custom import find_custom

_CONTRIB = Path(__file__).with_name("contrib_schemas.toml")
_Option = OpSchema.FormalParameterOption
# Each version of ai.onnx.ml, and the default domain's opset with which it was released.
_ML_RELEASES = {row[3]: row[2] for row in reversed(onnx.helper.VERSION_TABLE)}


@cache
def domain_schemas() -> dict[str, list[OpSchema]]:
    """By full name, the oldest version first."""
    found = {name: [_contrib(name, e)] for name, e in tomllib.loads(_CONTRIB.read_text()).items()}
    for raw in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if raw.domain == ML:
            found.setdefault(f"{ML}.{raw.name}", []).append(raw)
    return found


def split_name(op: str) -> tuple[str, str]:
    """A node's domain and type."""
    domain, _, op_type = op.rpartition(".")
    return (domain, op_type) if domain in (MICROSOFT, ML) else ("", op)


def domain_of(op: str) -> str:
    """What a device must have for it. ONNX Runtime keeps one of its own in the default domain."""
    return split_name(op)[0] or (MICROSOFT if op in domain_schemas() else "")


def operator_of(node: onnx.NodeProto) -> str:
    """Its name in specs, known issues and reports. A custom operator goes by its type alone."""
    if not node.domain or find_custom(node.domain, node.op_type):
        return node.op_type
    name = f"{node.domain}.{node.op_type}"
    return name if name in domain_schemas() else node.op_type


def first_opset(domain: str, version: int) -> int:
    """A program has one opset, the default domain's. The others' versions follow from it."""
    if domain == ML:
        return max((o for v, o in _ML_RELEASES.items() if v <= version), default=1)
    return 1 if domain else version


def domain_imports(nodes: Iterable[onnx.NodeProto], opset: int) -> list[onnx.OperatorSetIdProto]:
    used = {node.domain for node in nodes if operator_of(node) != node.op_type}
    versions = {MICROSOFT: 1, ML: max(v for v, first in _ML_RELEASES.items() if first <= opset)}
    return [onnx.helper.make_opsetid(domain, versions[domain]) for domain in sorted(used)]


def _contrib(name: str, entry: dict[str, Any]) -> OpSchema:
    domain, op_type = split_name(name)
    return OpSchema(
        op_type,
        domain,
        1,
        inputs=list(map(_formal, entry["inputs"])),
        outputs=list(map(_formal, entry["outputs"])),
        type_constraints=[(variable, types, "") for variable, types in entry["types"].items()],
        attributes=[_attribute(*pair) for pair in entry.get("attributes", {}).items()],
    )


def _formal(text: str) -> OpSchema.FormalParameter:
    name, type_text = text.split(": ")
    option = {"?": _Option.Optional, "*": _Option.Variadic}.get(name[-1], _Option.Single)
    return OpSchema.FormalParameter(name.rstrip("?*"), type_text, param_option=option)


def _attribute(name: str, entry: dict[str, Any]) -> OpSchema.Attribute:
    if "default" in entry:
        return OpSchema.Attribute(name, onnx.helper.make_attribute(name, entry["default"]))
    kind = getattr(OpSchema.AttrType, entry["type"])
    return OpSchema.Attribute(name, kind, required=entry.get("required", False))
