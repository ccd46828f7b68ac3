"""Runs written by hand, for the tests of the report."""

import json

import numpy as np
import onnx

from autoscan.records import Record

HOST, X86 = "host-fp32-nchw-t1", "x86-fp32-nchw-t1"
HOSTILE = (
    "</script><img src=x onerror=document.title='hit'>|[a](https://x.invalid)`*\x1b[2J\n# $x \ud800"
)
_STATES = {
    "checked": ("passed", {"match": 3}),
    "failed": ("failed", {"match": 1, "mismatch": 1}),
    "crashed": ("failed", {"crash": 1}),
    "cannot run": ("failed", {}),
    "known": ("xfailed", {"known": 2}),
    "unsupported": ("skipped", {"unsupported": 2}),
    "not run": ("skipped", {}),
}


def item(op, state="checked", place=HOST, **more):
    """Only the keys that every results.json must have, and `more`."""
    status, checks = _STATES[state]
    return {
        "test": f"test_ops.py::Test{op}::test",
        "place": place,
        "status": status,
        "ops": [op],
        "programs": 1,
        "checks": checks,
        "failures": [],
        **more,
    }


def record(*arguments, **more):
    return Record.from_json(item(*arguments, **more))


def write_run(folder, *records, **run):
    folder.mkdir(parents=True, exist_ok=True)
    document = {"format": 1, "results": list(records), **({"run": run} if run else {})}
    (folder / "results.json").write_text(json.dumps(document))
    return folder


def write_failure(folder, message="y is wrong", wrong=None, input_name="x", **more):
    folder.mkdir(parents=True)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[2,3] x) => (float[2,3] y)'
        "<float c = {1}> { s = Softmax<axis = 1>(x)\n y = Add(s, c) }"
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = input_name
    onnx.save(model, folder / "model.onnx")
    facts = {"format": 1, "place": HOST, "verdict": "mismatch", "message": message}
    (folder / "failure.json").write_text(json.dumps(facts | more))
    if wrong is not None:
        np.savez(folder / "wrong.npz", wrong=wrong)
    return folder


def records_in(folder):
    return json.loads((folder / "results.json").read_text())["results"]
