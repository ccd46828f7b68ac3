"""TVM and LLVM for AArch64, on TVM's own AArch64 runtime."""

from autoscan.backends.tvm.arm.backend import ArmBackend

__all__ = ["ArmBackend"]
