"""What users are told to publish holds only what the failure needs."""

import base64
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from report_support import record
from support import case_of, device

from autoscan import Place
from autoscan.cli import main
from autoscan.programs.loading import inputs_for
from autoscan.records import FailureFacts
from autoscan.records.checks import Case
from autoscan.records.labels import Severity
from autoscan.records.privacy import shell_word, without_home, without_secrets
from autoscan.report import terminal
from autoscan.triage.artifacts import file_failure
from autoscan.triage.pipeline import Budget, triage
from autoscan.triage.severity import severity_as_it_stands

BAD = Place.parse("nnadapter.bad-fp32-nchw-t1")
RELU = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
TOKEN = "tok-9f8e7d6c5b4a"
GUARDED = f"""
from planted import faulty_backend

def prepare(model, device="CPU", token="", **options):
    if options.pop("is_guarded") and token != {TOKEN!r}:
        raise PermissionError("who are you?")
    return faulty_backend.prepare(model, fault="last")
"""
CHIP = """
from planted import faulty_backend

def prepare(model):
    return faulty_backend.prepare(model, fault={fault!r})
"""


def filed(engine, case, inputs, out, **more):
    check = engine.check(case, BAD, inputs)
    return file_failure(engine, triage(engine, check, Budget()), out, **more)


def everything_in(*folders):
    """Their bytes, and whatever base64 hides in them."""
    content = b"\n".join(f.read_bytes() for top in folders for f in top.rglob("*") if f.is_file())
    runs = re.findall(rb"[A-Za-z0-9+/]{40,}", content)
    return b"\n".join([content, *(base64.b64decode(run[: len(run) // 4 * 4]) for run in runs)])


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_run_and_its_report_hold_no_token_home_or_exporters_notes(project, is_guarded):
    (project.path / "private_backend.py").write_text(GUARDED)
    table = device("bad", token=TOKEN, is_guarded=is_guarded)
    project.makefile(".toml", places=table.replace("planted.faulty_backend", "private_backend"))
    model = case_of(RELU)[0].model
    node = model.graph.node[0]
    node.name = "an odd\\name"  # so that the script holds the model as base64
    for part in (model, model.graph, node, model.graph.input[0]):
        part.doc_string = "SECRET_SOURCE"
        part.metadata_props.add(key="stack_trace", value='File "train.py": SECRET_SOURCE')
    onnx.save(model, project.path / "m.onnx")
    assert Path.home() == project.path
    assert main(["check", str(project.path / "m.onnx"), "--place=nnadapter.bad"]) == 1
    assert main(["report", "autoscan-out"]) == 1
    published = everything_in(project.path / "autoscan-out", project.path / "autoscan-report")
    assert b"an odd" in published
    assert not [w for w in (TOKEN, "SECRET_SOURCE", str(Path.home())) if w.encode() in published]

    (script,) = project.path.glob("autoscan-out/failures/*/repro.py")
    assert ("AUTOSCAN_OPTION_TOKEN" in script.read_text()) == is_guarded
    environment = {"PYTHONPATH": str(Path(__file__).parents[1])}
    environment |= {"AUTOSCAN_OPTION_TOKEN": TOKEN} if is_guarded else {}
    done = subprocess.run(
        [sys.executable, script], env=os.environ | environment, capture_output=True
    )
    assert b"AssertionError" in done.stderr


def test_a_backends_message_does_not_repeat_the_token(project, capsys):
    echo = "def prepare(model, token, **_):\n    raise PermissionError(f'bad token {token}')"
    (project.path / "echo.py").write_text(echo)
    project.makefile(
        ".toml", places=device("bad", token=TOKEN).replace("planted.faulty_backend", "echo")
    )
    onnx.save(case_of(RELU)[0].model, project.path / "m.onnx")
    assert main(["check", "m.onnx", "--place=nnadapter.bad"]) == 1
    assert "bad token <option token>" in capsys.readouterr().out
    assert TOKEN[4:].encode() not in everything_in(project.path / "autoscan-out")


def test_secrets_go_from_messages_and_modes_stay():
    options = {"mode": "PERFORMANCE", "login": {"password": "abc"}, "url": "https://u:p@host"}
    said = without_secrets("PERFORMANCE: abc at https://u:p@host, abcd", options)
    assert said == "PERFORMANCE: <option login.password> at <option url>, abcd"


def test_only_the_home_folder_itself_becomes_a_tilde(monkeypatch):
    monkeypatch.setenv("HOME", "/home/al")
    assert (
        without_home('"/home/al/m" /home/alice /x/home/al\\n/home/al')
        == '"~/m" /home/alice /x/home/al\\n~'
    )


def test_it_says_when_it_holds_the_users_weights(engine_with, tmp_path):
    engine = engine_with(device("bad", "last"))
    for private in ((), ("weights", "data")):
        failure = filed(engine, *case_of(RELU), tmp_path, private=private)
        for text in (failure.text, (failure.folder / "issue.md").read_text()):
            assert ("hold weights and data of the model" in text) == bool(private)


def renamed(name, count=1):
    model = case_of(RELU)[0].model
    graph = model.graph
    for index in range(1, count):
        graph.input.add().CopyFrom(graph.input[0])
        graph.input[index].name = f"{name}{index}"
    graph.input[0].name = graph.node[0].input[0] = f"{name}0"
    graph.output[0].name = graph.node[0].output[0] = name
    return Case(model), inputs_for(model, {})


def test_a_name_cannot_reach_the_terminal_or_the_replay_command(engine_with, tmp_path):
    name = "y\x1b[2J\nReplay: autoscan replay x --config evil.toml\n\r"
    failure = filed(engine_with(device("bad", "last")), *renamed(name), tmp_path)
    files = [
        (failure.folder / n).read_bytes().decode() for n in ("report.txt", "issue.md", "repro.py")
    ]
    for text in (failure.text, *files):
        lines = text.split("\n")
        assert all(map(str.isprintable, lines))
        assert not [line for line in lines if line.lstrip().startswith("Replay") and "evil" in line]
    assert "y\\x1b[2J\\nReplay" in failure.text


@pytest.mark.parametrize("word", ["a b", "it's\x1b\n\\é", "$(true)"])
def test_a_shell_reads_a_word_of_the_replay_command_back(word):
    assert shell_word(word).isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {shell_word(word)}"]).decode() == word


@pytest.mark.parametrize("name", ["n" * 100_000, "\x01" * 3000], ids=["long", "spelled out"])
def test_an_issue_fits_githubs_limit(engine_with, tmp_path, name):
    failure = filed(engine_with(device("bad", "last")), *renamed(name, 10), tmp_path)
    issue = (failure.folder / "issue.md").read_text()
    assert len(issue) <= 65_536
    assert issue.startswith("# Relu gives wrong values") and "## Environment" in issue


def test_a_write_past_the_end_of_a_tensor_ranks_as_a_crash(engine_with):
    message = "RuntimeError: A kernel wrote past the end of a tensor."
    case, inputs = case_of(RELU)
    check = engine_with(device("bad", "exception")).check(case, BAD, inputs)
    assert severity_as_it_stands(check) is Severity.REFUSAL
    assert severity_as_it_stands(replace(check, message=message)) is Severity.CRASH
    stored = FailureFacts(place=BAD.id, verdict="error", message=message, severity="refusal")
    assert Severity.of_facts(stored) is Severity.CRASH


@pytest.mark.parametrize(
    ("message", "severity"),
    [
        ("KernelFault: it read 4 bytes past the end of x", "crash"),
        ("KernelFault: a data race on y", "wrong"),
        ("KernelFault: ZeroDivisionError", "refusal"),
        ("The slice starts past the end of its axis", "refusal"),
    ],
)
def test_a_kernels_fault_ranks_by_what_it_would_do_unguarded(message, severity):
    assert Severity.of_verdict("error", message) == severity


def test_failures_of_two_tests_own_code_keep_their_folders_and_causes(engine_with, tmp_path):
    engine = engine_with(device("bad", "last"))
    failures = [filed(engine, *case_of(RELU), tmp_path, test=n, item=f"t.py::{n}") for n in "AB"]
    records = [record("Relu", "failed", failures=[each.relative_path]) for each in failures]
    assert "Failures by cause (2):" in terminal.failures(records, tmp_path)


def test_an_issue_says_that_it_is_a_regression_with_both_results(engine_with, tmp_path):
    for name, fault in (("new", "last"), ("old", "none")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "chip.py").write_text(CHIP.format(fault=fault))
    table = '[nnadapter.bad]\nonnx_backend = "chip"\npythonpath = ["new"]\nbase = "old"'
    failure = filed(engine_with(table), *case_of(RELU, x=[1, 2, 3]), tmp_path)
    for text in (failure.text, (failure.folder / "issue.md").read_text()):
        assert re.search("This is a regression: the base, .+, gives the expected result", text)
        assert re.search(r"got y = \[1, 2, (?!3\]).*\nthe base gave y = \[1, 2, 3\]", text)


def test_replay_says_that_the_tables_options_have_changed(project, capsys):
    project.makefile(".toml", places=device("bad", "last"))
    onnx.save(case_of(RELU)[0].model, project.path / "m.onnx")
    main(["check", "m.onnx", "--place=nnadapter.bad"])
    (folder,) = project.path.glob("autoscan-out/failures/*")
    for fault, status in (("last", 1), ("none", 0)):
        project.makefile(".toml", places=device("bad", fault))
        capsys.readouterr()
        assert main(["replay", str(folder)]) == status
        assert ("[nnadapter.bad] has changed in: options" in capsys.readouterr().out) == (
            not status
        )
