"""docs/bringing-up-a-backend.md, as a user follows it."""

import re
import shlex
from pathlib import Path

from support import case_of

from autoscan import Place
from autoscan.cli import main
from autoscan.engine.core import Engine
from autoscan.places import load_config

PAGE = (Path(__file__).parents[2] / "docs" / "bringing-up-a-backend.md").read_text()
PLACE = Place.parse("nnadapter.toy-fp32-nchw-t1")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def verdicts():
    softmax = "g (float[3,4] x) => (float[3,4] y) {{ y = Softmax<axis={}>(x) }}"
    add = "g (float[3,4] a, float[{}] b) => (float[3,4] y) {{ y = Add(a, b) }}"
    graphs = softmax.format(0), softmax.format(1), add.format("4"), add.format("3,4")
    with Engine(load_config()) as engine:
        checks = [engine.check(case, PLACE, inputs) for case, inputs in map(case_of, graphs)]
    return ["failed" if check.failed else check.verdict for check in checks]


def test_the_page_ends_in_a_job_that_guards_the_backend(project, capsys, monkeypatch):
    # The other tests' operators are not claimed, and would only take time.
    quick = "-n0 --scan-shrink-seconds=0.1 -k 'test_activations or test_binary'"
    monkeypatch.setenv("PYTEST_ADDOPTS", quick)
    (toy := Path("toy.py")).write_text(blocks("py")[0])
    Path("places.toml").write_text(blocks("toml")[0])
    for line in "".join(blocks("sh")).splitlines():
        status = main(shlex.split(line, comments=True)[1:])
        assert status == line.endswith("# exits with 1"), line
    printed = capsys.readouterr().out
    assert "ranks above 4" in printed
    assert printed.index("\nwrong    toy-softmax") < printed.index("\ngap      nnadapter.toy")
    assert ".largest >= 6" in printed
    assert re.findall(r"toy-softmax-\S+: .*\n +when (.*)", printed) == [
        "attr('axis') not in [-1, inputs[0].rank - 1]"
    ]
    support = Path("autoscan-report/support.md").read_text()
    assert re.search(r"\| Add \| partly \| .* float32 \(\d+\) .*no broadcasting", support)
    assert re.search(r"\| Relu \| partly \|.* toy-relu-value", support)
    assert "| Sub | not claimed |" in support
    assert verdicts() == ["known", "match", "unsupported", "match"]

    # Regressions beside the accepted entries fail; and the entry of a fixed bug goes, alone.
    accepted = Path("autoscan-accepted.toml")
    accepted.write_text(accepted.read_text().replace("[[gap]]", "# Ours.\n[[gap]]", 1))
    changes = {"return e /": "return 1.001 * e /", "a.shape != b.shape": "True", "0, 6": "0, None"}
    for old, new in changes.items():
        toy.write_text(toy.read_text().replace(old, new))
    assert verdicts()[1::2] == ["failed", "failed"]
    before = set(accepted.read_text().strip().split("\n\n"))
    assert main(["accept", "--remove-fixed"]) == 0
    after = set(accepted.read_text().strip().split("\n\n"))
    assert after < before
    assert before - after == {entry for entry in before if '"Relu"' in entry}
