"""What was written against the first release (c6924b3) keeps working.

The archive holds that commit's op_tests/, pass_tests/, README.md and docs/ (but for the findings
and a picture), and the ids of its known issues. Never change it: add one for a later release.
Its stored files are tested in report/test_stored_formats.py.
"""

import os
import re
import shlex
import tarfile
from importlib import import_module
from pathlib import Path

import pytest

from autoscan.cli import main
from autoscan.known.rules import load_known_issues
from autoscan.places import load_config

# Every file is imported and collected. These run; AUTOSCAN_TEST_ALL=1 runs all the others too.
SAMPLE = (
    "test_example_ or test_ir_expressions"
    " or host and (test_activations or test_box_coder or test_graphs or test_conv_fusion)"
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).parent / "data" / "release-0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def blocks(release, language):
    pages = "\n".join(page.read_text() for page in sorted(release.rglob("*.md")))
    return re.findall(rf"^```{language}\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)


def test_its_suites_and_examples_pass_unchanged(project, release):
    examples = {f"test_example_{n}": text for n, text in enumerate(blocks(release, "python"))}
    project.makepyfile(**examples)
    places = ["--place=host-fp32-nchw-t1", "--place=x86-fp32-nchw-t1"]
    chosen = [] if os.environ.get("AUTOSCAN_TEST_ALL") else ["-k", SAMPLE]
    suites = [release / "op_tests", release / "pass_tests", "."]
    result = project.runpytest_subprocess(*suites, *places, "--scan-examples=2", "-rp", *chosen)
    assert result.ret == 0
    for name in (*examples, "*test_activations", "*test_conv_fusion", "*test_ir_expressions"):
        result.stdout.fnmatch_lines([f"PASSED {name}.py::*"])


def test_all_that_its_other_examples_import_is_there(release):
    text = "\n".join(blocks(release, "py"))
    imports = re.findall(r"^from (autoscan\S*) import (.*)$", text, re.MULTILINE)
    assert imports
    for module, names in imports:
        assert all(hasattr(import_module(module), name) for name in names.split(", "))


def test_its_example_files_load(release, tmp_path):
    path = tmp_path / "example.toml"
    for text in blocks(release, "toml"):
        entries = text.replace("format = 1", "").replace('id = "', 'id = "example-')
        path.write_text(f"format = 1\n{entries}")
        assert load_known_issues([path]) if "[[" in text else load_config(path)


def test_its_commands_still_take_their_options(release, capsys):
    lines = re.findall(r"^autoscan (?!scan)\w+.*", "\n".join(blocks(release, "sh")), re.MULTILINE)
    assert lines
    for _, command, *words in (shlex.split(line, comments=True) for line in lines):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        offered = re.findall(r"--[\w-]+", capsys.readouterr().out)
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= set(offered)


def test_its_known_issues_keep_their_ids(release):
    ids = set((release / "known-issue-ids.txt").read_text().split())
    allowed = Path(__file__).with_name("data") / "allowed_results.toml"  # no longer taken for bugs
    assert ids - {issue.id for issue in load_known_issues([allowed]).issues} == set()
