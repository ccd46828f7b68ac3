"""The reference keeps to `timeout`, `memory_mb` and the size limit.

Each case runs in a process of its own, whose memory and time are capped.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import device

SCRIPT = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from support import case_of
from autoscan import Place
from autoscan.engine.core import Engine
from autoscan.places import load_config

found = {}
with Engine(load_config("places.toml")) as engine:
    for name, (table, graph, values) in json.load(sys.stdin).items():
        case, inputs = case_of(graph, **values)
        check = engine.check(case, Place.parse(f"nnadapter.{table}-fp32-nchw-t1"), inputs)
        found[name] = check.verdict, check.message, check.outputs is not None
# ru_maxrss would begin at the size of the process that started this one.
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([found, int(peak.split()[1]) >> 10]))
"""
LOOP = """g (float[1] x, int64 n, bool c) => (float[1] y) {{
    y = Loop<body = b (int64 i, bool go, float[1] s) => (bool on, float[1] t) {{
        on = {condition}
        t = Neg(s)
    }}>(n, c, x) }}"""
EXPAND = "g (float[1] x, int64[2] s) => (float[?,?] y) { y = Expand(x, s) }"
POOL = "g (float[1,1,1500,1500] x) => (float[?,?,?,?] y) { y = MaxPool<kernel_shape=[700,700]>(x) }"
FOREVER = {"n": 10**12, "c": True}
CASES = {
    "for loop": ("quick", LOOP.format(condition="Identity(go)"), FOREVER, "limit of 100,000 trips"),
    "while loop": ("quick", LOOP.format(condition="Or(go, go)"), FOREVER, "timeout = 1.5 s"),
    "one slow node": ("quick", POOL, {}, "timeout = 1.5 s"),
    "memory": ("small", EXPAND, {"s": 20_000}, "over memory_mb = 500"),
    "size": ("plain", EXPAND, {"s": 40_000}, "over the limit of 4,294,967,296"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    keys = {"quick": "timeout = 1.5", "small": "memory_mb = 500", "plain": ""}
    (folder / "places.toml").write_text("".join(device(n, extra=key) for n, key in keys.items()))
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        input=json.dumps({name: case[:3] for name, case in CASES.items()}),
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_the_check_is_disputed_and_the_backend_does_not_run(name, outcomes):
    verdict, message, has_run = outcomes[0][name]
    assert (verdict, has_run) == ("disputed", False), message
    assert CASES[name][3] in message


def test_the_memory_is_not_taken_first(outcomes):
    assert outcomes[1] < 500
