"""FusePassAutoScanTest."""

from autoscan.testing.base import AutoScanTest


class FusePassAutoScanTest(AutoScanTest):
    """A test of graph passes: name them in `run_and_statis(passes=…)`."""
