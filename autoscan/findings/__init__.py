"""Verdicts, known issues and failure folders."""
