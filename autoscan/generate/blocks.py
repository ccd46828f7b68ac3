"""Programs from the blocks that exporters write."""

import contextlib

from hypothesis import reject

from autoscan.generate.symbolic import with_symbols
from autoscan.ops import Choices, DoesNotFit
from autoscan.ops.choices import Draw
from autoscan.ops.exported import all_blocks
from autoscan.ops.patterns.symbols import leading_axes, with_open_sizes
from autoscan.places import PrecisionType
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig


def draw_block(
    draw: Draw, name: str, precision: PrecisionType, *, near: bool = False
) -> ProgramConfig:
    """One that reads its tensors' sizes often has symbolic ones, and runs on several."""
    choices = Choices(draw)
    with contextlib.suppress(DoesNotFit):
        program = (block := all_blocks()[name]).draw_program(draw, precision, near=near)
        program.tags = (*program.tags, CUT_TO_SHRINK)
        reads_sizes = any(op.type == "Shape" for op in program.ops)
        # To find other valid sizes takes several runs of the reference, which is slow on a layer.
        if choices.chance(0.75 if block.is_about_sizes else 0.25 if reads_sizes else 0.05):
            return with_symbols(draw, program, precision)
        # ONNX Runtime fuses an attention only then: with fixed sizes, other fusions come first.
        has_dynamic_axes = not program.sizes and choices.chance(0.6)
        return with_open_sizes(program, leading_axes(choices)) if has_dynamic_axes else program
    return reject()
