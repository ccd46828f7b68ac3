"""Checks, typed results, and the formats in which they are stored."""

from autoscan.records.failures import FailureFacts, load_facts
from autoscan.records.output import DEFAULT_OUT, ResultsFile
from autoscan.records.results import Details, Record, RunSettings, unmet_tables
from autoscan.records.runs import StoredRun, load_run

__all__ = [
    "DEFAULT_OUT",
    "Details",
    "FailureFacts",
    "Record",
    "ResultsFile",
    "RunSettings",
    "StoredRun",
    "load_facts",
    "load_run",
    "unmet_tables",
]
