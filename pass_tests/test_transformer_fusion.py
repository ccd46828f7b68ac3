"""The fusions on which every transformer runs."""

from dataclasses import replace

from hypothesis import reject

from autoscan import OrtPassTest
from autoscan.ops import Choices, DoesNotFit
from autoscan.ops.exported import all_blocks
from autoscan.ops.patterns.symbols import leading_axes, with_open_sizes


class BertTest(OrtPassTest):
    """ONNX Runtime knows these blocks up to opset 12, and with dynamic axes."""

    block = ""
    must_fire = True

    def sample_program_configs(self, draw):
        choices, block = Choices(draw), replace(all_blocks()[self.block], opsets=(12,))
        try:
            program = block.draw_program(draw, self.place.precision, near=choices.chance(0.8))
        except DoesNotFit:
            reject()
        return program if program.sizes else with_open_sizes(program, leading_axes(choices))

    def test(self):
        self.run_and_statis(max_examples=150)


class TestAttentionOnOrt(BertTest):
    block = "encoder_attention"
    passes = ["AttentionFusion"]


class TestEmbeddingsOnOrt(BertTest):
    block = "embeddings"
    passes = ["EmbedLayerNormFusion"]


class TestBiasIntoSkipLayerNormOnOrt(OrtPassTest):
    pattern = "add_before_skip_layer_norm"
    passes = ["BiasSkipLayerNormFusion"]
    op_list = ["MatMul", "SkipLayerNormalization"]


class TestBiasIntoFourBitMatMulOnOrt(OrtPassTest):
    pattern = "four_bit_matmul_add"
    passes = ["MatMulNBitsFusion"]
    op_list = ["MatMulNBits"]
