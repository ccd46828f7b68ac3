"""Checking whole models, for `check`, `precision` and model tests."""
