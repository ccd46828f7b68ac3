import math

import numpy as np

from autoscan import KernelTest, OpenClKernel

TILE = 16


class TestSoftmax(KernelTest):
    operator = "Softmax"  # launch takes no `axis`, so it is always the last
    kernel = OpenClKernel("softmax.cl", "softmax")

    def launch(self, kernel, x, y):
        rows, columns = math.prod(x.shape[:-1]), x.shape[-1]
        kernel(x, y, np.int32(columns), global_size=rows * TILE, local_size=TILE)
