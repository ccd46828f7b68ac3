"""Blocks of models, node for node as exporters write them."""

from autoscan.ops.exported.builder import Block, all_blocks

__all__ = ["Block", "all_blocks"]
