from support import case_of

from autoscan import Place
from autoscan.backends import cache

NORM = """g (float16[1,2] x, float16[2] s, float16[2] b, float16[2] m, float16[2] v)
    => (float16[1,2] y) { y = BatchNormalization(x, s, b, m, v) }"""


def test_stock_tvm_matches_on_a_plain_program(engine):
    case, inputs = case_of("g (float[2,5] x) => (float[2,5] y) { t = Relu(x) y = Softmax(t) }")
    check = engine.check(case, Place.parse("x86.stock-fp32-nchw-t1"), inputs)
    assert (check.verdict, check.evidence.facts["pipeline"]) == ("match", "tvm.compile")


def test_stock_tvm_shows_a_bug_that_our_pipeline_hides(engine):
    case, inputs = case_of(NORM, opset=15, v=1)
    assert engine.check(case, Place.parse("x86-fp16-nchw-t1"), inputs).verdict == "match"
    check = engine.check(case, Place.parse("x86.stock-fp16-nchw-t1"), inputs)
    assert check.known == ("tvm-batchnorm-half-gives-float32",)


def test_the_sources_of_a_tree_of_links_are_all_found(tmp_path):
    for name in ("real/deep/b.py", "tree/a.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "tree/linked").symlink_to(tmp_path / "real")
    (tmp_path / "real/ring").symlink_to(tmp_path / "tree")
    assert sorted(path.name for path in cache.sources_in(tmp_path / "tree")) == ["a.py", "b.py"]
