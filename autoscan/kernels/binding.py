"""A test's kernel, with the files and the `launch` that the test gives it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from autoscan.errors import UsageError
from autoscan.kernels.kinds import SourceKernel, TirKernel
from autoscan.kernels.parameters import Parameters
from autoscan.kernels.python import call_for_results, call_with_results


class Binding:
    def __init__(self, test: Any) -> None:
        self.test, self.kernel = test, test.kernel
        kernel, launch = test.kernel, getattr(test, "launch", None)
        owners = (each for each in type(test).__mro__ if vars(each).get("kernel") is kernel)
        self.folder = Path(inspect.getfile(next(owners, type(test)))).absolute().parent
        self.sources = [self.folder / path for path in getattr(kernel, "paths", ())]
        if missing := next((path for path in self.sources if not path.is_file()), None):
            raise UsageError(f"The kernel's source {missing} does not exist.")
        self.launch: Callable[..., Any]
        if isinstance(kernel, TirKernel):
            if launch:
                raise UsageError("A TirKernel takes no launch: it gets the operands and results.")
            self.launch = call_with_results
            self.parameters = Parameters(
                kernel.name, kernel.function, gets_results=True, own=["dtype"]
            )
        elif launch:
            self.launch, self.parameters = launch, Parameters("launch", launch, is_launch=True)
        elif isinstance(kernel, SourceKernel):
            raise UsageError("The test must define launch(self, kernel, *operands, *results).")
        else:
            self.launch = call_for_results
            self.parameters = Parameters(kernel.name, kernel.function)
