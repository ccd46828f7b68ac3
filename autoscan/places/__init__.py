"""Places, and which of them this machine runs."""

from autoscan.places.config import Config, Table, load_config
from autoscan.places.place import DataLayoutType, Place, PrecisionType, TargetType
from autoscan.places.selection import Selection

__all__ = [
    "Config",
    "DataLayoutType",
    "Place",
    "PrecisionType",
    "Selection",
    "Table",
    "TargetType",
    "load_config",
]
