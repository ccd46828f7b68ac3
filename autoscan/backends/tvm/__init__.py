"""The TVM backends.

`repro` copies the source of some modules, which it lists, into each failure's repro.py. They
import nothing from autoscan but names from each other.
"""
