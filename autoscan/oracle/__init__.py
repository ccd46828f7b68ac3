"""What a program must give, how closely, and who is right when a backend disagrees."""

from autoscan.oracle.arbitration import arbitrate
from autoscan.oracle.budget import Limits
from autoscan.oracle.comparison import compare, settle
from autoscan.oracle.reference import Reference
from autoscan.oracle.results import Comparison, Difference, Expectation, Symptom, Tolerance

__all__ = [
    "Comparison",
    "Difference",
    "Expectation",
    "Limits",
    "Reference",
    "Symptom",
    "Tolerance",
    "arbitrate",
    "compare",
    "settle",
]
