from support import device

from autoscan.cli import main

MODEL = """<ir_version: 10, opset_import: ["" : 21]>
g (float[1] x) => (float[1] y) { y = Log(x) }"""


def test_only_nan_is_no_match_but_it_shows_that_a_lost_nan_is_fixed(project):
    (project.path / "log.onnxtxt").write_text(MODEL)
    (project.path / "places.toml").write_text(device("bad", "zeros"))
    check = ["check", "log.onnxtxt", "--range", "x=-2:-1", "--place"]
    assert main([*check, "host-fp32-nchw-t1"]) == 2
    assert main([*check, "nnadapter.bad-fp32-nchw-t1", "--reduce-seconds", "0"]) == 1
    (folder,) = (project.path / "autoscan-out" / "failures").iterdir()
    assert main(["replay", str(folder), "--place", "host"]) == 0
