"""Programs from the blocks that exporters write."""

import contextlib

from hypothesis import reject

from autoscan.generate.symbolic import with_symbols
from autoscan.ops import Choices, DoesNotFit
from autoscan.ops.choices import Draw
from autoscan.ops.exported import all_blocks
from autoscan.places import PrecisionType
from autoscan.programs.config import CUT_TO_SHRINK, ProgramConfig


def draw_block(
    draw: Draw, name: str, precision: PrecisionType, *, near: bool = False
) -> ProgramConfig:
    """One that reads its tensors' sizes mostly has symbolic ones."""
    with contextlib.suppress(DoesNotFit):
        program = (block := all_blocks()[name]).draw_program(draw, precision, near=near)
        program.tags = (*program.tags, CUT_TO_SHRINK)
        reads_sizes = block.is_about_sizes or any(op.type == "Shape" for op in program.ops)
        if Choices(draw).chance(0.75 if reads_sizes else 0.2):
            return with_symbols(draw, program, precision)
        return program
    return reject()
