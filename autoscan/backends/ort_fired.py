"""Which of ONNX Runtime's optimisers changed a model. Only its log says so."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import onnx

from autoscan.backends.ort_passes import RULES, SWITCHES
from autoscan.backends.ort_session import open_session

_LINE = re.compile(rb"GraphTransformer (\S+) modified: (\d)")
_ALL_RULES = "_RuleBasedTransformer"  # the one name that the log has for the rules of a level
# These act only for another provider, or on a session option that is no optimisation.
_NOT_ON_THE_CPU = """
    BiasDropoutFusion BiasSoftmaxFusion GroupQueryAttentionFusion GroupQueryAttentionPreNormFusion
    MatMulActivationFusion SwiGluFusion RocmBlasAltImpl MemcpyTransformer
    FreeDimensionOverrideTransformer
"""


def trivial_model(ir_version: int = 8, opset: int = 17) -> bytes:
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    text = f"{header} g (float[1] x) => (float[1] y) {{ y = Neg(x) }}"
    return onnx.parser.parse_model(text).SerializeToString()


@functools.cache
def transformers() -> tuple[str, ...]:
    """Those that the installed release runs, in their order."""
    logged = _logged(trivial_model(), {"switches": list(SWITCHES.values())})
    return tuple(dict.fromkeys(name for name, _ in logged if _ALL_RULES not in name))


def optimisers_on_the_cpu() -> list[str]:
    return [name for name in (*RULES, *transformers()) if name not in _NOT_ON_THE_CPU.split()]


def fired(model: bytes, settings: Mapping[str, Any]) -> tuple[str, ...]:
    """In sessions of their own, since a crash must leave its last words in the worker's log."""
    names = dict.fromkeys(name for name, changed in _logged(model, settings) if changed)
    rules = []
    if any(_ALL_RULES in name for name in names):
        for rule, needed in RULES.items():
            # An operator's name is in the model's bytes, in whichever subgraph or function.
            may_fire = all(any(op.encode() in model for op in group) for group in needed)
            if may_fire and rule not in settings["disabled"]:
                alone = {**settings, "disabled": [*settings["disabled"], *RULES.keys() - {rule}]}
                if any(_ALL_RULES in name and changed for name, changed in _logged(model, alone)):
                    rules.append(rule)
    return (*rules, *(name for name in names if _ALL_RULES not in name))


def _logged(model: bytes, settings: Mapping[str, Any]) -> list[tuple[str, bool]]:
    with _stderr_in_a_file() as log:
        with contextlib.suppress(Exception):  # what fired up to there is in the log
            open_session(model, 1, verbose=True, **settings)
        log.seek(0)
        return [(name.decode(), changed == b"1") for name, changed in _LINE.findall(log.read())]


@contextlib.contextmanager
def _stderr_in_a_file() -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile(buffering=0) as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
