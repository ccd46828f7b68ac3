"""What users stored must open in every later release. Never edit the samples: add a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from autoscan.cli import main
from autoscan.fuzzing.state import State
from autoscan.generate.features import Feature
from autoscan.known.rules import load_known_issues
from autoscan.places import load_config
from autoscan.programs.views import GraphView
from autoscan.records import load_facts
from autoscan.records.checks import Check, Verdict
from autoscan.records.folders import load_failure
from autoscan.records.stored import plain
from autoscan.triage.features import without_details
from autoscan.triage.signature import Signature

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"
RELEASE_2 = FORMAT_1.with_name("release2")


def test_places_and_known_issues():
    config = load_config(FORMAT_1 / "places.toml")
    old, mine = config.tables["x86.old"], config.tables["nnadapter.mine"]
    assert (old.enabled, old.threads, old.timeout, old.settings["mcpu"]) == (
        False,
        (1, 2),
        60,
        "nehalem",
    )
    assert (mine.backend, mine.gaps, mine.settings["options"]) == (
        "onnx_backend",
        ("LSTM",),
        {"device": "CPU"},
    )
    known = load_known_issues(config.known_issue_files)
    issue = known.issues[-1]
    model, inputs = issue.load_reproducer()
    assert issue.covers_backend("nnadapter.mine", "1.5", issue.place)
    assert issue.covers_node(GraphView(model, inputs).nodes[0], issue.place)
    assert known.gaps[-1].ops == {"Loop"}


def test_a_failure_folder():
    saved = load_failure(next((FORMAT_1 / "run" / "failures").iterdir()))
    assert (saved.place.id, saved.case.model.graph.node[0].op_type) == ("x86-fp32-nchw-t1", "Relu")
    assert np.isnan(saved.inputs["x"]).all()


def test_results(tmp_path):
    assert main(["report", str(FORMAT_1 / "run"), "--out", str(tmp_path)]) == 1
    (merged,) = json.loads((tmp_path / "results.json").read_text())["results"]
    (stored,) = json.loads((FORMAT_1 / "run" / "results.json").read_text())["results"]
    assert stored.items() <= merged.items()


def test_a_campaign(tmp_path):
    out = shutil.copytree(FORMAT_1 / "campaign", tmp_path / "out")
    stored, state = json.loads((out / "fuzz.json").read_text()), State(out)
    for entry, cause in zip(stored["causes"], state.causes, strict=True):
        saved, first = load_failure(state.folder(entry["folder"])), cause.signatures[0]
        verdict, message, symptom = saved.facts.verdict, saved.facts.message, saved.facts.symptom
        check = Check(saved.case, saved.place, saved.inputs, Verdict(verdict), message, symptom)
        today = Signature.of(check, first.backend)
        assert first.kind == today.kind and without_details(first.features) <= today.features
    features = set().union(*(cause.signatures[0].features for cause in state.causes))
    assert Feature("Pad", "pads", "= []") in features
    state.save()
    again = json.loads((out / "fuzz.json").read_text())
    assert again["format"] == 2
    for (*key, entry), (*old_key, old) in zip(again["progress"], stored["progress"], strict=True):
        assert key == old_key and {name: entry[name] for name in old} == old
    assert State(out).causes == state.causes
    assert main(["report", str(out), "--out", str(tmp_path / "report")]) == 1


def is_within(old, new):
    """All that `old` says, `new` says too."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return old == new


@pytest.mark.parametrize(
    "run",
    sorted(FORMAT_1.parent.glob("[fr]*[12]/*/results.json")),
    ids=lambda path: "/".join(path.parts[-3:-1]),
)
def test_every_key_of_a_stored_run_and_of_its_failures_survives(run, tmp_path, capsys):
    out = shutil.copytree(run.parent, tmp_path / "out")
    assert main(["report", str(out), "--baseline", str(run.parent), "--out", str(out)]) == 0
    assert "Left out" not in capsys.readouterr().out
    old, new = (json.loads(path.read_text()) for path in (run, out / "results.json"))
    by_item = {(each["test"], each["place"]): each for each in new["results"]}
    assert [each for each in old["results"] if by_item[each["test"], each["place"]] != each] == []
    parts = zip(*(each["run"].get("runs", [each["run"]]) for each in (old, new)), strict=True)
    assert all({k: v for k, v in a.items() if v not in (None, [])} == b for a, b in parts)
    for folder in run.parent.glob("failures/*"):
        assert is_within(
            json.loads((folder / "failure.json").read_text()), plain(load_facts(folder).to_json())
        )
        assert load_failure(folder).case.model.graph.node


def test_a_campaign_of_the_second_release(tmp_path):
    out = shutil.copytree(RELEASE_2 / "campaign", tmp_path / "out")
    State(out).save()
    old, new = (
        json.loads((each / "fuzz.json").read_text()) for each in (RELEASE_2 / "campaign", out)
    )
    assert [cause["signatures"] for cause in new["causes"]] == [
        cause["signatures"] for cause in old["causes"]
    ]
    assert all(is_within(a[2], b[2]) for a, b in zip(old["progress"], new["progress"], strict=True))
