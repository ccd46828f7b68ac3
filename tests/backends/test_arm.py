"""The arm backend, on the real guest. It needs `autoscan setup arm`."""

import functools
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil
import pytest
import tvm
from onnx.reference import ReferenceEvaluator
from tvm import relax, s_tir, te, tirx

from autoscan.backends.arm.connection import GuestError
from autoscan.backends.protocol import BuildOptions, DeviceCrashed, Evidence, Unsupported
from autoscan.backends.tools import arm as tools
from autoscan.backends.tvm import graph, library
from autoscan.backends.tvm.arm import ArmBackend
from autoscan.backends.tvm.arm.backend import ArmExecutable, route_for
from autoscan.backends.tvm.arm.instructions import count_instructions
from autoscan.places import Place, PrecisionType, load_config
from autoscan.places.config import DEFAULTS

TABLES = load_config(DEFAULTS / "arm.toml").tables
ADD = "(T[4,37] x, T[37] w) => (T[4,37] y) { y = Add(x, w) }"
AND = ADD.replace("Add", "And")
CONV = "(T[1,6,5,5] x, T[8,6,3,3] w) => (T[1,8,3,3] y) { y = Conv(x, w) }"
MATMUL = "(T[5,7] x, T[7,18] w) => (T[5,18] y) { y = MatMul(x, w) }"
TARGET = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}
GETTID, PR_SVE_GET_VL = 178, 51
emulated = pytest.mark.skipif(tools.host_is_aarch64(), reason="this machine runs without QEMU")


@pytest.fixture(autouse=True, scope="module")
def _empty_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOSCAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
    backend.cache_clear()


@functools.cache
def backend(name="arm"):
    return ArmBackend(TABLES[name])


def configured(tmp_path, text, name="arm"):
    (tmp_path / "places.toml").write_text(text)
    return ArmBackend(load_config(tmp_path / "places.toml").tables[name])


def parse(text, precision=PrecisionType.FP32):
    names = {"float32": "float", "float64": "double"}
    text = text.replace("T[", f"{names.get(precision.dtype_name, precision.dtype_name)}[")
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')


def small_integers(model, symbolic=3):
    """Every precision holds these, and their sums of products, exactly."""
    generator, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [symbolic if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(generator.integers(0, 3, shape)).astype(dtype)
    return feeds


def assert_right(executable, threads=1, symbolic=3):
    feeds = small_integers(executable.model, symbolic)
    run = executable.run(feeds, threads)
    expected = ReferenceEvaluator(executable.model).run(None, feeds)
    for got, wanted in zip(run.outputs, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return run.evidence


def compiled(text, place="arm-fp32-nchw-t1", on=None):
    place = Place.parse(place)
    on = on or backend(place.table)
    return on.compile(parse(text, place.precision), place, BuildOptions())


def planted(on, kernel, dtype="int32", size=64):
    """A program without inputs whose one kernel is handwritten."""
    builder = relax.BlockBuilder()
    with builder.function("main", []):
        name = builder.add_func(kernel.without_attr("global_symbol"), "kernel")
        builder.emit_func_output(relax.call_tir(name, [], relax.TensorType((size,), dtype)))
    program = library.to_bytes(
        graph.build(builder.get(), tvm.target.Target(TARGET), graph.VM_PASSES),
        [tools.find_toolchain().linker],
    )
    evidence = Evidence(facts={"parallel_loops": 1})
    return ArmExecutable(on, program, parse("() => (T[1] y) { y = Identity(y) }"), evidence)


def calling(*call):
    """A kernel that calls a C function from each step of a parallel loop."""
    results = te.compute((64,), lambda _: tirx.call_extern("int32", *call), name="results")
    schedule = s_tir.Schedule(te.create_prim_func([results]))
    schedule.parallel(schedule.get_loops("results")[0])
    return schedule.mod["main"]


@pytest.mark.parametrize("precision", TABLES["arm"].precisions, ids=str)
def test_each_precision_reaches_the_kernels(precision):
    text = AND if precision is PrecisionType.BOOL else ADD
    evidence = assert_right(compiled(text, f"arm-{precision}-nchw-t1"))
    assert evidence.facts["dtypes"] == [precision.dtype_name]
    assert not evidence.fallback
    assert bool(evidence.facts["fp16_instructions"]) == (precision is PrecisionType.FP16)


@pytest.mark.parametrize("layout", TABLES["arm"].layouts[1:], ids=str)
def test_each_layout_takes_effect(layout):
    text = MATMUL if "fractal" in str(layout) else CONV
    executable = compiled(text, f"arm-fp32-{layout}-t1")
    evidence = assert_right(executable)
    assert evidence.facts["layout"] == str(layout)
    assert not evidence.fallback and "layout" not in evidence.not_applicable
    assert executable.program != compiled(text).program


@pytest.mark.parametrize(
    "text",
    [
        "(T[4] x) => (T[4] y) { y = Identity(x) }",
        "(T[4,2] x) => (int64[2] y) { y = Shape(x) }",
        "(T[0,3] x) => (T[0,3] y) { y = Relu(x) }",
        "(float x) => (float y) { y = Neg(x) }",
        "(T[300,300] x) => (T[300,300] y, T[300,300] z) { y = Neg(x) z = Transpose(x) }",
        "(T[2,9] x) => (T[2,3] y) <int64[1] k = {3}> { y, i = TopK(x, k) }",
    ],
    ids=["no kernel", "shape", "empty", "scalar", "two large outputs", "runtime's own sort"],
)
def test_values_of_every_kind_cross_the_pipe(text):
    assert_right(compiled(text), threads=4)


def test_one_build_serves_many_shapes_and_outlives_later_builds():
    first = compiled("(T[N,M] x) => (T[N,M] y) { y = Neg(x) }")
    second = compiled(ADD)
    for size in (1, 7):
        assert_right(first, symbolic=size)
        assert_right(second)


def test_an_operator_that_needs_python_is_unsupported():
    with pytest.raises(Unsupported, match="nonzero in Python"):
        compiled("(T[4] x) => (int64[1,N] y) { y = NonZero(x) }")


def test_a_runtime_error_leaves_the_guest_usable():
    executable = compiled(ADD)
    with pytest.raises(GuestError, match="dtype"):
        executable.run({"x": np.zeros((4, 37), np.int8), "w": np.zeros(37, np.int8)}, 1)
    assert_right(executable)


def test_the_thread_count_is_that_many_os_threads():
    executable = planted(backend(), calling("syscall", GETTID))
    for threads in (1, 2, 4, 3, 7, 1):
        run = executable.run({}, threads)
        assert len(set(run.outputs[0])) == run.evidence.facts["threads"] == threads
    assert assert_right(compiled(CONV), threads=4).facts["threads"] == 4


@pytest.mark.parametrize("scratch", [False, True])
def test_unwritten_memory_shows(scratch):
    def skip(inputs, outputs):
        return tirx.Evaluate(tirx.call_extern("int32", "strnlen", outputs[0].access_ptr("r"), 0))

    unwritten = te.extern((4096,), [], skip, dtype="float32")
    result = te.compute((4096,), lambda i: unwritten[i]) if scratch else unwritten
    executable = planted(backend(), te.create_prim_func([result]), "float32", 4096)
    assert np.isnan(executable.run({}, 1).outputs[0]).all()


@pytest.mark.parametrize("call, name", [(("atoi", 8), "SIGSEGV"), (("abort",), "SIGABRT")])
def test_a_dead_guest_is_reported_with_its_signal(call, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    crashing = ArmBackend(TABLES["arm"])
    with pytest.raises(DeviceCrashed, match=name):
        planted(crashing, calling(*call)).run({}, 1)
    assert not list(tmp_path.iterdir())
    assert_right(compiled(ADD, on=crashing))


def test_the_guest_stays_in_our_process_group_and_leaves_no_core():
    with backend().guest() as guest:
        assert os.getpgid(guest.process.pid) == os.getpgrp()
        assert psutil.Process(guest.process.pid).rlimit(psutil.RLIMIT_CORE) == (0, 0)


def test_a_hanging_guest_ends_when_the_host_goes():
    hanging = ArmBackend(TABLES["arm"])
    with hanging.guest() as guest:
        slot = guest.load(planted(hanging, calling("pause")).program)
        guest._send(np.array([2, slot, 1, 0, 0, 0], "<i8").tobytes())
        guest.process.stdin.close()
        assert guest.process.wait(60) == 0


def test_programs_leave_nothing_behind_in_the_guest():
    programs = [
        compiled(f"(T[512,512] x) => (T[512,512] y) {{ y = {op}(x) }}") for op in ["Neg", "Abs"]
    ]
    feeds = small_integers(programs[0].model)

    def footprint_after(rounds):
        for program in programs * rounds:
            # A copy is loaded anew, into the next slot.
            replace(program, program=tuple(bytes(bytearray(b)) for b in program.program)).run(
                feeds, 1
            )
        with backend().guest() as guest:
            process = psutil.Process(guest.process.pid)
        return process.num_fds(), process.memory_info().rss

    files, memory = footprint_after(20)
    later_files, later_memory = footprint_after(20)
    assert later_files == files
    assert later_memory - memory < 10e6  # each run handles 2 MB


@emulated
@pytest.mark.parametrize("bits", [128, 256, 512])
def test_sve_variants_use_vectors_of_their_length(bits):
    evidence = assert_right(compiled(MATMUL, f"arm.sve{bits}-fp32-nchw-t4"), threads=4)
    assert evidence.facts["sve_bits"] == bits and evidence.facts["sve_instructions"] > 0
    assert not evidence.fallback and "variant" not in evidence.not_applicable
    in_every_thread = planted(backend(f"arm.sve{bits}"), calling("prctl", PR_SVE_GET_VL)).run({}, 4)
    assert set(in_every_thread.outputs[0] & 0xFFFF) == {bits // 8}


@emulated
def test_a_program_without_sve_instructions_is_noticed():
    place = "arm.sve256-fp32-nchw-t1"
    calls_libm = compiled("(T[4,64] x) => (T[4,64] y) { y = Sin(x) }", place)
    assert "without SVE" in calls_libm.evidence.fallback["variant"]
    no_loop = compiled("(float x) => (float y) { y = Neg(x) }", place)
    assert "variant" in no_loop.evidence.not_applicable


@emulated
@pytest.mark.parametrize("place", ["arm-fp16-nchw-t1", "arm.sve256-fp32-nchw-t1"])
def test_a53_lacks_what_the_other_tables_use(place):
    old = backend("arm.a53")
    evidence = assert_right(compiled(ADD, "arm.a53-fp16-nchw-t1"))
    assert evidence.facts["cpu_features"] == ["neon"] and evidence.facts["mcpu"] == "cortex-a53"
    assert evidence.facts["fp16_instructions"] == 0
    with pytest.raises(DeviceCrashed, match="SIGILL"):
        assert_right(replace(compiled(ADD, place), backend=old))


@pytest.mark.parametrize(
    "instruction, fp16, sve",
    [
        ("fadd h0, h1, h2", 1, 0),
        ("fmadd h0, h1, h2, h3", 1, 0),
        ("fmla v0.8h, v1.8h, v2.8h", 1, 0),
        ("fmul v0.4h, v1.4h, v2.h[1]", 1, 0),
        ("fsqrt v0.8h, v1.8h", 1, 0),
        ("fmaxv h0, v1.8h", 1, 0),
        ("fadd z0.h, z1.h, z2.h", 1, 1),
        ("ld1w z0.s, p0/z, [x0]", 0, 1),
        ("fcvt s0, h1; fcvt h0, s1; fcvtl v0.4s, v1.4h; fcvtn v0.4h, v1.4s", 0, 0),
        ("fmla v0.4s, v1.4s, v2.4s; add v0.8h, v1.8h, v2.8h; fadd d0, d1, d2", 0, 0),
        ("cntw x0; rdvl x1, #1; addvl sp, sp, #-1", 0, 0),
    ],
)
def test_instructions_are_told_apart(instruction, fp16, sve, tmp_path):
    command = [tools.find_toolchain().compiler, "-march=armv8.2-a+fp16+sve", "-xassembler"]
    command += ["-c", "-", "-o", tmp_path / "o"]
    subprocess.run(command, input=f"{instruction}\n", text=True, check=True)
    counts = count_instructions((tmp_path / "o").read_bytes())
    assert counts == {"fp16_instructions": fp16, "sve_instructions": sve}


def test_a_second_worker_takes_the_machine_code_from_the_cache(monkeypatch):
    first = compiled(ADD, "arm-fp16-nchw-t1")
    monkeypatch.setattr(library, "link", None)
    second = compiled(ADD, "arm-fp16-nchw-t4", on=ArmBackend(TABLES["arm"]))
    assert assert_right(second) == assert_right(first)


def batch_of(texts, place):
    place = Place.parse(place)
    models = [parse(text, place.precision) for text in texts]
    return backend(place.table).compile_batch([(m, place, BuildOptions()) for m in models])


def test_each_program_of_a_batch_has_its_own_instructions_counted():
    moves = "(T[4,37] x) => (T[37,4] y) { y = Transpose(x) }"
    python = "(T[4] x) => (int64[1,N] y) { y = NonZero(x) }"
    *built, refused = batch_of([moves, ADD, moves, MATMUL, python], "arm-fp16-nchw-t4")
    counts = [assert_right(each, threads=4).facts["fp16_instructions"] for each in built]
    assert [count > 0 for count in counts] == [False, True, False, True]
    assert refused is None


@emulated
def test_a_batch_notices_the_program_without_sve_instructions():
    sine = "(T[4,64] x) => (T[4,64] y) { y = Sin(x) }"
    product, calls_libm = batch_of([MATMUL, sine], "arm.sve256-fp32-nchw-t1")
    assert not assert_right(product).fallback
    assert "without SVE" in calls_libm.evidence.fallback["variant"]


@emulated
def test_the_repro_runs_without_autoscan(tmp_path):
    place = Place.parse("arm.sve256-fp32-nchw4c-t4")
    source = backend(place.table).repro_source(place, BuildOptions())
    onnx.save(model := parse(CONV), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **(feeds := small_integers(model)))
    script = f"import sys\nsys.modules['autoscan'] = None\n{source}\nimport numpy, onnx\n"
    script += "numpy.save('out', run(onnx.load('model.onnx'), numpy.load('in.npz'))[0])"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)


def test_a_runner_gets_everything_through_its_pipe(tmp_path):
    board = tmp_path / "board's disk"
    board.mkdir()
    qemu = [] if tools.host_is_aarch64() else tools.find_toolchain().under_qemu(tools.find_qemu())
    for name, text in {
        "launch": f'exec {shlex.join(qemu[:-1])} "$@"',
        "fake ssh": f"echo Welcome; export TMPDIR={shlex.quote(str(board))}\n"
        'AUTOSCAN_LAUNCHER=./launch exec sh -c "$*"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    remote = configured(tmp_path, '[arm]\nrunner = ["./fake ssh"]')
    assert assert_right(compiled(CONV, on=remote), threads=4).facts["threads"] == 4
    with remote.guest() as guest:
        server = psutil.Process(guest.process.pid).children(recursive=True)[-1]
    ours = [part.path for part in server.memory_maps() if re.search("tvm|/server", part.path)]
    assert len(ours) == 4 and all(path.startswith(str(board)) for path in ours)
    assert not list(board.iterdir())
    with pytest.raises(DeviceCrashed, match="SIGSEGV"):
        planted(remote, calling("atoi", 8)).run({}, 1)


def test_a_developers_own_runtime_is_the_one_loaded(tmp_path):
    folder = tmp_path / "build" / "lib"
    folder.mkdir(parents=True)
    for file in map(Path, tools.find_runtime(TABLES["arm"])[:2]):
        (folder / file.name).write_bytes(file.read_bytes())
    own = configured(tmp_path, '[arm]\nruntime = "build"')
    assert_right(compiled(ADD, on=own))
    with own.guest() as guest:
        maps = psutil.Process(guest.process.pid).memory_maps()
    assert {Path(part.path).parent for part in maps if "libtvm" in part.path} == {folder}


def test_an_aarch64_host_starts_the_server_without_qemu(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert route_for(TABLES["arm"]).command == [tools.find_toolchain().server]


@pytest.mark.parametrize(
    "line, precision, words",
    [
        ('runtime = "nowhere"', "fp32", "does not hold libtvm_ffi.so"),
        ('runner = "no-such-runner --flag"', "fp32", "'no-such-runner', which is no program"),
        ('runner = ["sh", "-c", "echo refused >&2; exit 255"]', "fp32", "status 255. refused"),
        ('mcpu = "cortex-a533"', "fp32", "Did you mean 'cortex-a53'"),
        ("sve_bits = 100", "fp32", "must be one of"),
        pytest.param('qemu_cpu = "cortex-a53"', "fp16", "no fp16 arithmetic", marks=emulated),
        pytest.param('qemu_cpu = "cortex-a53"\nsve_bits = 256', "fp32", "no SVE", marks=emulated),
    ],
)
def test_an_unavailable_place_says_why(line, precision, words, tmp_path):
    assert words in configured(tmp_path, f"[arm]\n{line}").why_unavailable(Place("arm", precision))


def test_missing_tools_lead_to_setup(tmp_path, monkeypatch):
    assert backend().why_unavailable(Place("arm", "fp16")) is None
    monkeypatch.setenv("AUTOSCAN_HOME", str(tmp_path))
    assert "autoscan setup arm" in ArmBackend(TABLES["arm"]).why_unavailable(Place("arm"))
