"""Typed results, and the formats in which they are stored."""
