"""The examples in the README and in docs/ run. A `python` block is a whole test file."""

import re
from pathlib import Path

import pytest
from support import results_in

import autoscan
from autoscan.known.rules import load_known_issues
from autoscan.places import load_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_example_tests_pass(project):
    examples = {
        f"test_{page.stem.replace('-', '_')}_{number}": text
        for page in PAGES
        for number, text in enumerate(blocks(page, "python"))
    }
    project.makepyfile(**examples)
    result = project.runpytest_subprocess(
        "--place=x86-fp32-nchw-t1", "--place=host-fp32-nchw-t1", "--scan-examples=2", "-rp"
    )
    assert result.ret == 0
    for name in examples:
        result.stdout.fnmatch_lines([f"PASSED {name}.py::*"])


def test_the_example_backend_runs_the_packaged_tests(project):
    page = ROOT / "docs" / "adding-a-backend.md"
    project.makepyfile(tiny_backend=blocks(page, "py")[0])
    project.makefile(".toml", places=blocks(page, "toml")[1])
    project.makepyfile(
        """
        from autoscan import OperatorTest, TargetType

        class TestRelu(OperatorTest):
            operator = "Relu"

            def __init__(self):
                self.enable_testing_on_place(TargetType.NNAdapter, ["fp32", "int32"], thread=4)
        """
    )
    project.runpytest_inprocess().assert_outcomes(passed=2)
    assert results_in(project.path)["nnadapter.tiny-fp32-nchw-t4"]["evidence"] == {"threads": 4}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "toml")], ids=lambda p: p.name
)
def test_the_example_files_load(page, tmp_path):
    path = tmp_path / "example.toml"
    for text in blocks(page, "toml"):
        if "[[" in text:
            entries = text.replace("format = 1", "").replace('id = "', 'id = "example-')
            path.write_text(f"format = 1\n{entries}")
            known, packaged = load_known_issues([path]), load_known_issues()
            assert len(known.issues + known.gaps) > len(packaged.issues + packaged.gaps)
        else:
            path.write_text(text)
            assert load_config(path).path == path


def test_the_api_reference_lists_and_describes_each_public_name():
    listed = re.findall(r"^::: autoscan\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(autoscan.__all__)
    for name in listed:  # a dataclass without a docstring gets its signature
        assert not (getattr(autoscan, name).__doc__ or f"{name}(").startswith(f"{name}("), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
