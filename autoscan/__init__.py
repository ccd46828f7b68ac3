"""Property-based tests of ONNX programs on every place that they claim to support."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoscan.errors import UsageError as UsageError
    from autoscan.generate.graphs import random_graphs as random_graphs
    from autoscan.kernels.kinds import CKernel as CKernel
    from autoscan.kernels.kinds import OpenClKernel as OpenClKernel
    from autoscan.kernels.kinds import PythonKernel as PythonKernel
    from autoscan.kernels.kinds import TirKernel as TirKernel
    from autoscan.kernels.sizes import kernel_sizes as kernel_sizes
    from autoscan.ops import operator_programs as operator_programs
    from autoscan.places import DataLayoutType as DataLayoutType
    from autoscan.places import Place as Place
    from autoscan.places import PrecisionType as PrecisionType
    from autoscan.places import TargetType as TargetType
    from autoscan.programs.cases import FixedCase as FixedCase
    from autoscan.programs.config import OpConfig as OpConfig
    from autoscan.programs.config import ProgramConfig as ProgramConfig
    from autoscan.programs.config import TensorConfig as TensorConfig
    from autoscan.programs.custom import custom_operator as custom_operator
    from autoscan.programs.data import Values as Values
    from autoscan.programs.ir import Ir as Ir
    from autoscan.testing.base import AutoScanTest as AutoScanTest
    from autoscan.testing.declaring import CxxConfig as CxxConfig
    from autoscan.testing.ignoring import IgnoreReasons as IgnoreReasons
    from autoscan.testing.ir import IrPropertyTest as IrPropertyTest
    from autoscan.testing.ir import IrTableTest as IrTableTest
    from autoscan.testing.kernels import KernelTest as KernelTest
    from autoscan.testing.operators import OperatorTest as OperatorTest
    from autoscan.testing.passes import FusePassAutoScanTest as FusePassAutoScanTest
    from autoscan.testing.passes import OrtPassTest as OrtPassTest
    from autoscan.testing.passes import TvmPassTest as TvmPassTest
    from autoscan.testing.tables import CaseTableTest as CaseTableTest

# ONNX Runtime reads it as it loads, which a plug-in or a test may make it do in any process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use: pytest loads this package in every run, also in unrelated ones.
_MODULE_OF = {
    "AutoScanTest": "testing.base",
    "CKernel": "kernels.kinds",
    "CaseTableTest": "testing.tables",
    "CxxConfig": "testing.declaring",
    "DataLayoutType": "places",
    "FixedCase": "programs.cases",
    "FusePassAutoScanTest": "testing.passes",
    "IgnoreReasons": "testing.ignoring",
    "Ir": "programs.ir",
    "IrPropertyTest": "testing.ir",
    "IrTableTest": "testing.ir",
    "KernelTest": "testing.kernels",
    "OpConfig": "programs.config",
    "OpenClKernel": "kernels.kinds",
    "OperatorTest": "testing.operators",
    "OrtPassTest": "testing.passes",
    "Place": "places",
    "PrecisionType": "places",
    "ProgramConfig": "programs.config",
    "PythonKernel": "kernels.kinds",
    "TargetType": "places",
    "TensorConfig": "programs.config",
    "TirKernel": "kernels.kinds",
    "TvmPassTest": "testing.passes",
    "UsageError": "errors",
    "Values": "programs.data",
    "custom_operator": "programs.custom",
    "kernel_sizes": "kernels.sizes",
    "operator_programs": "ops",
    "random_graphs": "generate.graphs",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'autoscan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"autoscan.{_MODULE_OF[name]}"), name)
