"""What an accepted entry excuses, where its reproducer is kept, and when it is removed."""

import stat
from pathlib import Path

import numpy as np
import pytest
from support import case_of

from autoscan import Place
from autoscan.accept.acceptor import Acceptor
from autoscan.accept.file import AcceptedFile, Entry
from autoscan.cli import main

PLACE = Place.parse("nnadapter.d-fp32-nchw-t1")
PLACES = '[nnadapter.d]\nonnx_backend = "tanh"\ndtypes = ["float32"]\n'
BACKEND = """
import itertools, os, pathlib
import numpy as np
runs = itertools.count(1)

def process():
    with open("processes", "a+") as file:
        file.write("." * (run == 1))
        return file.tell()

class Model:
    def run(self, inputs):
        global run
        run, y = next(runs), np.tanh(inputs[0])
        return [np.asarray({result}, y.dtype)]

def prepare(model):
    return Model()
"""
TANH = "g (float[{0}] x) => (float[{0}] y) {{ y = Tanh(x) }}"


@pytest.fixture
def tanh_gives(engine_with, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def make(result, claims="max_elements = 64"):
        Path("tanh.py").write_text(BACKEND.format(result=result))
        return engine_with(PLACES + claims)

    return make


def check(engine, shape="6", x=(-40, -0.5, 0.1, 0.7, 2, 90)):
    case, inputs = case_of(TANH.format(shape), x=x)
    return engine.check(case, PLACE, inputs)


def accept(engine, failed):
    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    acceptor.accept(failed)
    acceptor.file.save()
    return acceptor.file


@pytest.mark.parametrize(
    ("bug", "others"),
    [
        ("y * 1.03", ["y * 0", "y * 1.2", "-y"]),
        ("y * 1.3", ["y * 0", "-y"]),
        ("y + 1000 + os.getpid() + run", ["y + 1000"]),
    ],
)
def test_an_entry_excuses_errors_like_those_seen_and_no_others(tanh_gives, bug, others):
    engine = tanh_gives(bug)
    accept(engine, check(engine))
    assert check(engine, "2,2", [[0.3, -7], [1, 0.01]]).verdict == "known"
    assert [check(tanh_gives(other)).verdict for other in others] == ["mismatch"] * len(others)


ISSUE = f"""[[issue]]
id = "rare"
title = "Tanh is wrong"
backend = "nnadapter.d"
ops = ["Tanh"]
kind = "mismatch"
symptoms = ["value"]
reproducer = '''<ir_version: 10, opset_import: ["" : 21]> {TANH.format(4)}'''
"""
GAP = '[[gap]]\ntitle = "{}"\nbackend = "nnadapter.d"\n'


@pytest.mark.parametrize("rarely", ["run % 20 == 0", "process() % 20 == 0"])
def test_the_entry_of_a_rare_bug_is_not_removed(tanh_gives, rarely):
    tanh_gives(f"y + ({rarely})")
    (file := Path("autoscan-accepted.toml")).write_text(text := f"format = 1\n{ISSUE}")
    assert main(["accept", "--remove-fixed"]) == 0
    assert file.read_text() == text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_removing_an_entry_leaves_comments_order_and_mode(tanh_gives, newline):
    tanh_gives("y")
    before = f"format = 1\n\n{GAP.format('z')}\n# Activations\n"
    after = f"\n# [[gap]]\n# title = 'old'\n\n# Ours.\n{GAP.format('a')}# The end.\n"
    (file := Path("autoscan-accepted.toml")).write_text(before + ISSUE + after, newline=newline)
    file.chmod(0o640)
    assert main(["accept", "--remove-fixed"]) == 0
    assert file.read_bytes().decode().replace(newline * 3, newline * 2) == (before + after).replace(
        "\n", newline
    )
    assert stat.S_IMODE(file.stat().st_mode) == 0o640


def test_a_large_reproducer_gets_a_file_that_goes_with_its_entry(tanh_gives):
    x = np.random.default_rng(0).permutation(9000) + 1.5
    bug = "y + (len(np.unique(inputs[0])) == 9000 and inputs[0].min() == 1.5)"
    engine = tanh_gives(bug, "")
    file = accept(engine, check(engine, "9000", x.tolist()))
    assert file.path.stat().st_size < 2000
    assert len(list(Path("autoscan-accepted").iterdir())) == 1
    assert check(tanh_gives(bug, ""), "9000", x.tolist()).verdict == "known"
    tanh_gives("y", "")
    assert main(["accept", "--remove-fixed"]) == 0
    assert not list(Path("autoscan-accepted").iterdir())


def test_a_file_that_an_earlier_release_took_past_its_limit_opens(tanh_gives):
    file = AcceptedFile(Path("autoscan-accepted.toml").absolute())
    file.entries.append(Entry(GAP.format("z").strip(), file.path))
    file.save()
    file.path.write_text(f"# {'.' * (9 << 20)}\n{file.path.read_text()}")
    assert tanh_gives("y").known.gaps[-1].title == "z"
