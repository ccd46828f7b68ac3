import pytest

from autoscan import KernelTest, TirKernel

pytest.importorskip("tvm")

from tvm import s_tir, te


def matmul(a_shape, b_shape):
    (m, k), (_, n) = a_shape, b_shape
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    p = te.reduce_axis((0, k), name="p")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, p] * b[p, j], axis=p), name="C")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, c]))
    _, columns, depth = schedule.get_loops(schedule.get_sblock("C"))
    _, lanes = schedule.split(columns, [None, 8])
    schedule.reorder(depth, lanes)
    schedule.vectorize(lanes)
    return schedule


class TestMatMulSchedule(KernelTest):
    operator = "MatMul"
    kernel = TirKernel(matmul)

    def is_program_valid(self, program_config, predictor_config):
        shapes = [tensor.shape for tensor in program_config.inputs.values()]
        return all(len(shape) == 2 and 0 not in shape for shape in shapes)
