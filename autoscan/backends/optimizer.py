"""An ONNX-to-ONNX optimiser, as a device. It runs nothing: engine/rewrites.py judges its model."""

import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from autoscan.backends.protocol import (
    CONTROL,
    Backend,
    BuildOptions,
    Evidence,
    PlainCall,
    Run,
    Unsupported,
)
from autoscan.errors import UsageError
from autoscan.places import DataLayoutType, Place, Table
from autoscan.programs.models import lacks_rank, types_in
from autoscan.values import Feeds

# Their recorded issues apply to any table that calls them.
_PACKAGED = ("onnxscript", "onnxsim", "onnxslim")
_FED = "fed = {x.name: inputs[x.name] for x in rewritten.graph.input if x.name in inputs}\n"
_ON_THE_REFERENCE = _FED + "outputs = ReferenceEvaluator(rewritten).run(None, fed)"
_ON_THE_RUNTIME = _FED + (
    "plain = onnxruntime.SessionOptions()\n"
    "plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL\n"
    "outputs = onnxruntime.InferenceSession(rewritten.SerializeToString(), plain).run(None, fed)"
)
_REFERENCE = "from onnx.reference import ReferenceEvaluator"
_NO_TELEMETRY = 'import os\nos.environ["ORT_DISABLE_TELEMETRY"] = "1"'
_INTERFACE = """\
def interface(model):
    weights = {weight.name for weight in model.graph.initializer}
    fed = [x for x in model.graph.input if x.name not in weights]
    types = [(x.name, x.type.tensor_type.elem_type) for x in (*fed, *model.graph.output)]
    return types, [[d.dim_value for d in x.type.tensor_type.shape.dim] for x in fed]

before = interface(model)
promised = [[d.dim_value for d in y.type.tensor_type.shape.dim] for y in model.graph.output]
"""
_STILL_VALID = """
assert interface(rewritten) == before, interface(rewritten)
for old, y in zip(promised, rewritten.graph.output):
    new = [d.dim_value for d in y.type.tensor_type.shape.dim] or old  # 0 for an open size
    assert not old or len(new) == len(old) and all(a == b or not a * b for a, b in zip(old, new)), y
onnx.checker.check_model(rewritten, full_check=True)"""
_AS_DECLARED = """
for x, y in zip(rewritten.graph.output, outputs):
    for d, size in zip(x.type.tensor_type.shape.dim, getattr(y, "shape", ())):
        assert d.dim_value == size or not d.HasField("dim_value"), (x, y.shape)"""


class OptimizerBackend(Backend):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._path: str = table.settings["optimizer"]
        self._options = dict(table.settings["options"])
        self._package = self._path.replace(":", ".").partition(".")[0]
        self._problem: str | None = None
        if self._package in _PACKAGED:
            self.name = self._package
            self.distributions = (self._package,)
        try:
            self._function = pkgutil.resolve_name(self._path)
        except Exception as error:
            self._problem = f"cannot import {self._path}: {type(error).__name__}: {error}"
            if self.name:
                self._problem += "; pip install 'autoscan-matrix[optimizers]'"
        else:
            if not callable(self._function):
                self._problem = f'{self._path} is no function: write "module:function"'

    def version(self) -> str:
        return str(getattr(sys.modules.get(self._package), "__version__", "0")).removeprefix("v")

    def why_unavailable(self, place: Place) -> str | None:
        return self._problem and f"{self._problem} (optimizer of [{self.table.name}])"

    def is_emulated(self) -> bool:
        return True

    def optional_passes(self, options: BuildOptions) -> Sequence[Any]:
        return ()

    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> "Rewritten":
        before = _operators(model)  # the function may change the model in place
        has_precision = place.precision.dtype_name in types_in(model)
        rewritten = self._rewrite(model)
        fallback = {}
        if place.layout is not DataLayoutType.NCHW:
            fallback["layout"] = "an ONNX model has no layout"
        if options.passes and not options.report_ops:
            fallback["passes"] = "an optimiser runs as a whole, and no op_list shows that they ran"
        left = _operators(rewritten)
        facts = {"operators": left, CONTROL: {"onnx_ops": before, "native_ops": before}}
        idle = ("threads",) if has_precision else ("threads", "precision")
        evidence = Evidence(fallback, idle, facts, left, left)
        return Rewritten(replace(evidence, rewritten=rewritten.SerializeToString()))

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> Sequence[PlainCall]:
        imports, build = self._source()
        return [
            PlainCall("", f"{_REFERENCE}\n{imports}", build, _ON_THE_REFERENCE, is_bare=True),
            PlainCall("", f"{imports}\nimport onnxruntime", build, _ON_THE_RUNTIME, is_bare=True),
        ]

    def repro_source(self, place: Place, options: BuildOptions) -> PlainCall:
        imports, build = self._source()
        checked = _INTERFACE + build + _STILL_VALID
        return PlainCall("", f"{_REFERENCE}\n{imports}", checked, _ON_THE_REFERENCE + _AS_DECLARED)

    def _source(self) -> tuple[str, str]:
        """The imports of a script, and the statements that give `rewritten`."""
        module, _, name = self._path.rpartition(":" if ":" in self._path else ".")
        path = "" if self.name else f"import sys\nsys.path.append({str(self.table.folder)!r})\n"
        imports = f"{_NO_TELEMETRY}\n{path}import {module}"  # many load ONNX Runtime
        keywords = "".join(f", {key}={value!r}" for key, value in self._options.items())
        return imports, (
            f"result = {module}.{name}(model{keywords})\n"
            "rewritten = result[0] if isinstance(result, tuple) else result"
        )

    def _rewrite(self, model: onnx.ModelProto) -> onnx.ModelProto:
        unranked = [output.name for output in model.graph.output if lacks_rank(output)]
        try:
            result = self._function(model, **self._options)
        except NotImplementedError as error:
            raise Unsupported(f"NotImplementedError: {error}") from error
        except Exception as error:
            # Runtimes take such a model, but ONNX's checker does not, and so need no optimiser.
            if unranked and "Field 'shape' of 'type' is required" in str(error):
                raise Unsupported(f"it needs a rank for the output {unranked[0]}") from error
            # A pass manager wraps whatever its passes raise, and its one message hides the causes.
            cause: BaseException = error
            while isinstance(cause.__cause__, Exception):
                cause = cause.__cause__
            raise cause from None
        rewritten = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(rewritten, onnx.ModelProto):
            raise UsageError(
                f"{self._path}, the optimizer of [{self.table.name}], must return an "
                f"onnx.ModelProto, not {type(rewritten).__name__}."
            )
        return rewritten


@dataclass(frozen=True)
class Rewritten:
    evidence: Evidence

    def run(self, inputs: Feeds, threads: int) -> Run:
        return Run([], self.evidence)


def _operators(model: onnx.ModelProto) -> tuple[str, ...]:
    """A Constant is one of two ways to write a weight, and no work."""
    return tuple(node.op_type for node in model.graph.node if node.op_type != "Constant")
