import numpy as np

from autoscan import CKernel, KernelTest


class TestRelu(KernelTest):
    operator = "Relu"
    kernel = CKernel("relu.c", "relu")

    def launch(self, kernel, x, y):
        kernel(x, y, np.int64(x.size))
