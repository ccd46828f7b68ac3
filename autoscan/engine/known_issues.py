"""The matcher's earlier name."""

from autoscan.known.matcher import Matcher as IssueMatcher

__all__ = ["IssueMatcher"]
