"""Why the reference may have no result. Any other exception is a bug of ours, and fails the run."""


class ReferenceFailure(Exception):
    """The program is invalid, or `onnx.reference` cannot compute it."""


class OverLimit(ReferenceFailure):
    """The program is too slow or too large for the reference."""


def failure_of(op_type: str, error: BaseException) -> ReferenceFailure:
    cause = error.__cause__ or error
    said = str(cause).partition("\n")[0][:200]
    return ReferenceFailure(f"the reference failed on {op_type}: {type(cause).__name__}: {said}")
