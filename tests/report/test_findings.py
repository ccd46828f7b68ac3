from pathlib import Path

import pytest
from support import device

from autoscan.cli import main
from autoscan.report.findings import portable

ISSUE = """
[[issue]]
id = "planted-{name}"
title = "Abs <b>{name}</b>"
backend = "nnadapter.{name}"
ops = ["Abs"]
kind = "{kind}"
symptoms = ["value"]
message = "."
cause = "It was planted."
upstream = "https://example.org/issues/1"
reproducer = '''
<ir_version: 10, opset_import: ["" : 21]>
g (float[2] x) => (float[2] y) {{ y = Abs(x) }}
'''
inputs = {{ x = [-1, 2] }}
"""
KINDS = {"zeros": "mismatch", "abort": "crash", "exception": "error", "none": "mismatch"}


def test_each_finding_is_run_and_filed_under_its_kind(project):
    issues = [ISSUE.format(name=name, kind=kind) for name, kind in KINDS.items()]
    project.makefile(
        ".toml",
        places='known_issues = ["mine.toml"]\n' + "".join(device(name, name) for name in KINDS),
        mine="format = 1\n" + "".join(issues),
    )
    assert main(["known", "planted-*", "--place=nnadapter", "--markdown=findings.md"]) == 1
    top, *rest = Path("findings.md").read_text().split("\n## ")
    sections = dict(section.split("\n", 1) for section in rest)
    assert "3 known issues" in top
    assert {
        title: [n for n in KINDS if f"planted-{n}" in text] for title, text in sections.items()
    } == {
        "Wrong results": ["zeros"],
        "Crashes and hangs": ["abort"],
        "Refusals of valid programs": ["exception"],
        "Not reproduced": ["none"],
    }
    for wanted in (
        "### Abs &lt;b&gt;zeros&lt;/b&gt;",
        "y = Abs (x)",
        "Issue: planted-zeros",
        'expected = np.array([1, 2], "float32")',
        "actual    y = float32[2] [0, 0]",
        "run on nnadapter.zeros-fp32-nchw-t1",
        "Cause: It was planted.",
        "<https://example.org/issues/1>",
    ):
        assert wanted in sections["Wrong results"]
    assert "the planted exception" in sections["Refusals of valid programs"]


def test_an_issue_is_not_called_fixed_where_its_precision_is_unavailable(project, capsys):
    issue = ISSUE.format(name="none", kind="mismatch") + 'place = "nnadapter.none-bf16-nchw-t1"'
    project.makefile(
        ".toml",
        places='known_issues = ["mine.toml"]\n' + device("none"),
        mine="format = 1\n" + issue,
    )
    assert main(["known", "planted-none", "--place=nnadapter", "--markdown=findings.md"]) == 2
    reason = "nnadapter.none-bf16-nchw-t1 is unavailable here"
    assert capsys.readouterr().out == f"not run  planted-none: {reason}\n"
    assert f"not run: {reason}" in Path("findings.md").read_text()


def test_a_page_that_cannot_be_written_is_refused_before_any_run(tmp_path, capsys):
    assert main(["known", "--markdown", str(tmp_path / "absent" / "findings.md")]) == 2
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("[12:01:02] /home/me/.venv/tvm/op.cc:41: bad", "… op.cc:41: bad"),
        ('File "/tmp/tmp_x/lib.so" at 0x7f00aa120b30', 'File "lib.so" at …'),
        ("(a+b)/c/d, see https://example.org/a/b", "(a+b)/c/d, see https://example.org/a/b"),
    ],
)
def test_messages_lose_what_belongs_to_one_machine(message, shown):
    assert portable(message) == shown
