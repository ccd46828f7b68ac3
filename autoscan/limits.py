"""Limits on what users hand in. They lie well above real use; docs/limits.md lists them."""

from pathlib import Path

from autoscan.errors import UsageError

TENSOR_BYTES = 4 << 30
TENSOR_RANK = 32
NODES = 100_000
NESTING = 16
LOOP_ITERATIONS = 100_000
MODEL_FILE_BYTES = 2 << 30
WHOLE_MODEL_BYTES = (2 << 30) - (16 << 20)  # a larger model is checked part by part
JSON_INPUT_BYTES = 256 << 20
TEXT_MODEL_BYTES = 64 << 20
SETTINGS_FILE_BYTES = 8 << 20


def require_at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise UsageError(f"{what} is {amount:,}, over the limit of {limit:,}.")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file.")
        require_at_most(path.stat().st_size, limit, f"The size of {path} in bytes")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, limit: int = SETTINGS_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
