from support import case_of

from autoscan import Place

DEVICE = """
import builtins

def prepare(model):
    kind, _, message = model.doc_string.partition(": ")
    raise getattr(builtins, kind)(message)
"""


def test_a_plug_in_is_taken_at_its_word_but_python_is_not(engine_with, tmp_path):
    (tmp_path / "refusing.py").write_text(DEVICE)
    engine = engine_with('[nnadapter.mine]\nonnx_backend = "refusing"')
    verdicts = {
        "RuntimeError: Unsupported padding mode: wrap": "unsupported",
        "ValueError: softcap is not yet supported": "unsupported",
        "AssertionError: the NPU doesn't support rank 5": "unsupported",
        "TypeError: unsupported operand type(s) for +: 'int' and 'NoneType'": "error",
        "OSError: Operation not supported": "error",
        "RuntimeError: no buffer for 'unsupported'": "error",
        "RuntimeError: index 7 is out of range\n  assert ok, not supported": "error",
    }
    for said, verdict in verdicts.items():
        case, inputs = case_of("g (float[2] x) => (float[2] y) { y = Relu(x) }")
        case.model.doc_string = said
        check = engine.check(case, Place.parse("nnadapter.mine-fp32-nchw-t1"), inputs)
        assert check.verdict == verdict, check.message
