"""Add `--place 'arm.sve*'` for a whole run at each vector length."""

import numpy as np

from autoscan import CKernel, KernelTest, TargetType


class TestNeonGemm(KernelTest):
    operator = "MatMul"
    kernel = CKernel("gemm_neon.c", "gemm")

    def __init__(self):
        self.enable_testing_on_place(TargetType.ARM)

    def is_program_valid(self, program_config, predictor_config):
        return all(len(tensor.shape) == 2 for tensor in program_config.inputs.values())

    def launch(self, kernel, a, b, c):
        (m, k), n = a.shape, b.shape[1]
        kernel(a, b, c, np.int32(m), np.int32(n), np.int32(k))


class TestSveGemm(TestNeonGemm):
    kernel = CKernel("gemm_sve.c", "gemm", flags="-march=armv8.2-a+sve")
