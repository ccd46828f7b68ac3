"""The driver that a table names."""

from pathlib import Path

from autoscan.backends.opencl import devices
from autoscan.backends.tools.opencl import ADVICE, find_driver
from autoscan.errors import UsageError, suggest
from autoscan.places import Table


def vendors_of(table: Table) -> str:
    """A value for OCL_ICD_VENDORS."""
    driver = table.settings["driver"]
    if (name := driver.strip().lower()) in ADVICE:
        if not (found := find_driver(name)):
            raise devices.NoDevice(ADVICE[name])
        return found
    path = table.folder / Path(driver).expanduser()
    if not driver or not path.exists():
        raise UsageError(
            f"[{table.name}] driver: {driver!r} is no driver's name and no path. "
            + suggest(driver, ADVICE)
        )
    return str(path)
