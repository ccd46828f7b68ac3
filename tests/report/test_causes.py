"""The list of causes has one readable row for each."""

import json

import pytest
from report_support import record

from autoscan.generate.features import Feature
from autoscan.records import FailureFacts
from autoscan.records.failure_text import gist
from autoscan.records.failures import BaseResult, StoredCulprit
from autoscan.report import terminal
from autoscan.report.causes import by_cause
from autoscan.triage.signature import Signature

CODES = "Fail: [ONNXRuntimeError] : 1 : FAIL : "
SOURCE = "/src/pad.cc:40 Status Pad(Context*, const Pads&) const [with T = float; Pads = V<long>] "


@pytest.mark.parametrize(
    "message",
    [
        f"{CODES}Exception during initialization: {SOURCE}rank > 0 was false. No axes (0).",
        f"{CODES}Non-zero status code. Status Message: pad.cc:57 Compute No axes (0).",
        f"[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : {SOURCE}{CODES[6:]}No axes (0).",
        f'{CODES}This is an invalid model. In Node, ("", Pad) : ("x",) -> () , Error No axes (0).',
    ],
)
def test_the_gist_of_a_message_is_its_sentence(message):
    assert gist(message) == "No axes (0)."


def failure(title, ops, aspect, culprit="", verdict="mismatch", message=""):
    features = frozenset([*(Feature(op, "") for op in ops), Feature(ops[0], aspect, "set")])
    return FailureFacts(
        place="",
        verdict=verdict,
        message=message,
        title=title,
        ops=ops,
        signature=Signature("b", verdict, message or "value", features).to_json(),
        culprit=StoredCulprit("pass", culprit) if culprit else None,
    )


def rows(*failures):
    facts = {str(number): each for number, each in enumerate(failures)}
    groups = by_cause([record("Op", "failed", failures=list(facts))], facts)
    return [(group.title, len(group.paths)) for group in groups]


def test_causes_of_one_title_say_what_they_need():
    assert rows(*(failure("Wrong", ["Conv"], aspect) for aspect in ("group", "pads"))) == [
        ("Wrong (group set)", 1),
        ("Wrong (pads set)", 1),
    ]


def test_one_pass_on_like_graphs_is_one_cause():
    alike = (failure("A", ["Gemm", "Transpose"], each, "Fuse") for each in ("alpha", "beta"))
    assert rows(*alike, failure("B", ["Conv", "Relu"], "pads", "Fuse")) == [("A", 2), ("B", 1)]


def test_one_error_while_loading_and_while_running_is_one_cause():
    leads = {"a": "Exception during initialization: ", "b": "Node. Status Message: "}
    errors = (failure("A", ["Pad"], k, "", "error", f"{CODES}{v}No axes") for k, v in leads.items())
    assert rows(*errors) == [("A", 2)]


def test_regressions_are_listed_first_and_apart(tmp_path):
    on_base = {
        "a": ("Abs", "unsupported"),
        "b": ("Cos", "error"),
        "c": ("Neg", "unsupported"),
        "d": ("Neg", "match"),
    }
    for name, (op, verdict) in on_base.items():
        facts = failure(f"{op} is wrong", [op], "rank")
        facts.base = BaseResult("old", verdict)
        (tmp_path / name).mkdir()
        (tmp_path / name / "failure.json").write_text(json.dumps(facts.to_json()))
    lines = terminal.failures([record("Op", "failed", failures=list(on_base))], tmp_path)
    right, first, other, second, lacking, third, _ = filter(None, lines)
    assert "passes these" in right and f"{tmp_path / 'd'} and 1 more  Neg is wrong" in first
    assert "another way" in other and second.endswith("Cos is wrong")
    assert "cannot run" in lacking and third.endswith("Abs is wrong")
