from pathlib import Path

import pytest
from support import case_of, device

from autoscan import Place, UsageError
from autoscan.cli import main
from autoscan.known.rules import featured_ids, load_known_issues
from autoscan.report.root_causes import counts_table, headline, root_causes, summary

ISSUE = """
[[issue]]
id = "{id}"
title = "Abs is wrong"
backend = "nnadapter.bad"
ops = ["Abs"]
kind = "mismatch"
symptoms = ["value"]
reproducer = '''<ir_version: 10, opset_import: ["" : 21]>
g (float[4] x) => (float[4] y) {{ y = Abs(x) }}'''
{more}
"""


def load(folder, **entries):
    for name, more in entries.items():
        (folder / f"{name}.toml").write_text("format = 1" + ISSUE.format(id=name, more=more))
    known = load_known_issues(sorted(folder.glob("*.toml")))
    return [issue for issue in known.issues if issue.id in entries]


def test_labels_are_optional_and_a_root_may_stand_in_a_later_file(tmp_path):
    labels = 'root = "b"\nseverity = "wrong"\nstanding = "spec"\nsource = "abs.c: run"'
    a, b = load(tmp_path, a=labels, b="")
    assert (a.root, a.severity, a.standing, a.source) == ("b", "wrong", "spec", "abs.c: run")
    assert (b.root, b.severity, b.standing, b.source) == ("", None, None, "")


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ('severity = "bad"', "", "severity cannot be 'bad'. It is one of: wrong, crash,"),
        ('standing = ["spec"]', "", "standing must be text"),
        ('root = "nowhere"', "", "its root 'nowhere' is no issue's id"),
        ('root = "a"', "", "it cannot be its own root"),
        ('root = "b"', 'root = "tvm-relu-nan"', "its root b has a root itself. Name tvm-relu-nan"),
    ],
)
def test_a_wrong_label_is_explained(tmp_path, a, b, message):
    with pytest.raises(UsageError, match=f"a.toml, at issue a: {message}"):
        load(tmp_path, a=a, b=b)


@pytest.fixture
def known(project, capsys):
    def run(*options, fault="zeros", **entries):
        text = "".join(ISSUE.format(id=name, more=more) for name, more in entries.items())
        places = 'known_issues = "mine.toml"\n' + device("bad", fault)
        project.makefile(".toml", places=places, mine="format = 1" + text)
        return main(["known", *entries, *options]), capsys.readouterr().out

    return run


def test_a_severity_must_be_what_the_reproducer_shows(known):
    status, out = known(
        "--place=nnadapter.bad",
        plain='severity = "wrong"',
        padded='severity = "wrong"\ninputs = { x = [1, 2, 3, inf] }',
    )
    assert status == 1
    assert "live     plain" in out
    assert "CHANGED  padded" in out
    assert "Its severity is wrong, but its reproducer shows special." in out


@pytest.mark.parametrize(("fault", "status", "state"), [("none", 0, "allowed"), ("zeros", 1, "CH")])
def test_the_reproducer_of_a_withdrawn_issue_must_pass(known, fault, status, state):
    got, out = known("--place=nnadapter.bad", fault=fault, old='withdrawn = "It is allowed."')
    assert (got, out.startswith(state)) == (status, True)


def test_a_withdrawn_issue_excuses_nothing(engine_with, tmp_path):
    load(tmp_path, old='withdrawn = "It is allowed."')
    engine = engine_with('known_issues = "old.toml"\n' + device("bad", "zeros"))
    case, inputs = case_of("g (float[4] x) => (float[4] y) { y = Abs(x) }")
    place = Place.parse("nnadapter.bad-fp32-nchw-t1")
    assert engine.check(case, place, inputs).verdict == "mismatch"


GROUPED = {
    "first": 'severity = "refusal"\nstanding = "spec"\nsource = "abs.c: run"',
    "again": 'root = "first"\nseverity = "wrong"\nstanding = "spec"',
    "meant": 'severity = "wrong"\nstanding = "deliberate"',
    "old": 'severity = "special"\nstanding = "unsettled"\nwithdrawn = "It is allowed."',
}


def test_the_list_is_grouped_by_root_cause(known):
    status, out = known("--list", **GROUPED)
    assert status == 0
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "nnadapter.bad:",
        "refusal spec first: Abs is wrong",
        "abs.c: run",
        "wrong spec + again: Abs is wrong",
        "wrong deliberate meant: Abs is wrong",
        "withdrawn:",
        "old: Abs is wrong. It is allowed.",
        "3 known issues, with 2 root causes. "
        "Not counted: 1 withdrawn, whose results the spec allows.",
    ]


def test_a_root_cause_counts_once_and_by_its_gravest_issue(tmp_path):
    issues = load(tmp_path, **GROUPED)
    assert counts_table(root_causes(issues)).splitlines()[2:] == [
        "| Against the spec | nnadapter.bad | 1 | 0 | 0 | 0 | 1 |",
        "| Deliberate | nnadapter.bad | 1 | 0 | 0 | 0 | 1 |",
    ]
    assert [issue.caption for issue in issues[:3]] == [
        "Abs is wrong (same cause as first)",
        "Abs is wrong",
        "Abs is wrong (deliberate)",
    ]


def test_the_featured_findings_are_distinct_bugs_against_the_spec():
    issues = [issue for issue in load_known_issues().issues if issue.id in featured_ids()]
    assert len(root_causes(issues)) == len(featured_ids()) == 20
    assert {issue.standing for issue in issues} == {"spec"}
    assert {issue.severity for issue in issues} <= {"wrong", "crash"}


def test_every_packaged_issue_has_a_severity_and_a_standing():
    issues = load_known_issues().issues
    assert [issue.id for issue in issues if not (issue.severity and issue.standing)] == []


def test_the_published_counts_are_those_of_the_packaged_issues():
    issues, root = load_known_issues().issues, Path(__file__).parents[2]
    page, advice = (root / "docs" / "findings.md").read_text(), "Run scripts/update_findings.py."
    assert headline(issues) in (root / "README.md").read_text(), advice
    assert summary(issues) in page, advice
    assert counts_table(root_causes(issues)) in page, advice
