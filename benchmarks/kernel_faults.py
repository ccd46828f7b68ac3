"""What a KernelTest catches, and how fast it is. docs/kernels.md has the figures."""

import argparse
import ctypes
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from speed import PR_SET_CHILD_SUBREAPER, ROOT, cpu_seconds, programs_in

from autoscan.kernels.backend import Origin
from autoscan.kernels.binding import Binding
from autoscan.kernels.launching import PLACEMENTS, Launcher
from autoscan.places import Place, load_config
from autoscan.workers.forkserver import backend_class

PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
# By the file that holds the kernel: its test, its class, its first default place, and its backend.
TESTS = {
    "relu/relu.c": ("test_relu.py", "TestRelu", "x86", "c_backend:CBackend"),
    "gemm/gemm_neon.c": ("test_gemm.py", "TestNeonGemm", "arm", "c_backend:CBackend"),
    "gemm/gemm_sve.c": ("test_gemm.py", "TestSveGemm", "arm", "c_backend:CBackend"),
    "softmax/softmax.cl": (
        "test_softmax.py",
        "TestSoftmax",
        "opencl",
        "opencl_backend:OpenClBackend",
    ),
    "tir/test_schedule.py": (
        "test_schedule.py",
        "TestMatMulSchedule",
        "x86",
        "tir_backend:TirBackend",
    ),
}
RELU, NEON, SVE, SOFTMAX, TIR = TESTS
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE); /* all "
FAULTS = [
    (RELU, "no scalar tail", "for (; i < n; i++)", "for (; 0; i++)"),
    (RELU, "the tail is one short", "i < n; i++", "i < n - 1; i++"),
    (RELU, "the tail is one long", "i < n; i++", "i <= n; i++"),
    (RELU, "a whole vector for the tail", "i + 4 <= n", "i < n"),
    (RELU, "a wrong offset in the unrolled loop", "x + i + 12", "x + i + 8"),
    (RELU, "an aligned store", "_mm_storeu_ps", "_mm_store_ps"),
    (RELU, "a count of 16 bits", "int64_t i = 0;", "int64_t i = 0; n = (uint16_t)n;"),
    (
        RELU,
        "the vector loop loses NaN",
        "_mm_setzero_ps(), _mm_loadu_ps(x)",
        "_mm_loadu_ps(x), _mm_setzero_ps()",
    ),
    (NEON, "the stride of A", "low, a[r * k + p]", "low, a[r * n + p]"),
    (NEON, "the stride of C", "c + r * n + 4", "c + r * 8 + 4"),
    (NEON, "no tail of rows", "i < m; i++", "i < rows; i++"),
    (NEON, "the tail of rows starts at the wrong column", "i < rows ? columns : 0", "columns"),
    (NEON, "no tail of the depth", "p < k; p++) {", "p < k / 2 * 2; p++) {"),
    (NEON, "rows rounded up to the tile", "m / 4 * 4", "(m + 3) / 4 * 4"),
    (NEON, "it adds to an unset result", "= dot(", "+= dot("),
    (NEON, "an fp16 accumulator", "float sum = 0", "__fp16 sum = 0"),
    (
        NEON,
        "a load ahead of the last row",
        "float32x4_t low",
        "*(volatile const float *)(b + (p + 1) * n); float32x4_t low",
    ),
    (SVE, "a fixed vector length", "j += svcntw()", "j += 8"),
    (SVE, "a load without its predicate", "svld1(active", "svld1(svptrue_b32()"),
    (SVE, "a store without its predicate", "svst1(active", "svst1(svptrue_b32()"),
    (SOFTMAX, "no barrier before the maxima are reduced", f"{BARRIER}maxima", "/*"),
    (SOFTMAX, "no barrier before local memory is reused", f"{BARRIER}have", "/*"),
    (SOFTMAX, "no barrier before the sums are reduced", f"{BARRIER}sums", "/*"),
    (SOFTMAX, "the maximum starts at 0", "most = -INFINITY", "most = 0"),
    (SOFTMAX, "the maximum is not subtracted", "most = part[0]", "most = 0"),
    (
        SOFTMAX,
        "the maximum reads one more",
        "j < columns; j += TILE) most",
        "j <= columns; j += TILE) most",
    ),
    (
        SOFTMAX,
        "the sum has no tail",
        "j < columns; j += TILE) sum",
        "j < max(columns & -TILE, TILE) && j < columns; j += TILE) sum",
    ),
    (TIR, "a split without its predicate", "[None, 8])", "[None, 8], disable_predication=True)"),
    (TIR, "no tail of the depth", "(0, k)", "(0, max(k // 4 * 4, min(k, 4)))"),
    (
        TIR,
        "fp16 products",
        "a[i, p] * b[p, j]",
        '(a[i, p] * b[p, j]).astype("float16").astype("float32")',
    ),
]
# The usual test: five shapes of sizes up to this, Gaussian data, and numpy's allclose.
SHAPES, LARGEST, TOLERANCE = 5, 128, 1e-4
PAD = 1 << 14  # zeroed elements around each of its arrays, as a heap has slack


def planted(folder: Path, file: str, old: str = "", new: str = "") -> Path:
    """A copy of an example. Returns its test's file."""
    copy = Path(tempfile.mkdtemp(dir=folder)) / "example"
    shutil.copytree((ROOT / "examples" / file).parent, copy)
    source = copy / Path(file).name
    if old and source.read_text().count(old) != 1:
        raise SystemExit(f"{file} does not hold {old!r} exactly once")
    source.write_text(source.read_text().replace(old, new))
    return copy / TESTS[file][0]


def verdicts(test: Path, file: str, *options: str) -> list[str]:
    """Of a default test: that of each failure. Any other end than a pass or those is an error."""
    command = [*PYTEST, f"{test}::{TESTS[file][1]}", "-x", "--scan-shrink-seconds=0", *options]
    done = subprocess.run(command, cwd=test.parent, capture_output=True, text=True)
    found = (test.parent / "autoscan-out").glob("failures/*/failure.json")
    said = [json.loads(each.read_text())["verdict"] for each in found]
    if bool(said) != bool(done.returncode) or " skipped" in done.stdout:
        raise SystemExit(done.stdout[-3000:])
    return said


def is_allclose(test: Path, file: str, seed: int) -> bool:
    """In a process of its own, whose crash counts as caught."""
    command = [sys.executable, __file__, "allclose", "--seed", str(seed), "--of", str(test), file]
    return subprocess.run(command, capture_output=True).returncode == 0


def allclose(test: str, file: str, seed: int) -> None:
    """Of autoscan it uses only the build and the call."""
    _, name, table, backend_name = TESTS[file]
    backend = backend_class(f"autoscan.kernels.{backend_name}")(load_config().tables[table])
    sys.path.append(str(Path(test).parent))
    bound = Binding(getattr(importlib.import_module(Path(test).stem), name)())
    place = Place(table)
    origin = Origin(test, "", (name,), "", str(Path(test).parent))
    rng = np.random.default_rng(seed)
    model = onnx.parser.parse_model(
        '<opset_import: ["" : 21]> m (float A, float B) => (float Y) { Y = MatMul (A, B) }'
    )

    def padded(array: np.ndarray) -> np.ndarray:
        return np.pad(array.astype(np.float32).ravel(), PAD)[PAD:-PAD].reshape(array.shape)

    for _ in range(SHAPES):
        m, n, k = rng.integers(1, LARGEST + 1, 3)
        a, b = padded(rng.standard_normal((m, k))), padded(rng.standard_normal((k, n)))
        exact = a.astype(np.float64)
        operands, expected = {
            "Relu": ([a], np.maximum(exact, 0)),
            "Softmax": ([a], np.exp(exact) / np.exp(exact).sum(1, keepdims=True)),
            "MatMul": ([a, b], exact @ b),
        }[bound.test.operator]
        kernel = Launcher(backend.device_for(bound, place, model, origin), PLACEMENTS[1], {})
        bound.launch(kernel, *operands, got := padded(np.zeros_like(expected)))
        if not np.allclose(got, expected, rtol=TOLERANCE, atol=TOLERANCE):
            raise SystemExit(1)


def faults(folder: Path, asked: argparse.Namespace) -> None:
    seed, chosen = asked.seed, [fault for fault in FAULTS if asked.k in fault[1]]
    for file in dict.fromkeys(fault[0] for fault in chosen):
        if not is_allclose(planted(folder, file), file, seed):
            raise SystemExit(f"the right {file} fails allclose")
    ours = theirs = 0
    for file, name, old, new in chosen:
        test = planted(folder, file, old, new)
        found, is_close = verdicts(test, file, f"--scan-seed={seed}"), is_allclose(test, file, seed)
        ours, theirs = ours + bool(found), theirs + (not is_close)
        row = f"{file:22}{name:45}{(found or ['MISSED'])[0]:10}{'missed' if is_close else 'caught'}"
        print(row, flush=True)
    print(f"Of {len(chosen)} faults, KernelTest caught {ours}, and allclose {theirs}.")


def right_kernels(folder: Path, asked: argparse.Namespace) -> None:
    for file in TESTS:
        fewer = [f"--scan-examples={asked.programs}"] * bool(asked.programs)
        seeds = (f"--scan-seed={asked.seed + n}" for n in range(5))
        runs = [verdicts(planted(folder, file), file, seed, *fewer) for seed in seeds]
        print(f"{file} passed on {runs.count([])} of {len(runs)} seeds.", flush=True)


def speed(folder: Path, asked: argparse.Namespace) -> None:
    """In turns, as a shared machine changes its pace."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    relu = "examples/relu"
    tests = {"host": "op_tests/test_activations.py::TestRelu", "x86": relu, "arm": relu}
    programs, seconds = Counter(), Counter()
    for table in ("host", "x86", "arm", "x86", "host", "host", "x86"):
        options = f"--place={table}-fp32-nchw-t1", f"--scan-examples={asked.programs or 2000}"
        command = *PYTEST, str(ROOT / tests[table]), *options, "--scan-out=autoscan-out"
        seconds[table] += cpu_seconds(folder, *command)[0]
        programs += programs_in(folder)
    rates = {table: programs[table] / seconds[table] for table in tests}
    for table, rate in rates.items():
        print(f"{table}: {rate:.0f} programs per CPU second, {rate / rates['host']:.2f} of host's")


def main() -> None:
    parts = {"faults": faults, "right": right_kernels, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*parts, "allclose"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", default="", help="only the faults that have this in their name")
    parser.add_argument("--programs", type=int, help="for each run of a right kernel")
    parser.add_argument("--of", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part == "allclose":
        return allclose(*arguments.of, arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        for name in [arguments.part] if arguments.part else parts:
            parts[name](Path(folder), arguments)
    return None


if __name__ == "__main__":
    main()
