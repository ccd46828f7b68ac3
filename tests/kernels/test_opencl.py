"""OpenClKernel, on the driver that is installed and under Oclgrind."""

import pytest

SOURCE = """
#include "relu.h"
__kernel void unguarded(__global const float *x, __global float *y, int n) {
  int i = get_global_id(0);
  y[i] = R(x[min(i, n - 1)]);
}
__kernel void racy(__global const float *x, __global float *y, int n, __local float *tile) {
  int i = get_global_id(0), id = get_local_id(0);
  tile[id] = i < n ? x[i] : 0;
  float neighbour = tile[id ? id - 1 : 0];
  if (i < n) y[i] = id ? R(tile[id]) : R(neighbour);
  tile[id] = neighbour;
}
__kernel void vectors(__global const float *x, __global float *y, int n) {
  int i = get_global_id(0);
  if (4 * i + 4 <= n) ((__global float4 *)y)[i] = R(((__global const float4 *)x)[i]);
  else for (int j = 4 * i; j < n; j++) y[j] = R(x[j]);
}
"""
TESTS = """
import numpy as np
import pyopencl as cl
from autoscan import KernelTest, OpenClKernel

class TestUnguarded(KernelTest):
    operator = "Relu"
    kernel = OpenClKernel("k.cl", "unguarded")
    def launch(self, kernel, x, y):
        kernel(x, y, np.int32(x.size), global_size=-(-x.size // 8) * 8, local_size=8)

class TestRacy(TestUnguarded):
    kernel = OpenClKernel("k.cl", "racy")
    def launch(self, kernel, x, y):
        groups = -(-x.size // 8)
        kernel(x, y, np.int32(x.size), cl.LocalMemory(32), global_size=groups * 8, local_size=8)

class TestVectors(TestUnguarded):
    kernel = OpenClKernel("k.cl", "vectors")
    def launch(self, kernel, x, y):
        kernel(x, y, np.int32(x.size), global_size=(-(-x.size // 4),))

class TestBroken(TestUnguarded): kernel = OpenClKernel("broken.cl", "relu")

class TestNoSize(TestUnguarded):
    def launch(self, kernel, x, y):
        kernel(x, y, np.int32(x.size))

class TestWideCount(TestUnguarded):
    def launch(self, kernel, x, y):
        kernel(x, y, np.int64(x.size), global_size=x.size)
"""
BOTH = pytest.mark.parametrize("table", ["opencl", "opencl.oclgrind"])


@pytest.fixture(scope="module")
def run(scan):
    pytest.importorskip("pyopencl")
    files = {
        "k.cl": SOURCE,
        "relu.h": "#define R(v) ((v) < 0 ? 0 : (v))",
        "broken.cl": "__kernel void relu(__global float *x) {\n x[0] = zero; }",
        "test_k.py": TESTS,
    }
    chosen = "not (Racy and not oclgrind) and not ((NoSize or WideCount) and oclgrind)"
    options = ["--scan-examples=12", "--scan-shrink-seconds=0", "-k", chosen]
    return scan(files, *options)


@BOTH
def test_an_overrun_is_named(run, table):
    _, report, facts = run.failure("TestUnguarded", table)
    assert "unguarded wrote" in report
    assert "bytes past the end of y" in report
    assert facts["repro"] == "nothing"


def test_oclgrind_finds_a_race_that_gives_the_right_result(run):
    report = run.failure("TestRacy", "opencl.oclgrind")[1]
    assert "data race" in report
    assert "tile[id" in report
    assert "data race" in run.replay("TestRacy", "opencl.oclgrind").stderr


@BOTH
def test_a_pointer_to_a_vector_is_aligned_as_any_driver_would(run, table):
    run.passed("TestVectors", table)


@BOTH
def test_the_compiler_has_its_say(run, table):
    reason = run.usage_error("TestBroken", table)
    assert "broken.cl does not compile" in reason
    assert "undeclared identifier 'zero'" in reason


def test_a_launch_that_does_not_fit_is_no_verdict(run):
    assert "global_size=" in run.usage_error("TestNoSize", "opencl")
    assert "int n), and launch gave it" in run.usage_error("TestWideCount", "opencl")
