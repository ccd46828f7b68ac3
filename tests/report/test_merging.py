import json
import shlex
import shutil
from pathlib import Path

import pytest
from report_support import X86, item, records_in, write_failure, write_run
from support import device, relu_test

from autoscan.cli import main
from autoscan.records import Record, ResultsFile, RunSettings


def test_four_shards_merge_to_the_results_of_one_run(project, capsys):
    project.makefile(".toml", places=device("bad", "last", op="Abs", min_size=3))
    declare = 'self.enable_testing_on_place(TargetType.NNAdapter, ["fp32", "fp16", "int8"])'
    for op in ("Abs", "Neg", "Exp", "Relu"):
        text = relu_test(declare, f'OpConfig("{op}", ["x"], ["y"])')
        project.makepyfile(**{f"test_{op}": text})
    options = ("--scan-examples=2", "-p", "no:cacheprovider")
    project.runpytest_inprocess("--scan-out=whole", *options)
    shards = [f"shard{index}" for index in (3, 1, 4, 2)]
    for name in shards:
        project.runpytest_inprocess(f"--scan-out={name}", f"--scan-shard={name[-1]}/4", *options)
    assert main(["report", *shards, "--out=merged"]) == 1
    assert "incomplete" not in capsys.readouterr().out

    def findings(folder):
        return {(r["test"], r["place"]): r | {"seconds": 0} for r in records_in(Path(folder))}

    whole = findings("whole")
    assert {record["status"] for record in whole.values()} == {"passed", "failed", "skipped"}
    assert sum(len(records_in(Path(name))) for name in shards) == len(whole) == 12
    assert findings("merged") == whole
    assert main(["report", "whole", "--baseline=merged"]) == 0

    for name in shards:
        shutil.rmtree(name)
    markdown = Path("merged/report.md").read_text()
    replay = next(line for line in markdown.splitlines() if line.startswith("autoscan replay"))
    assert main(shlex.split(replay)[1:]) == 1
    assert f"Replay: {replay}" in Path(shlex.split(replay)[2], "report.txt").read_text()


def test_a_missing_shard_fails_until_it_is_added(report, tmp_path):
    one, two, three = (
        write_run(tmp_path / f"s{i}", item(f"Op{i}"), shard=[i, 3], places=["host"])
        for i in (1, 2, 3)
    )
    other_target = write_run(tmp_path / "x86", item("Op2", place=X86), shard=[2, 3], places=["x86"])
    result = report(one, three, other_target)
    assert result.status == 1
    for text in (
        result.out,
        *((result.folder / f"report.{e}").read_text() for e in ("md", "html")),
    ):
        assert "Shard 2/3 on host is missing." in text
        assert "Shards 1/3, 3/3 on x86 are missing." in text
    assert report(one, three, "--out=part").status == 1
    assert report("part").status == 1
    assert report("part", two).status == 0


def test_a_run_that_was_cut_short_is_incomplete(report, tmp_path):
    with ResultsFile(tmp_path / "run", RunSettings(shard=(1, 1))) as results:
        results.add(Record.from_json(item("Abs")))
        killed_now = report("run")
    assert (killed_now.status, "did not finish" in killed_now.out) == (1, True)
    assert report("run").status == 0


@pytest.mark.parametrize(
    "other",
    [
        "def test(): raise KeyboardInterrupt",
        "import pytest\ndef test(): pytest.exit('stop', 4)",
        "this cannot be collected",
    ],
)
def test_a_pytest_run_that_lost_items_is_incomplete(project, capsys, other):
    project.makepyfile(
        test_a=other, test_relu=relu_test("self.enable_testing_on_place('host', layout='nhwc')")
    )
    project.runpytest_inprocess(
        "--scan-out=autoscan-out", "--continue-on-collection-errors", no_reraise_ctrlc=True
    )
    assert main(["report", "autoscan-out"]) == 1
    assert "did not finish" in capsys.readouterr().out


def test_a_repeated_item_counts_once_and_a_failure_wins(report, tmp_path):
    passed = write_run(tmp_path / "a", item("Abs"))
    failed = write_run(tmp_path / "b", item("Abs", "failed"))
    assert records_in(report(passed, passed / "results.json").folder) == [item("Abs")]
    for order in ((passed, failed), (failed, passed)):
        result = report(*order)
        (record,) = records_in(result.folder)
        assert (result.status, record["status"]) == (1, "failed")
        assert record["checks"] == {"match": 4, "mismatch": 1}


def test_different_failures_of_one_name_both_survive_a_merge_in_place(report, tmp_path):
    for name in "ab":
        write_run(tmp_path / name, item(name, "failed", failures=["failures/f"]))
        write_failure(tmp_path / name / "failures" / "f", message=name, input_name=name)
    for _ in range(2):
        assert report("b", "a", "--out=a").status == 1
        paths = [tmp_path / "a" / record["failures"][0] for record in records_in(tmp_path / "a")]
        assert [json.loads((p / "failure.json").read_text())["message"] for p in paths] == [
            "a",
            "b",
        ]


@pytest.mark.parametrize("path", ["../private", "ABSOLUTE", "failures/link", ".", "gone", "a\0"])
def test_a_failure_outside_the_run_is_not_followed(report, tmp_path, path):
    private = write_failure(tmp_path / "private", message="PRIVATE")
    path = path.replace("ABSOLUTE", str(private))
    run = write_run(tmp_path / "run", item("Abs", "failed", failures=[path]))
    (run / "failures").mkdir()
    (run / "failures" / "link").symlink_to(private)
    result = report(run)
    assert (result.status, "Left out the failure" in result.out) == (1, True)
    assert not (result.folder / "failures").exists()
    assert not any("PRIVATE" in file.read_text() for file in result.folder.iterdir())


@pytest.mark.parametrize("out", ["elsewhere", "run"])
def test_links_inside_a_failure_are_not_followed(report, tmp_path, out):
    private = tmp_path / "private" / "file"
    private.parent.mkdir()
    private.write_text("PRIVATE\nReplay: autoscan replay x\n")
    folder = write_failure(tmp_path / "run" / "failures" / "f")
    (folder / "report.txt").symlink_to(private)
    (folder / "test_data_set_0").symlink_to(private.parent)
    report(
        write_run(tmp_path / "run", item("Abs", "failed", failures=["failures/f"])), "--out", out
    )
    assert "PRIVATE" not in (tmp_path / out / "report.html").read_text()
    assert private.read_text().endswith("replay x\n")
    if out != "run":
        copied = {file.name for file in (tmp_path / out / "failures" / "f").iterdir()}
        assert copied == {"failure.json", "model.onnx"}


@pytest.mark.parametrize(
    ("saved", "shown"),
    [
        (
            "autoscan replay 'old run/f' --config 'a b.toml'",
            "autoscan replay NEW --config 'a b.toml'",
        ),
        ("pytest 't.py::T[x]' --scan-reproduce old/f", "pytest 't.py::T[x]' --scan-reproduce NEW"),
        ("autoscan replay old/f ; true", "autoscan replay NEW ';' true"),
        ("autoscan replay 'unclosed", "autoscan replay NEW"),
    ],
)
def test_the_replay_command_follows_the_copy(report, tmp_path, saved, shown):
    folder = write_failure(tmp_path / "run" / "failures" / "f")
    (folder / "report.txt").write_text(f"mismatch\nReplay: {saved}\n")
    run = write_run(tmp_path / "run", item("Abs", "failed", failures=["failures/f"]))
    lines = (report(run, "--out=my report").folder.with_name("my report") / "report.md").read_text()
    assert shown.replace("NEW", "'my report/failures/f'") in lines.splitlines()


def test_a_damaged_model_or_mask_costs_only_its_picture(report, tmp_path):
    folder = write_failure(tmp_path / "run" / "failures" / "f", message="still told")
    for name in ("model.onnx", "wrong.npz"):
        (folder / name).write_bytes(b"\xff damaged")
    result = report(write_run(tmp_path / "run", item("Abs", "failed", failures=["failures/f"])))
    assert (result.status, "mismatch: still told" in result.out) == (1, True)


def document(**changes):
    return json.dumps({"format": 1, "results": [item("Abs"), item("Neg") | changes]})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (document()[:-9], "cut short"),
        ("[" * 100_000, "not JSON"),
        ("[]", "must be an object"),
        ('{"format": 2, "results": []}', "has format 2"),
        ('{"format": 1}', "missing required field `results`"),
        ('{"format": 1, "results": [3]}', "in result 1: Expected `object`"),
        ('{"format": 1, "results": [{"test": "t"}]}', "missing required field `place`"),
        ('{"format": 1, "results": [], "run": {"shard": [3, 2]}}', "`shard` must be"),
        (document(status="fine"), "in result 2: Invalid enum value 'fine' - at `$.status`"),
        (document(checks={"match": "3"}), "$.checks"),
        (document(programs=-1), "$.programs"),
        (document(failures=[None]), "$.failures"),
        (document(timing={"compile_seconds": float("nan")}), "$.timing"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_file_is_named(report, tmp_path, text, complaint):
    (write_run(tmp_path / "run") / "results.json").write_text(text)
    result = report("run")
    assert result.status == 2
    assert "run/results.json" in result.error
    assert complaint in result.error
    assert not result.folder.exists()


def test_wrong_folders_are_named(report, tmp_path):
    run = write_run(tmp_path / "run", item("Abs"))
    assert "no folder absent" in report("absent").error
    assert "has no results.json" in report(run, "--baseline=.").error
    assert "Cannot write the report" in report(run, "--out", run / "results.json").error


@pytest.mark.parametrize("states", [[], ["unsupported", "not run"]])
def test_nothing_compared_is_not_success(report, tmp_path, states):
    result = report(write_run(tmp_path / "run", *(item(state, state) for state in states)))
    assert (result.status, "Nothing was compared" in result.out) == (2, True)
