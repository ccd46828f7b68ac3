"""One-line faults in TVM's Python, and a copy of TVM that has one."""

import ast
import copy
import os
from dataclasses import dataclass
from pathlib import Path

COMPARISONS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
OPERATORS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult, ast.Mod: ast.FloorDiv, ast.And: ast.Or, ast.Or: ast.And,
}  # fmt: skip
PAIRS = [
    ("min", "max"), ("minimum", "maximum"), ("floor", "ceil"), ("add", "subtract"),
    ("multiply", "divide"), ("less", "less_equal"), ("greater", "greater_equal"), ("all", "any"),
]  # fmt: skip
OPPOSITES = dict(PAIRS) | {b: a for a, b in PAIRS}


@dataclass(frozen=True)
class Mutation:
    file: str  # within the package
    line: int
    start: int
    end: int
    new: str

    def describe(self, package):
        line = (package / self.file).read_bytes().splitlines()[self.line - 1]
        return f"{self.file}:{self.line}: {line[self.start : self.end].decode()} -> {self.new}"

    def plant(self, package, folder):
        """Makes `folder`/tvm: links to the installed files, but for the changed one."""
        source, target = package, folder / package.name
        for part in Path(self.file).parts:
            target.mkdir()
            for entry in source.iterdir():
                if entry.name == "__pycache__":  # the changed file must not write through a link
                    (target / entry.name).mkdir()
                    for compiled in entry.iterdir():
                        if not compiled.name.startswith(f"{Path(part).stem}."):
                            os.link(compiled, target / entry.name / compiled.name)
                elif entry.name != part:
                    (target / entry.name).symlink_to(entry)
            source, target = source / part, target / part
        target.write_bytes(self.applied_to(source))

    def applied_to(self, file):
        lines = file.read_bytes().splitlines(keepends=True)
        line = lines[self.line - 1]
        lines[self.line - 1] = line[: self.start] + self.new.encode() + line[self.end :]
        return b"".join(lines)


def mutations_in(package, file):
    """By line. Messages of exceptions are left alone."""
    found = {}
    pending = [ast.parse((package / file).read_bytes())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr):
            continue
        pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.expr) and node.lineno == node.end_lineno:
            for changed in _changed(node):
                where = node.lineno, node.col_offset, node.end_col_offset
                mutation = Mutation(file, *where, f"({ast.unparse(changed)})")
                found.setdefault(node.lineno, []).append(mutation)
    return found


def _changed(node):
    def but(**fields):
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.Compare(ops=[op]) if type(op) in COMPARISONS:
            yield but(ops=[COMPARISONS[type(op)]()])
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in OPERATORS:
            yield but(op=OPERATORS[type(op)]())
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value - 1 if value else 1)
        case ast.Constant(value=float(value)):
            yield ast.Constant(value * 1.5 or 1.0)
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in OPPOSITES:
            yield but(attr=OPPOSITES[name])
        case ast.Name(id="min" | "max" | "all" | "any" as name, ctx=ast.Load()):
            yield but(id=OPPOSITES[name])
        case ast.Call(func=ast.Attribute(value=ast.Name(id="attr"), attr="get"), args=[_, default]):
            yield default  # the attribute is ignored
        case ast.Call(keywords=[*others, last]) if last.arg not in ("name", "tag", None):
            yield but(keywords=others)
