"""The former home of these names. Import them from `autoscan.records`."""

from autoscan.records import StoredRun as Run
from autoscan.records import load_run

__all__ = ["Run", "load_run"]
