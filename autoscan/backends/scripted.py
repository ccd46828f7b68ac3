"""A backend for workers that only run scripts, so that no adapter need fit an old release."""

import onnx

from autoscan.backends.protocol import Backend, BuildOptions, Executable, Unsupported
from autoscan.places import Place


class ScriptedBackend(Backend):
    def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> Executable:
        raise Unsupported("it only runs scripts")
