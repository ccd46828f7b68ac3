"""What is folded into matrix products."""

from autoscan import DataLayoutType, OrtPassTest, PrecisionType, TargetType, TvmPassTest


class TestMatMulAddOnOrt(OrtPassTest):
    pattern = "matmul_add"
    passes = ["MatMulAddFusion"]
    op_list = ["Gemm"]
    exact_ops = False  # a batch is reshaped into rows


class TestMatMulAddOnTvm(TvmPassTest):
    pattern = "matmul_add"
    passes = ["FuseOps"]
    op_list = ["fused_matmul_add"]


class TestMatMulScaleOnOrt(OrtPassTest):
    pattern = "matmul_scale"
    passes = ["MatMulScaleFusion"]
    op_list = ["FusedMatMul"]


class TestMatMulBatchNormOnOrt(OrtPassTest):
    pattern = "matmul_batch_norm"
    passes = ["MatMul_BatchNormalization_Fusion"]
    op_list = ["Gemm"]


class TestTransposeIntoMatMulOnOrt(OrtPassTest):
    pattern = "transpose_matmul"
    passes = ["MatmulTransposeFusion"]
    op_list = ["FusedMatMul"]


class TestTransposeIntoMatMulOnTvm(TvmPassTest):
    pattern = "transpose_matmul"
    passes = ["FuseTransposeMatmul"]
    op_list = ["NT_matmul"]


class TestTransposeIntoGemmOnOrt(OrtPassTest):
    pattern = "transpose_gemm"
    passes = ["GemmTransposeFusion"]
    op_list = ["Gemm"]


class TestGemmActivationOnOrt(OrtPassTest):
    pattern = "gemm_activation"
    passes = ["GemmActivationFusion"]
    op_list = ["FusedGemm"]


class TestGemmSumOnOrt(OrtPassTest):
    pattern = "gemm_sum"
    passes = ["GemmSumFusion"]
    op_list = ["Gemm"]


class TestParallelMatMulsOnTvm(TvmPassTest):
    pattern = "parallel_matmuls"
    passes = ["CombineParallelMatmul"]
    op_list = ["*matmul*", "*split*"]
    exact_ops = False


class TestMatMulOrderOnTvm(TvmPassTest):
    """The kernels are the same in either order, so only the result is checked."""

    pattern = "low_rank_matmul"
    passes = ["AdjustMatmulOrder"]


class TestMatMulSumOnTvm(TvmPassTest):
    """MatMul, a bias or none, and the sum of N more tensors, in one kernel. fp16 gives fp32."""

    pattern = "matmul_sum"
    passes = ["FuseOps"]
    op_list = ["fused_*matmul*_add*"]
    exact_ops = False  # transposing and packing the operands may be kernels of their own

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        cpus, fp16 = [TargetType.X86, TargetType.ARM], PrecisionType.FP16
        fractal = [DataLayoutType.FractalZN, DataLayoutType.FractalZZ, DataLayoutType.FractalNZ]
        self.enable_testing_on_place(cpus, fp16, [*fractal, DataLayoutType.NCHW])
        self.enable_testing_on_place([*cpus, TargetType.OpenCL], PrecisionType.FP32)
