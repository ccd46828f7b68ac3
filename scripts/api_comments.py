"""For MkDocs: the comment above a field, or at the end of its line, is its docstring."""

import itertools

import griffe


class CommentsAsDocstrings(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        if attr.docstring or not attr.lineno:
            return
        *before, line = (each.strip() for each in attr.module.lines[: attr.lineno])
        above = list(itertools.takewhile(lambda each: each.startswith("# "), reversed(before)))
        text = " ".join(each[2:] for each in reversed(above)) or line.partition("  # ")[2]
        if text:
            attr.docstring = griffe.Docstring(text, parent=attr)
