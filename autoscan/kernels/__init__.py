"""Hand-written kernels as a backend, and the programs that suit them.

A failure's repro.py is put together from the source of `launching`, `guards`, `c`, `prototypes`,
`arm`, `opencl`, `python` and `tir`. So these import only names from autoscan, never a module.
"""
