"""What a kernel's function takes, and whether the arguments of `launch` fit it."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autoscan.errors import UsageError, suggest
from autoscan.kernels.launching import Pointer
from autoscan.values import is_float


class Kind(NamedTuple):
    """A type. `form` is "pointer", "float", "int", "uint", "local" or "other"."""

    text: str
    form: str
    size: int = 0  # of a number; of a pointer to floats, that of one of them


class Prototype(NamedTuple):
    symbol: str
    parameters: tuple[Kind, ...] | None = None  # None if they are not known, as in assembly
    result: Kind | None = None


def prototype_named(name: str, prototypes: Mapping[str, Prototype], file: str) -> Prototype:
    if name not in prototypes:
        raise UsageError(f"{file} exports no function {name!r}. {suggest(name, prototypes)}")
    return prototypes[name]


def require_fit(name: str, prototype: Prototype, arguments: Sequence[Any]) -> None:
    kinds = prototype.parameters
    if kinds is None or (len(kinds) == len(arguments) and all(map(_fits, kinds, arguments))):
        return
    given = [
        f"{each.array.dtype} array" if isinstance(each, Pointer) else type(each).__name__
        for each in arguments
    ]
    raise UsageError(
        f"{name} takes ({', '.join(kind.text for kind in kinds)}), and launch gave it "
        f"({', '.join(given)}). An array is a pointer, and a number needs its numpy type, "
        "as in np.int32(n) or np.float32(alpha)."
    )


def _fits(kind: Kind, argument: Any) -> bool:
    if kind.form == "pointer" and isinstance(argument, Pointer):
        dtype = argument.array.dtype
        is_raw = dtype.kind in "uV" and dtype.itemsize != kind.size  # bytes, as a workspace is
        return not kind.size or is_raw or (is_float(dtype) and dtype.itemsize == kind.size)
    if kind.form in ("pointer", "local"):
        return argument is None if kind.form == "pointer" else hasattr(argument, "size")
    if not isinstance(argument, np.generic):
        return False
    if kind.form == "float":
        return is_float(argument.dtype) and argument.itemsize == kind.size
    if kind.form == "other":  # it is copied byte for byte
        return kind.size in (0, argument.itemsize)
    return argument.dtype.kind in "iub"


def prototypes_in(library: str) -> dict[str, Prototype]:
    """The functions that a shared library exports, with the types of its debugging entries."""
    command = ["readelf", "--wide", "--dyn-syms", "--debug-dump=info", library]
    dump = subprocess.run(
        command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, check=True
    ).stdout.decode(errors="replace")
    defined = r"^ *\d+: \w+ +\w+ (?:I?FUNC|NOTYPE) +(?:GLOBAL|WEAK) .* \d+ (\S+)$"
    found = {symbol: Prototype(symbol) for symbol in re.findall(defined, dump, re.M)}
    entries = _entries(dump)
    for entry in entries.values():
        symbol = entry.get("linkage_name", entry.get("name", ""))
        # The assembler's entries have no types, and neither has `void f()` in C.
        is_typed = "prototyped" in entry or entry["children"]
        if entry["tag"] == "subprogram" and "external" in entry and symbol in found and is_typed:
            tags = [child["tag"] for child in entry["children"]]
            formals = (child for child in entry["children"] if child["tag"] == "formal_parameter")
            kinds = tuple(_kind(each, entries, each.get("name", "")) for each in formals)
            known = None if "unspecified_parameters" in tags else kinds
            found[entry["name"]] = Prototype(symbol, known, _kind(entry, entries))
    return {name: each for name, each in found.items() if not name.startswith("_Z")}


def _entries(dump: str) -> dict[int, dict[str, Any]]:
    """By offset: each with its attributes, its "tag" and its "children"."""
    entries: dict[int, dict[str, Any]] = {}
    path: list[dict[str, Any]] = []
    line = r"^ <(\d+)><(\w+)>: .*\(DW_TAG_(\w+)\)$|^ +<\w+> +DW_AT_(\w+) *: (?:.*: |\(\w+\) )?(.*)$"
    for depth, offset, tag, attribute, value in re.findall(line, dump, re.M):
        if tag:
            entry = entries[int(offset, 16)] = {"tag": tag, "children": []}
            path[int(depth) :] = [entry]
            for parent in path[-2:-1]:
                parent["children"].append(entry)
        else:
            path[-1][attribute] = value
    return entries


def _kind(owner: dict[str, Any], entries: dict[int, dict[str, Any]], name: str = "") -> Kind:
    chain: list[dict[str, Any]] = []
    while reference := re.search(r"<0x(\w+)>", (chain or [owner])[-1].get("type", "")):
        chain.append(entries[int(reference[1], 16)])
    stars = sum(each["tag"] in ("pointer_type", "reference_type") for each in chain)
    last = chain[-1] if chain else {}
    encoding, size = last.get("encoding", ""), int(last.get("byte_size", "0"), 0)
    base = next((each["name"] for each in chain if "name" in each), "void")
    text = f"{base}{'*' * stars} {name}".strip()
    if stars:
        return Kind(text, "pointer", size if stars == 1 and "float" in encoding else 0)
    if not encoding or any(each["tag"] == "array_type" for each in chain):  # a struct, a vector
        return Kind(text, "other")
    return Kind(
        text, "float" if "float" in encoding else "uint" if "uns" in encoding else "int", size
    )
