"""The former home of these names. Import them from `autoscan.records`."""

from autoscan.records import DEFAULT_OUT, Record, ResultsFile
from autoscan.records.output import invalidate
from autoscan.records.stored import plain

__all__ = ["DEFAULT_OUT", "Record", "ResultsFile", "invalidate", "plain"]
