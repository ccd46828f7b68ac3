"""A place: target × precision × layout × threads."""

import enum
import numbers
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from autoscan.errors import UsageError, suggest

MAX_THREADS = 256


class _Axis(enum.Enum):
    @classmethod
    def parse(cls, value: object) -> Self:
        """A member, or its name in any letter case."""
        if isinstance(value, cls):
            return value
        if isinstance(value, str):
            for member in cls:
                if member.value == value.strip().lower():
                    return member
        raise UsageError(
            f"{value!r} is no {cls.__name__}. {suggest(value, (m.value for m in cls))}"
        )

    def __str__(self) -> str:
        return str(self.value)


class TargetType(_Axis):
    """Where a program runs. `Host` is ONNX Runtime, and `NNAdapter` any plug-in's device."""

    Host = "host"
    X86 = "x86"
    ARM = "arm"
    OpenCL = "opencl"
    Metal = "metal"
    CUDA = "cuda"
    NNAdapter = "nnadapter"


class PrecisionType(_Axis):
    """The type of the tensors that name none. `Any` stands for fp32."""

    FP16 = "fp16"
    BF16 = "bf16"
    FP32 = "fp32"
    FP64 = "fp64"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    BOOL = "bool"
    Any = "any"

    @property
    def dtype_name(self) -> str:
        """numpy's name for it; bfloat16 comes from ml_dtypes."""
        floats = {"fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}
        return "float32" if self.value in ("fp32", "any") else floats.get(self.value, self.value)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype_name


class DataLayoutType(_Axis):
    """How the backend stores tensors. `Any` stands for nchw; no backend has Metal's."""

    NCHW = "nchw"
    NHWC = "nhwc"
    NCHW4c = "nchw4c"
    NC1HWC0 = "nc1hwc0"
    FractalZN = "fractalzn"
    FractalZZ = "fractalzz"
    FractalNZ = "fractalnz"
    ImageDefault = "imagedefault"
    ImageFolder = "imagefolder"
    MetalTexture2DArray = "metaltexture2darray"
    Any = "any"


@dataclass(frozen=True)
class Place:
    """A target, a precision, a layout and a thread count. `None` stands for fp32 and nchw."""

    target: TargetType
    precision: PrecisionType = PrecisionType.FP32
    layout: DataLayoutType = DataLayoutType.NCHW
    threads: int = 1
    variant: str | None = None

    def __post_init__(self) -> None:
        precision = PrecisionType.parse("any" if self.precision is None else self.precision)
        layout = DataLayoutType.parse("any" if self.layout is None else self.layout)
        normal = {
            "target": TargetType.parse(self.target),
            "precision": PrecisionType.FP32 if precision is PrecisionType.Any else precision,
            "layout": DataLayoutType.NCHW if layout is DataLayoutType.Any else layout,
            "threads": thread_count(self.threads),
        }
        for name, value in normal.items():
            object.__setattr__(self, name, value)

    @cached_property
    def table(self) -> str:
        """The name of its table in places.toml."""
        return f"{self.target}.{self.variant}" if self.variant else str(self.target)

    @cached_property
    def id(self) -> str:
        return f"{self.table}-{self.precision}-{self.layout}-t{self.threads}"

    def __str__(self) -> str:
        return self.id

    @classmethod
    def parse(cls, text: str) -> "Place":
        """From an id, such as x86-fp32-nchw-t1."""
        found = re.fullmatch(r"(\w+)(?:\.(\w+))?-(\w+)-(\w+)-t(\d{1,9})", text.strip().lower())
        if not found:
            raise UsageError(f"{text!r} is no place id. One looks like x86-fp32-nchw-t1.")
        target, variant, precision, layout, threads = found.groups()
        return cls(
            TargetType.parse(target),
            PrecisionType.parse(precision),
            DataLayoutType.parse(layout),
            int(threads),
            variant,
        )


def thread_count(value: object) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        count = int(value)
        if 1 <= count <= MAX_THREADS:
            return count
    raise UsageError(f"thread must be a whole number from 1 to {MAX_THREADS}, not {value!r}.")
