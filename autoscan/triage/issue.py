"""A failure's issue.md, to paste into the backend's tracker."""

import copy
import platform
import warnings
from collections.abc import Iterator

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from autoscan.cpu import cpu_name
from autoscan.engine.core import Engine
from autoscan.oracle import compare
from autoscan.oracle.graph import all_nodes
from autoscan.programs.models import operators_in, subgraphs
from autoscan.records import FailureFacts
from autoscan.records.checks import Check, Verdict
from autoscan.records.failure_text import gist, shown_message, shown_model, shown_values
from autoscan.records.publishing import names_spelled_out
from autoscan.text import escaped, fenced, first_line
from autoscan.triage.isolate import Isolation
from autoscan.triage.scrub import backend_frames, scrubbed
from autoscan.values import tensors_in

_SPEC = "https://onnx.ai/onnx/operators"
_MAX_SCRIPT_LINES, _MAX_KERNEL_LINES, _MAX_MESSAGE_LINES, _MAX_FRAMES = 80, 60, 12, 8
_MAX_LINKS, _MAX_ELEMENTS = 6, 20_000  # onnx.reference has loops in Python
_MAX_BYTES = 65_000  # GitHub takes 65,536 characters
_TOO_LONG = "A part that is too long for an issue is left out here. The attached folder has it."
_WRONG = {
    "value": "gives wrong values",
    "special": "gives a wrong NaN, infinity or sign of zero",
    "shape": "gives the wrong shape",
    "dtype": "gives the wrong type",
    "count": "gives the wrong number of outputs",
    "ops": "is not optimised as expected",
    "inputs": "overwrites its inputs",
}


def title_of(found: Isolation) -> str:
    check, culprit = found.check, found.culprit
    ops = operators_in(check.case.model)
    subject = " + ".join(ops) if len(ops) <= 3 else f"A graph of {len(ops)} operators"
    after = f" after {culprit.name}" if culprit and culprit.kind == "pass" else ""
    message = names_spelled_out(check.message, check.case.model)
    return first_line(
        f"{subject} {what_happens(check.verdict, check.symptom, message, after)}", 250
    )


def what_happens(verdict: str, symptom: str | None, message: str, after: str = "") -> str:
    silent: dict[str, str] = {Verdict.CRASH: "crashes the process", Verdict.TIMEOUT: "hangs"}
    what = _WRONG.get(symptom or "") or silent.get(verdict)
    if what:
        return f"{what}{after}"
    how = "is refused" if verdict == Verdict.UNSUPPORTED else "fails"
    return f"{how}{after}: {first_line(scrubbed(gist(message)), 120)}"


def context_lines(facts: FailureFacts) -> list[str]:
    """What a reader must know before the details."""
    lines = []
    if (base := facts.base) and base.verdict == Verdict.MATCH:
        lines.append(f"This is a regression: the base, {base.name}, gives the expected result.")
    elif base:
        lines.append(
            f"This is new: on the base, {base.name}, the same check ends in {base.verdict}."
        )
    if facts.holds:
        lines.append(
            f"This report and its folder hold {' and '.join(facts.holds)} of the model that "
            "was checked. Publish them only if that may be public."
        )
    return lines


def issue_for(engine: Engine, found: Isolation, facts: FailureFacts) -> str:
    check, script = found.check, found.script
    parts = [f"# {escaped(facts.title)}", *map(escaped, context_lines(facts))]
    parts += [escaped(line.replace(": see kernels.txt", "")) for line in found.lines()]
    if facts.flaky or check.varies:
        parts.append(escaped(check.varies or "It is flaky: it passed when it was run again."))
    parts.append("## To reproduce")
    is_long = script.text.count("\n") > _MAX_SCRIPT_LINES or len(script.text) > _MAX_BYTES // 2
    if script.reads != "nothing" or is_long:
        parts.append(fenced(shown_model(check.case.model)))
    if is_long:
        parts.append("Run the attached `repro.py`.")
    else:
        parts.append(fenced(script.text, "python"))
    parts += ["It reads the files of the attached folder."] * (script.reads != "nothing")
    parts += ["## Expected and actual results", *_results(check)]
    if check.base and facts.base:
        said = shown_message(check.base, _MAX_MESSAGE_LINES) or [_agreement(check.base)]
        parts += [f"On the base, {escaped(facts.base.name)}:", fenced("\n".join(said))]
    if found.culprit and (kernels := found.culprit.source.splitlines()):
        more = ["# …"] * (len(kernels) > _MAX_KERNEL_LINES)
        code = fenced("\n".join(kernels[:_MAX_KERNEL_LINES] + more), "python")
        parts += ["<details><summary>Generated code</summary>", code, "</details>"]
    if references := [*_links(check.case.model), *_other_references(engine, check)]:
        parts += ["## References", "\n".join(f"- {line}" for line in references)]
    names = ", ".join(
        f"{name} {version}" for name, version in facts.versions.items() if version != "0"
    )
    system = f"Python {platform.python_version()}, {platform.platform()}"
    parts += ["## Environment", "\n".join(f"- {escaped(x)}" for x in (names, system, cpu_name()))]
    table = engine.config.tables[check.place.table]
    parts = [scrubbed(part, [table.folder, *table.import_first]) for part in parts]
    while len((text := "\n\n".join(parts) + "\n").encode()) > _MAX_BYTES:
        parts[parts.index(max(parts, key=len))] = _TOO_LONG
    return text


def _agreement(check: Check) -> str:
    error = (
        f", with a worst error of {check.comparison.worst_error:.2g}" if check.comparison else ""
    )
    return f"{check.verdict}{error}"


def _results(check: Check) -> Iterator[str]:
    if values := shown_values(check):
        yield fenced("\n".join(values))
    message = shown_message(check, _MAX_MESSAGE_LINES)
    if not check.symptom:
        yield "Expected: it runs, since the model is valid. Actual:"
        message[:0] = map(str, backend_frames(check.detail)[-_MAX_FRAMES:])
    yield fenced("\n".join(message))


def _links(model: onnx.ModelProto) -> Iterator[str]:
    opsets = {each.domain: each.version for each in model.opset_import}
    ops = dict.fromkeys((node.domain, node.op_type) for node in all_nodes(model.graph))
    for domain, op in list(ops)[:_MAX_LINKS]:
        if domain in opsets and onnx.defs.has(op, opsets[domain], domain):
            version = onnx.defs.get_schema(op, opsets[domain], domain).since_version
            anchor = f"{domain.replace('.', '-')}-{op}-{version}".lower().lstrip("-")
            page = f"onnx_{domain.replace('.', '')}_{op}.html"
            yield f"The specification: [{op}-{version}]({_SPEC}/{page}#{anchor})"


def _other_references(engine: Engine, check: Check) -> Iterator[str]:
    model, expectation = check.case.model, check.expectation
    if not expectation or expectation.disputed or check.symptom in ("ops", "inputs"):
        return

    def opinion(outputs: object) -> str:
        comparison = compare(expectation, outputs, tolerance=check.case.tolerance)
        if not comparison.difference:
            return "gives the expected result"
        return f"differs from the expected result too: {escaped(comparison.difference.message)}"

    values = (*check.inputs.values(), *expectation.outputs)
    size = sum(t.size for value in values for t in tensors_in(value)) + model.ByteSize() // 4
    if size <= _MAX_ELEMENTS and not any(any(subgraphs(node)) for node in model.graph.node):
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                copies = copy.deepcopy(check.inputs)
                outputs = ReferenceEvaluator(model).run(None, copies)
        except Exception as error:
            yield f"`onnx.reference` cannot run it: {escaped(first_line(repr(error), 100))}"
        else:
            yield f"`onnx.reference` {opinion(outputs)}"
    if not engine.second_reference.is_backend_of(engine.pool.info(check.place)):
        second = engine.second_reference.outputs(check.case, check.inputs)
        said = "has no result that could be trusted" if second is None else opinion(second)
        yield f"{engine.second_reference.DESCRIPTION} {said}"
