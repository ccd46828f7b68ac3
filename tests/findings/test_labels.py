import pytest

from autoscan import UsageError
from autoscan.findings.known import load_known_issues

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
