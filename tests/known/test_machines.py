"""Known issues on other releases and other CPUs."""

from dataclasses import replace

import numpy as np
import pytest
from support import case_of

from autoscan import Place, UsageError
from autoscan.cli import main
from autoscan.known import rules as known
from autoscan.known.matcher import Matcher
from autoscan.known.rules import load_known_issues
from autoscan.records.checks import Check, Verdict

HOST = Place.parse("host-uint8-nchw-t1")
SATURATION = "ort-u8s8-saturation"
PRODUCT = "g (uint8[2,4] a, int8[4,3] b) => (int32[2,3] y) { y = MatMulInteger(a, b) }"
ISSUE = """
format = 1
[[issue]]
id = "mine"
title = "Abs raises"
backend = "tvm"
ops = ["Abs"]
kind = "crash"
reproducer = "unused"
"""


@pytest.mark.parametrize(
    ("keys", "version", "applies"),
    [
        ('versions = ">=0.27,<0.28"', "0.27.0.post1", True),
        ('versions = ">=0.27,<0.28"', "0.28.dev41+g1a2b3c", True),
        ('versions = ">=0.27,<0.28"', "my-branch", True),
        ('versions = ">=0.27,<0.28"', "0.26.0", True),
        ('versions = "==0.27.*"', "1.0", True),
        ('versions = "~=0.27.1"', "0.27.0", True),
        ('versions = ">=0.27,!=0.29"', "0.29", False),
        ('fixed_in = "0.29"', "0.28.3", True),
        ('fixed_in = "0.29"', "0.29.dev0", False),
    ],
)
def test_an_issue_applies_to_other_releases_until_it_is_fixed(tmp_path, keys, version, applies):
    (tmp_path / "known.toml").write_text(ISSUE + keys)
    issue = load_known_issues([tmp_path / "known.toml"]).issues[-1]
    assert issue.covers_backend("tvm", version, Place.parse("x86-fp32-nchw-t1")) is applies


def test_fixed_in_is_one_version(tmp_path):
    (tmp_path / "known.toml").write_text(ISSUE + 'fixed_in = ">=1"')
    with pytest.raises(UsageError, match="fixed_in must be one version"):
        load_known_issues([tmp_path / "known.toml"])


def test_full_range_products_are_known_exactly_where_they_saturate(engine):
    features = known.cpu_features()
    saturates = "avx2" in features and not features & {"avx_vnni", "avx512_vnni"}
    case, inputs = case_of(PRODUCT, a=255, b=127)
    check = engine.check(case, HOST, inputs)
    assert (check.verdict, check.known) == (
        ("known", (SATURATION,)) if saturates else ("match", ())
    )
    assert np.all(check.outputs[0] == (2 * 32767 if saturates else 4 * 255 * 127))


def test_on_a_cpu_with_vnni_the_saturation_is_neither_an_excuse_nor_fixed(monkeypatch, capsys):
    monkeypatch.setattr(known, "cpu_features", lambda: frozenset({"avx2", "avx512_vnni"}))
    (issue,) = (issue for issue in load_known_issues().issues if issue.id == SATURATION)
    assert not issue.covers_backend("onnxruntime", "1.32.0", HOST)
    assert main(["known", SATURATION, "ort-quantize-float8-overflow"]) == 0
    assert f"not run  {SATURATION}: this CPU has avx512_vnni" in capsys.readouterr().out


@pytest.mark.parametrize("filling", ["90", "170", "255"])
def test_the_bug_of_two_bit_weights_shows_whatever_the_memory_held(
    engine_with, monkeypatch, filling
):
    monkeypatch.setenv("MALLOC_PERTURB_", filling)  # glibc fills new blocks with its complement
    engine = engine_with("")
    (issue,) = (each for each in engine.known.issues if each.id == "ort-dq-matmul-two-bits")
    assert engine.matcher.reproduce(issue, HOST).verdict == "mismatch"


@pytest.mark.parametrize(("version", "is_lost"), [("1.2.0", False), ("99.0", True)])
def test_a_release_older_than_the_packaged_gaps_has_lost_nothing(
    engine, monkeypatch, version, is_lost
):
    info = replace(engine.pool.info(HOST), version=version)
    monkeypatch.setattr(engine.pool, "info", lambda _: info)
    case, inputs = case_of("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    matcher = Matcher(load_known_issues, engine.config, engine.pool, engine.judge)
    assert matcher.explain(Check(case, HOST, inputs, Verdict.UNSUPPORTED)).lost_coverage is is_lost
