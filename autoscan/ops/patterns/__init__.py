"""Small graphs that optimisers look for, and their near misses."""

from autoscan.ops.patterns.builder import PatternBuilder
from autoscan.ops.patterns.near_misses import in_surroundings, is_near_miss, near_miss
from autoscan.ops.patterns.registry import Pattern, all_patterns, every_pattern, pattern, pattern_of

__all__ = [
    "Pattern",
    "PatternBuilder",
    "all_patterns",
    "every_pattern",
    "in_surroundings",
    "is_near_miss",
    "near_miss",
    "pattern",
    "pattern_of",
]
