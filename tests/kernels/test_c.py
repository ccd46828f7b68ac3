"""CKernel, on x86 and under QEMU, with planted faults."""

import pytest

SOURCE = r"""
#include <stdint.h>
#define R(v) ((v) < 0 ? 0 : (v))
#define EACH(n) for (int64_t i = 0; i < (n); i++)
#define RIGHT EACH(n) y[i] = R(x[i])
void tail(const float *x, float *y, int64_t n) { EACH(n - (n > 14 && n % 4 == 3)) y[i] = R(x[i]); }
void overrun(const float *x, float *y, int64_t n) { RIGHT; if (n) y[n + 2] = 1; }
void before(const float *x, float *y, int64_t n) { RIGHT; ((volatile float *)x)[-2]; }
void behind(const float *x, float *y, int64_t n) { RIGHT; ((volatile float *)x)[n + 3]; }
void clobber(float *x, float *y, int64_t n) { EACH(n) y[i] = x[i] = R(x[i]); }
void runaway(const float *x, float *y, int64_t n) { for (volatile float *p = y;; p++) *p = 1; }
void hang(const float *x, float *y, int64_t n) { for (;;) *(volatile float *)x; }
int aligned(const float *x, float *y, int64_t n) { RIGHT; return ((long)x | (long)y) % 32; }
double many(int a, int b, int c, int d, int e, int f, int g, signed char h, const float *x,
            float *y, float s0, double s1, float s2, float s3, float s4, float s5, float s6,
            float s7, float alpha, int64_t n) {
  EACH(n) y[i] = x[i] < 0 ? alpha * x[i] : x[i];
  return a + b + c + d + e + f + g + h + s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7;
}
"""
CXX = """
namespace ops {
template <class T> T positive(T v) { return v < 0 ? T(0) : v; }
void relu(const float* x, float* y, long n) { while (n--) *y++ = positive(*x++); }
}
"""
ASSEMBLY = """
.globl copy
#ifdef __aarch64__
copy: cbz x2, 2f
1:  ldr w3, [x0], #4
    str w3, [x1], #4
    subs x2, x2, #1
    b.ne 1b
2:  ret
#else
copy: xchg %rdi, %rsi
    mov %rdx, %rcx
    rep movsl
    ret
#endif
.section .note.GNU-stack, "", %progbits
"""
SVE = """
#include <arm_sve.h>
void relu(const float *x, float *y, long n) {
  for (long i = 0; i < n; i += 8) {
    svbool_t active = svwhilelt_b32(i, n);
    svst1(active, y + i, svmax_x(active, svld1(active, x + i), 0));
  }
}
"""
TESTS = """
import numpy as np
from autoscan import CKernel, KernelTest, PrecisionType, TargetType

class Relu(KernelTest):
    operator = "Relu"
    def launch(self, kernel, x, y):
        kernel(x, y, self.count(x))
    def count(self, x):
        return np.int64(x.size)

class OnX86(Relu):
    def __init__(self):
        self.enable_testing_on_place(TargetType.X86)

class TestTail(Relu): kernel = CKernel("k.c", "tail")
class TestOverrun(Relu): kernel = CKernel("k.c", "overrun", overread=16)
class TestBefore(Relu): kernel = CKernel("k.c", "before")
class TestBehind(OnX86): kernel = CKernel("k.c", "behind", overread=12)
class TestEntitledToRead(OnX86): kernel = CKernel("k.c", "behind", overread=16)
class TestClobber(OnX86): kernel = CKernel("k.c", "clobber")
class TestRunaway(Relu): kernel = CKernel("k.c", "runaway")
class TestCxx(Relu): kernel = CKernel("k.cc", "relu")

class TestAssembly(Relu):
    operator = "Identity"
    kernel = CKernel("k.S", "copy")

class TestUnaligned(OnX86):
    kernel = CKernel("k.c", "aligned")
    def launch(self, kernel, x, y):
        assert kernel(x, y, self.count(x)) == 0

class TestEntitledToAlignment(TestUnaligned): kernel = CKernel("k.c", "aligned", alignment=32)

class TestManyArguments(KernelTest):
    operator = "LeakyRelu"
    kernel = CKernel("k.c", "many")
    def launch(self, kernel, x, y, *, alpha):
        integers, floats = [*np.int32(range(7)), np.int8(-3)], np.float32(range(6))
        scratch = np.empty(x.size + 1, np.float32)
        total = kernel(*integers, x, scratch[1:], np.float32(0.5), np.float64(0.25), *floats,
                       np.float32(alpha), np.int64(x.size))
        assert total == 21 - 3 + 0.75 + 15
        y.flat = scratch[1:]

class TestSve(Relu):
    kernel = CKernel("sve.c", "relu", flags={TargetType.ARM: "-march=armv8.2-a+sve"})
    def __init__(self):
        self.enable_testing_on_place(TargetType.ARM)

class TestBroken(OnX86): kernel = CKernel("broken.c", "relu")
class TestMissingFile(OnX86): kernel = CKernel("nothing.c", "relu")
class TestMissingSymbol(OnX86): kernel = CKernel("k.c", "tale")

class TestTooFewArguments(OnX86):
    kernel = CKernel("k.c", "tail")
    def launch(self, kernel, x, y):
        kernel(x, y)

class TestPythonNumber(TestTooFewArguments):
    def launch(self, kernel, x, y):
        kernel(x, y, x.size)

class TestNoResult(TestTooFewArguments):
    def launch(self, kernel, x):
        pass

class TestMatricesOnly(TestTooFewArguments):
    def launch(self, kernel, x, y):
        rows, columns = x.shape
        kernel(x, y, np.int64(rows * columns))

class TestOtherType(TestTail):
    def __init__(self):
        self.enable_testing_on_place(TargetType.X86, PrecisionType.FP64)
"""
FILES = {
    "k.c": SOURCE,
    "k.cc": CXX,
    "k.S": ASSEMBLY,
    "sve.c": SVE,
    "broken.c": "void relu(float *x) { x[0] = zero; }",
    "test_k.py": TESTS,
}
BOTH = pytest.mark.parametrize("table", ["x86", "arm"])


@pytest.fixture(scope="module")
def run(scan):
    return scan(FILES, "--scan-examples=40")


@BOTH
def test_a_missed_tail_is_shrunk_and_replays_without_autoscan(run, table):
    _, report, facts = run.failure("TestTail", table)
    assert facts["verdict"] == "mismatch"
    assert "float[15] X" in report
    assert "never wrote 1 of the elements of Y" in report
    assert "Not equal to tolerance" in run.replay("TestTail", table).stderr


def test_the_script_passes_once_the_kernel_is_mended_and_outlives_its_source(run):
    source = run.folder / "k.c"
    try:
        source.write_text(SOURCE.replace("n > 14", "0"))
        assert run.replay("TestTail", "x86").returncode == 0
        source.unlink()
        assert "Not equal to tolerance" in run.replay("TestTail", "x86").stderr
    finally:
        source.write_text(SOURCE)


@BOTH
@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("TestOverrun", "overrun wrote 12 bytes past the end of y"),
        ("TestBefore", "before read 8 bytes before the start of x"),
        ("TestRunaway", "bytes past the end of y"),
    ],
)
def test_an_access_outside_a_buffer_is_named(run, table, test, said):
    _, report, facts = run.failure(test, table)
    assert (facts["verdict"], facts["repro"]) == ("crash", "nothing")
    assert said in report


def test_a_crash_replays_without_autoscan(run):
    done = run.replay("TestOverrun", "x86")
    assert done.returncode == 1
    assert "wrote 12 bytes past the end of y" in done.stderr


def test_a_kernel_gets_what_it_is_entitled_to_and_no_more(run):
    run.passed("TestEntitledToRead", "x86")
    assert "read 16 bytes past the end of x" in run.failure("TestBehind", "x86")[1]
    run.passed("TestEntitledToAlignment", "x86")
    assert "AssertionError" in run.failure("TestUnaligned", "x86")[1]


def test_inputs_must_stay_unchanged(run):
    assert "overwrote its input x" in run.failure("TestClobber", "x86")[1]


@BOTH
@pytest.mark.parametrize("test", ["TestCxx", "TestAssembly", "TestManyArguments"])
def test_right_kernels_pass(run, test, table):
    assert run.passed(test, table)["programs"] == 40


def test_the_plain_arm_place_varies_the_vector_length(run):
    assert "float[5] X" in run.failure("TestSve", "arm")[1]


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("TestBroken", ["broken.c does not compile", "zero", "undeclared"]),
        ("TestMissingFile", ["nothing.c does not exist"]),
        ("TestMissingSymbol", ["k.c exports no function 'tale'", "Did you mean 'tail'"]),
        ("TestTooFewArguments", ["tail takes (float* x, float* y, int64_t n)"]),
        ("TestPythonNumber", ["float32 array, int)", "np.int32(n)"]),
        ("TestOtherType", ["(float64 array, float64 array, int64)"]),
        ("TestNoResult", ["launch(x) does not fit Relu", "X, Y"]),
        ("TestMatricesOnly", ["launch raised ValueError at", "test_k.py", "is_program_valid"]),
    ],
)
def test_a_mistake_of_the_test_is_no_verdict(run, test, said):
    reason = run.usage_error(test, "x86")
    assert [words for words in said if words not in reason] == [], reason


def test_each_variant_has_its_own_vector_length_and_a_hang_is_a_verdict(scan):
    files = FILES | {
        "test_k.py": TESTS + 'class TestHang(OnX86): kernel = CKernel("k.c", "hang")',
        "places.toml": "[x86]\ntimeout = 2",
    }
    places = ["--place=x86", "--place=arm.*"]
    options = [
        "--scan-examples=20",
        "--scan-shrink-seconds=0",
        "-k",
        "TestHang or TestSve and not a53 and not 512",
    ]
    run = scan(files, *places, *options)
    assert run.failure("TestHang", "x86")[2]["verdict"] == "timeout"
    assert not [record for record in run.records if "ort" in record["place"]]
    run.failure("TestSve", "arm.sve128")
    run.passed("TestSve", "arm.sve256")
