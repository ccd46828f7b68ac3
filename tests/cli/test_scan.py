import sys

import pytest
from support import device, results_in

from autoscan import UsageError
from autoscan.cli import main

RELU = ["op_tests/test_activations.py", "-k", "TestRelu and fp32-nchw-t1", "--scan-examples=1"]
CRASHING = '[nnadapter.mine]\nonnx_backend = "crashing"\n'
GAP = 'format = 1\n[[gap]]\ntitle = "No loops"\nbackend = "{}"\nops = ["Loop"]'


def scan(project, places):
    """The places.toml of the working folder counts, although the suites lie beside another."""
    project.makefile(".toml", places=places)
    project.makepyfile(crashing="import os\nos.abort()")
    return project.run(sys.executable, "-m", "autoscan", "scan", *RELU, "--place", "nnadapter.mine")


def test_a_scan_of_a_backend_that_refuses_everything_compared_nothing(project):
    run = scan(project, device("mine", "unsupported", min_size=0))
    assert run.ret == 2
    assert "nothing was compared" in run.stderr.str()
    assert results_in(project.path)["nnadapter.mine-fp32-nchw-t1"]["checks"]["unsupported"]


def test_a_scan_fails_if_its_backend_crashes_at_import(project):
    assert scan(project, CRASHING).ret == 1
    record = results_in(project.path)["nnadapter.mine-fp32-nchw-t1"]
    assert (record["status"], record["checks"]) == ("failed", {"crash": 1})
    assert "SIGABRT" in record["reason"]


def test_help_lists_our_options(capsys):
    with pytest.raises(SystemExit):
        main(["scan", "--help"])
    words = set(capsys.readouterr().out.replace(",", " ").split())
    assert {"--place", "--out", "--scan-out", "--scan-profile", "--scan-shard"} <= words


def test_a_mistyped_backend_of_a_known_issue_is_refused(engine_with, tmp_path):
    (tmp_path / "known.toml").write_text(GAP.format("onnxrutime"))
    with pytest.raises(UsageError, match="Did you mean 'onnxruntime'"):
        engine_with('known_issues = ["known.toml"]')


def test_a_known_issue_for_a_device_that_is_not_here_is_pointed_out(engine_with, tmp_path):
    (tmp_path / "known.toml").write_text(GAP.format("nnadapter.mien"))
    with pytest.warns(UserWarning, match=r"Did you mean 'nnadapter\.mine'"):
        engine_with('known_issues = ["known.toml"]\n' + device("mine"))


def test_a_known_issue_may_use_the_name_that_a_plug_in_gives_itself(engine_with, tmp_path):
    (tmp_path / "known.toml").write_text(GAP.format("acme"))
    (tmp_path / "plug.py").write_text(
        "from autoscan.backends.protocol import Backend\n"
        "class Acme(Backend):\n    name, compile = 'acme', None"
    )
    engine = engine_with('known_issues = ["known.toml"]\n[nnadapter.a]\nbackend = "plug:Acme"')
    assert engine.known.gaps[-1].backend == "acme"


def test_check_fails_if_one_place_crashes_at_import(project, capsys):
    project.makefile(".toml", places=CRASHING + device("good"))
    graph = "g (float[4] x) => (float[4] y) { y = Relu(x) }"
    project.makefile(".onnxtxt", m=f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    project.makepyfile(crashing="import os\nos.abort()")
    assert main(["check", "m.onnxtxt", "--place", "nnadapter"]) == 1
    assert "SIGABRT" in capsys.readouterr().out
    assert [r["status"] for r in results_in(project.path).values()] == ["failed", "passed"]
