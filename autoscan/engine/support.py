"""What one program shows of a device's support, for the support table."""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from autoscan.programs.domains import operator_of
from autoscan.programs.models import operators_in, opset_in
from autoscan.records.checks import GAPS, Check, Verdict
from autoscan.text import first_line
from autoscan.values import tensors_in

Fact = tuple[str, str, str]  # an operator, an aspect and a value
_MAX_NAME = 24


def support_facts(checks: Sequence[Check], subject: str | None) -> set[Fact]:
    """A match speaks for each node. Anything else, only for a test's subject or a lone operator."""
    model, facts = checks[0].case.model, set[Fact]()
    matches = [check for check in checks if check.verdict is Verdict.MATCH]
    if matches and not any(check.failed for check in checks):
        facts.update(_of_match(matches[0]))
    ops = operators_in(model)
    if op := subject if subject in ops else ops[0] if len(ops) == 1 else None:
        for check in checks:
            outcome = [("known", issue) for issue in check.known]
            if check.verdict in GAPS:
                outcome = [("refusals", first_line(check.message, 120))]
            facts.update((op, *each) for each in outcome)
            if check.verdict is Verdict.KNOWN or check.verdict in GAPS:
                facts.update((op, "programs", aspect) for aspect, _ in outcome)
            if check.failed or check.verdict in (Verdict.PREEXISTING, Verdict.UNDECIDED):
                facts.add((op, "programs", "failed" if check.failed else str(check.verdict)))
    return facts


def nested(counts: Counter[Fact]) -> dict[str, dict[str, dict[str, int]]]:
    """As results.json holds them."""
    found: dict[str, dict[str, dict[str, int]]] = {}
    for (op, aspect, value), count in sorted(counts.items()):
        found.setdefault(op, {}).setdefault(aspect, {})[value] = count
    return found


def _of_match(check: Check) -> Iterator[Fact]:
    model = check.case.model
    graph = model.graph
    values = check.inputs | dict(
        zip((output.name for output in graph.output), check.outputs or (), strict=False)
    )
    types = {w.name: onnx.helper.tensor_dtype_to_np_dtype(w.data_type) for w in graph.initializer}
    types |= {name: t.dtype for name, value in values.items() for t in tensors_in(value)}
    for node in graph.node:
        op = operator_of(node)
        yield op, "programs", "matched"
        if not node.domain:
            yield op, "opsets", str(opset_in(model))
        for name in (*node.input[:1], *node.output[:1]):
            if name in types:
                yield op, "types", types[name].name.replace("object", "string")
        for attribute in node.attribute:
            is_mode = attribute.s.replace(b"_", b"").isalnum() and attribute.name != "equation"
            mode = f"={attribute.s.decode(errors='replace')[:_MAX_NAME]}" * is_mode
            yield op, "attributes", attribute.name + mode
