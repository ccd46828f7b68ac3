"""The patterns, by family."""
