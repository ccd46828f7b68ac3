"""The TVM backends.

`graph`, `schedule`, `layouts`, `packed`, `tuning`, `running` and `threads` import nothing from
autoscan but each other, because `repro` copies their source into each failure's repro.py.
"""
