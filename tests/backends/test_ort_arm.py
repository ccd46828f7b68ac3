"""ONNX Runtime's AArch64 build, on the real guest. It needs `autoscan setup arm.ort`."""

import gc
import os
import re
import shlex
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
from support import case_of

from autoscan import Place
from autoscan.backends.arm.connection import GuestError
from autoscan.backends.arm.route import why_wrong_cpu
from autoscan.backends.ort_arm import OrtArmBackend
from autoscan.backends.protocol import BuildOptions, DeviceCrashed, Unsupported
from autoscan.backends.tools import arm, arm_ort
from autoscan.backends.tools.recipes import recipes_for
from autoscan.backends.tools.store import installed
from autoscan.places import load_config
from autoscan.places.config import DEFAULTS

CONFIG = load_config(DEFAULTS / "arm.toml")
PLACE = Place.parse("arm.ort-fp32-nchw-t1")
MATMUL = "g (float[32,64] x, float[64,32] w) => (float[32,32] y) { y = MatMul(x, w) }"
INTEGERS = "g (uint8[8,64] x, uint8[64,32] w) => (int32[8,32] y) { y = MatMulInteger(x, w) }"
HALVES = MATMUL.replace("float", "float16")
# Instruction words, as a mask and a value.
UDOT, FP16_FMLA = (0x9FC0F400, 0x0F80E000), (0xBFC0F400, 0x0F001000)
SME_FMOPA = (0xFFE0001C, 0x80800000)
needs_setup = pytest.mark.skipif(not installed(arm_ort.SERVER.name), reason="arm.ort is not set up")
emulated = pytest.mark.skipif(arm.host_is_aarch64(), reason="this machine runs without QEMU")


@pytest.fixture(scope="module")
def backend():
    return OrtArmBackend(CONFIG.tables["arm.ort"])


def run(backend, graph, threads=1, options=None, opset=21, **inputs):
    case, feeds = case_of(graph, opset, **inputs)
    return backend.compile(case.model, PLACE, options or BuildOptions()).run(feeds, threads)


def on_a_board(tmp_path, name, cpu):
    """Its runner leads to QEMU, which logs the code that it translates."""
    qemu, *rest = arm.find_toolchain(arm_ort.SERVER).under_qemu(arm.find_qemu(), cpu)[:-1]
    launch = shlex.join([qemu, "-d", "in_asm", "-D", "executed", *rest])
    for file, text in {
        "launch": f'exec {launch} "$@"',
        "fake ssh": 'echo Welcome; AUTOSCAN_LAUNCHER=./launch exec sh -c "$*"',
    }.items():
        (tmp_path / file).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / file).chmod(0o755)
    (tmp_path / "places.toml").write_text('[arm]\nrunner = ["./fake ssh"]')
    return OrtArmBackend(load_config(tmp_path / "places.toml").tables[name])


def test_setup_of_arm_leaves_it_out():
    chosen = recipes_for(["arm.ort_sme", "arm.a53", "arm.ort"], CONFIG)
    assert list(chosen) == ["arm.ort", "arm"]
    assert not any(table.name.startswith("arm.ort") for table in chosen["arm"].args[0])


def test_without_setup_it_says_what_to_run(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOSCAN_HOME", str(tmp_path))
    assert "autoscan setup arm.ort" in OrtArmBackend(CONFIG.tables["arm.ort"]).why_unavailable(
        PLACE
    )


@needs_setup
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("float", np.array(-0.0, np.float32)),
        ("int64[0,2]", np.zeros((0, 2), np.int64)),
        ("bfloat16[2]", np.array([1.5, -3], ml_dtypes.bfloat16)),
        ("string[2]", np.array(["", "größe"], object)),
        ("seq(float[N])", [np.ones(1, np.float32), np.zeros(3, np.float32)]),
        ("optional(float[1])", None),
    ],
)
def test_values_come_back_as_they_went(backend, kind, value):
    text = (
        f'<ir_version: 10, opset_import: ["" : 21]> g ({kind} x) => ({kind} y) {{y = Identity(x)}}'
    )
    program = backend.compile(onnx.parser.parse_model(text), PLACE, BuildOptions())
    assert repr(program.run({"x": value}, 1).outputs) == repr([value])


@needs_setup
@pytest.mark.parametrize("name", ["int4", "uint2", "int2", "float8e8m0"])
def test_narrow_types_keep_their_identity(backend, name):
    code = getattr(onnx.TensorProto, name.upper())
    graph = f"g (float[3] x) => ({name}[3] y) {{ y = Cast <to = {code}> (x) }}"
    (y,) = run(backend, graph, opset=25, x=1).outputs
    assert (y.dtype, y.tolist()) == (onnx.helper.tensor_dtype_to_np_dtype(code), [1, 1, 1])


@needs_setup
def test_errors_are_worded_as_on_the_host_and_leave_the_guest_usable(backend):
    with pytest.raises(Unsupported, match=": NOT_IMPLEMENTED :"):
        run(backend, "g (int16[2] x) => (int16[2] y) { y = Relu(x) }")
    with pytest.raises(GuestError, match=r"^\[ONNXRuntimeError\] : 2 : INVALID_ARGUMENT : "):
        run(backend, "g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }", i=5)
    assert run(backend, MATMUL, x=1, w=2).outputs[0].min() == 128


@needs_setup
def test_an_optimiser_can_be_left_out(backend):
    graph = "g (float[2] x) => (float[2] y) { a = Identity(x) y = Relu(a) }"
    for without, left in {(): 1, ("EliminateSlice", "EliminateIdentity"): 2}.items():
        options = BuildOptions(without_passes=without, report_ops=True)
        assert len(run(backend, graph, options=options).evidence.native_ops) == left


@needs_setup
def test_a_sessions_threads_are_counted_and_end_with_it(backend):
    case, inputs = case_of(MATMUL)
    gc.collect()
    program = backend.compile(case.model, PLACE, BuildOptions())
    with backend.guest() as guest:
        process = psutil.Process(guest.process.pid)
    before = {thread.id for thread in process.threads()}
    assert program.run(inputs, 4).evidence.facts["threads"] == 4
    assert len({thread.id for thread in process.threads()} - before) == 3
    del program
    run(backend, MATMUL)
    assert process.num_threads() == len(before)


@needs_setup
def test_the_repro_needs_no_autoscan(backend, tmp_path):
    source = backend.repro_source(PLACE, BuildOptions())
    assert not re.search(r"(from|import) (autoscan|onnxruntime)", source)
    onnx.save(case_of(MATMUL)[0].model, tmp_path / "model.onnx")
    source += "ones = {'x': np.ones((32, 64), 'f'), 'w': np.ones((64, 32), 'f')}\n"
    source += "assert (run(onnx.load('model.onnx'), ones)[0] == 64).all()"
    subprocess.run([sys.executable, "-c", source], cwd=tmp_path, check=True)


@needs_setup
def test_a_dead_guest_is_a_crash(backend):
    with backend.guest() as guest:
        os.kill(guest.process.pid, signal.SIGKILL)
    with pytest.raises(DeviceCrashed, match="died of SIGKILL"):
        run(backend, MATMUL)


@needs_setup
@emulated
@pytest.mark.parametrize(
    ("name", "kernels"),
    [("arm.ort", {INTEGERS: UDOT, HALVES: FP16_FMLA}), ("arm.ort_sme", {MATMUL: SME_FMOPA})],
)
def test_the_variants_own_kernels_run_behind_a_runner(tmp_path, name, kernels):
    board = on_a_board(tmp_path, name, CONFIG.tables[name].settings["qemu_cpu"])
    assert board.why_unavailable(PLACE) is None
    with board.guest() as guest:
        assert "has fp16, against [arm.ort_a53]" in why_wrong_cpu(
            CONFIG.tables["arm.ort_a53"], guest
        )
    for graph in kernels:
        assert (run(board, graph, x=1, w=2).outputs[0] == 128).all()
    log = (tmp_path / "executed").read_text()
    words = [int(word, 16) for word in re.findall(r"^0x\w+: +(\w{8}) ", log, re.MULTILINE)]
    for mask, value in kernels.values():
        assert any(word & mask == value for word in words)
