"""results.json survives other runs, a start that fails, and a full disk."""

import json
import resource
import subprocess
import sys

import pytest
from msgspec.structs import replace
from support import device, relu_test

from autoscan.cli import main
from autoscan.records import Record, ResultsFile, RunSettings, load_run

MODEL = '<ir_version: 10, opset_import: ["" : 21]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


def item(test, status="passed"):
    checks = {"match" if status == "passed" else "mismatch": 1}
    record = {"test": test, "place": "host-fp32-nchw-t1", "status": status, "ops": ["Relu"]}
    return Record(**record, programs=1, checks=checks, failures=[])


def finished_run(out, *records):
    with ResultsFile(out, RunSettings()) as file:
        for record in records:
            file.add(record)


def names_in(path):
    return sorted(record.test for record in load_run(path).records)


def is_unfinished(out):
    return json.loads((out / "results.json").read_text()).get("unfinished", False)


def test_runs_that_overlap_share_the_file(tmp_path):
    with ResultsFile(tmp_path, RunSettings(seed=1)) as first:
        first.add(item("a", "failed"))
        finished_run(tmp_path, item("b"), item("same"))
        assert is_unfinished(tmp_path)
        assert main(["report", str(tmp_path), "--out", str(tmp_path)]) == 2
        first.add(item("same"))
    assert names_in(tmp_path) == ["a", "b", "same", "same"]
    assert load_run(tmp_path).parts == [RunSettings(), RunSettings(seed=1)]
    assert not is_unfinished(tmp_path)


def test_a_run_replaces_only_its_own_results(tmp_path):
    with ResultsFile(tmp_path, RunSettings(command="fuzz")) as campaign:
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


FOREIGN = b'{"accuracy": 0.93, "results": [1, 2]}'


@pytest.mark.parametrize("name", ["results.json", "results.previous.json"])
@pytest.mark.parametrize(
    "words",
    [
        "check m.onnxtxt --place host",
        "check missing.onnx",
        "precision m.onnxtxt",
        "fuzz --op No --time 1",
        "report run",
        "pytest --place nnadapter --scan-examples 1",
        "pytest --scan-exampels 1",
    ],
)
def test_a_file_that_is_not_ours_is_never_replaced(project, capsys, words, name):
    project.makefile(".toml", places=device("good"))
    project.makefile(".onnxtxt", m=MODEL)
    project.makepyfile(test_relu=relu_test())
    finished_run(project.path / "run", item("a"))
    (out := project.mkdir("mine")).joinpath(name).write_bytes(FOREIGN)
    command, *rest = words.split()
    if command == "pytest":
        assert project.runpytest_inprocess(*rest, "--scan-out=mine").ret == 4
    else:
        assert main([command, *rest, "--out=mine"]) == 2
    assert {file.name: file.read_bytes() for file in out.iterdir()} == {name: FOREIGN}


@pytest.mark.parametrize("name", ["report.md", "report.html", "support.md"])
def test_a_report_replaces_only_its_own_files(report, tmp_path, name):
    finished_run(tmp_path / "run", item("a"))
    assert report("run").status == report("run").status == 0
    (mine := tmp_path / "autoscan-report" / name).write_text("# Operator support\n\nMy notes.")
    result = report("run")
    assert (result.status, f"{name} is not autoscan's" in result.error) == (2, True)
    assert mine.read_text().endswith("My notes.")


def test_a_report_does_not_erase_a_run(report, tmp_path):
    for name in "abc":
        finished_run(tmp_path / name, item(name))
    assert "holds a run" in report("a", "--out=b").error
    assert "holds a run" in report("a", "--baseline=b", "--out=b").error
    assert report("a", "b", "--out=b").status == 0
    assert "holds a run" in report("c", "--out=b").error  # b's results are nowhere else
    assert names_in(tmp_path / "b") == ["a", "b"]


def test_each_backends_passes_are_stored_once_with_their_counts(tmp_path):
    records = [
        replace(item(name), backend="ort 1", passes=["Fuse", "Fold"], fired={"Fuse": 2})
        for name in "ab"
    ]
    with ResultsFile(tmp_path, RunSettings()) as file:
        for record in records:
            file.add(record)
        assert load_run(tmp_path).records == records
    text = (tmp_path / "results.json").read_text()
    assert json.loads(text)["passes"] == {"ort 1": {"Fuse": 4, "Fold": 0}}
    assert text.count("Fold") == 1
