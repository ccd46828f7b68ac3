"""Between typed records and JSON.

The text is read and written by `json`, since msgspec refuses the lone surrogates that a file's
name or a backend's message may hold.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec

_MAX_NUMBER = 2**53  # the page's JavaScript is exact up to here
Count = Annotated[int, msgspec.Meta(ge=0, lt=_MAX_NUMBER)]
Seconds = Annotated[float, msgspec.Meta(ge=0, lt=_MAX_NUMBER)]
Decibels = Annotated[float, msgspec.Meta(gt=-_MAX_NUMBER, lt=_MAX_NUMBER)]
StoredSignature = dict[str, Any]  # as `Signature.to_json` gives it


class Stored(msgspec.Struct, kw_only=True):
    """An object of a stored format. It keeps the keys that this release does not know."""

    other: dict[str, Any] = {}

    @classmethod
    def from_json(cls, entry: Any) -> Self:
        """Raises ValueError, which names the key at fault."""
        if isinstance(entry, dict):
            known = {
                key: entry[key] for key in entry.keys() & cls.__struct_fields__ if key != "other"
            }
            entry = known | {"other": {key: entry[key] for key in entry if key not in known}}
        return msgspec.convert(entry, cls)

    def to_json(self) -> dict[str, Any]:
        entry = msgspec.to_builtins(self, enc_hook=plain, str_keys=True)
        other = entry.pop("other", {})
        return dict(other | entry)


def plain(value: Any) -> Any:
    """The value in the types that JSON and xdist can carry."""
    if isinstance(value, Stored):
        return value.to_json()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value if value is None or type(value) in (bool, int, str) else str(value)
