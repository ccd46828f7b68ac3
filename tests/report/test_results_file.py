"""results.json survives other runs, a start that fails, and a full disk."""

import json
import resource
import subprocess
import sys

import pytest
from support import device, relu_test

from autoscan.cli import main
from autoscan.report.reading import load_run
from autoscan.report.results import ResultsFile

MODEL = '<ir_version: 10, opset_import: ["" : 21]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


def item(test, status="passed"):
    checks = {"match" if status == "passed" else "mismatch": 1}
    record = {"test": test, "place": "host-fp32-nchw-t1", "status": status, "ops": ["Relu"]}
    return record | {"programs": 1, "checks": checks, "failures": []}


def finished_run(out, *records):
    with ResultsFile(out, {}) as file:
        for record in records:
            file.add(record)


def names_in(path):
    return sorted(record["test"] for record in load_run(path).records)


def is_unfinished(out):
    return json.loads((out / "results.json").read_text()).get("unfinished", False)


def test_runs_that_overlap_share_the_file(tmp_path):
    with ResultsFile(tmp_path, {"seed": 1}) as first:
        first.add(item("a", "failed"))
        finished_run(tmp_path, item("b"), item("same"))
        assert is_unfinished(tmp_path)
        assert main(["report", str(tmp_path), "--out", str(tmp_path)]) == 2
        first.add(item("same"))
    assert names_in(tmp_path) == ["a", "b", "same", "same"]
    assert load_run(tmp_path).parts == [{}, {"seed": 1}]
    assert not is_unfinished(tmp_path)


def test_a_run_replaces_only_its_own_results(tmp_path):
    with ResultsFile(tmp_path, {"command": "fuzz"}) as campaign:
        campaign.replace([item("early")])
        finished_run(tmp_path, item("other", "failed"))
        campaign.replace([item("late")])
    assert names_in(tmp_path) == ["late", "other"]


def test_a_later_run_starts_anew_and_keeps_the_last_results(tmp_path):
    finished_run(tmp_path, item("a", "failed"))
    finished_run(tmp_path, item("b"))
    assert names_in(tmp_path) == ["b"]
    assert names_in(tmp_path / "results.previous.json") == ["a"]


@pytest.mark.parametrize(
    "words",
    ["check missing.onnx", "check m.onnx --seed x", "conformance --config no.toml", "fuzz --op No"],
)
def test_a_command_that_fails_to_start_leaves_no_green_results(project, words):
    finished_run(out := project.path / "autoscan-out", item("old"))
    try:
        status = main(words.split())
    except SystemExit as stop:
        status = stop.code
    assert status == 2
    assert (names_in(out), is_unfinished(out)) == ([], True)
    assert names_in(out / "results.previous.json") == ["old"]


@pytest.mark.parametrize(
    ("words", "files"),
    [
        ("--place hots", {}),
        ("--scan-exampels 3", {}),
        ("--scan-examples none", {}),
        ("missing.py", {}),
        ("", {"places.toml": "[hots]"}),
        ("", {"conftest.py": "import missing"}),
        ("", {"test_relu.py": "import missing"}),
    ],
)
def test_a_pytest_run_that_fails_to_start_leaves_no_green_results(project, words, files):
    for name, text in {"test_relu.py": relu_test(), **files}.items():
        (project.path / name).write_text(text)
    finished_run(out := project.path / "runs", item("old"))
    assert project.runpytest("--scan-out=runs", *words.split()).ret
    assert (names_in(out), is_unfinished(out)) == ([], True)


@pytest.mark.parametrize("words", ["", "--help", "--collect-only missing.py"])
def test_other_uses_of_pytest_leave_the_results_alone(project, words):
    project.makepyfile("def test_fails(): assert False")
    finished_run(out := project.path / "autoscan-out", item("old"))
    project.runpytest(*words.split())
    assert (names_in(out), is_unfinished(out)) == (["old"], False)


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ("autoscan check m.onnxtxt --place nnadapter", "nan"),
        ("pytest -p no:cacheprovider -s --scan-examples 1", "none"),
    ],
)
def test_a_full_disk_gets_a_message_and_leaves_valid_results(project, monkeypatch, words, fault):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or it would be left cut short
    project.makefile(".toml", places="".join(device(name, fault) for name in "abc"))
    project.makefile(".onnxtxt", m=MODEL)
    project.makepyfile(relu_test())
    run = subprocess.run(
        [sys.executable, "-m", *words.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    said = run.stdout + run.stderr
    assert run.returncode in (2, 4)
    assert "File too large" in said
    assert "Traceback" not in said
    assert ("mismatch on nnadapter.a" in said) == (fault == "nan")
    assert is_unfinished(project.path / "autoscan-out")
