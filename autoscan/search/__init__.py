"""Choosing the programs to check, for scans and campaigns alike."""
