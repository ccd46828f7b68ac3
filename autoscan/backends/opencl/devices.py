"""Choosing an OpenCL device, and a part of it for each thread count."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import pyopencl as cl


class NoDevice(Exception):
    """The driver does not offer what was asked for."""


def choose_device(platform: str = "", device: str = "") -> Any:
    """Each choice is a position from 0, a part of the name, or empty for the first there is."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise NoDevice(f"the OpenCL driver did not load ({error})") from None
    # A simulator is no default.
    platforms.sort(key=lambda each: each.name == "Oclgrind")
    devices = []
    for each in _matching("platform", platform, platforms):
        with contextlib.suppress(cl.Error):  # a driver whose hardware is gone
            devices += each.get_devices()
    return _matching("device", device, devices)[0]


def _matching(kind: str, choice: str, offered: Sequence[Any]) -> list[Any]:
    choice = choice.strip().lower()
    if choice.isdecimal():
        found = [each for position, each in enumerate(offered) if position == int(choice)]
    else:
        found = [each for each in offered if choice in each.name.lower()]
    if not found:
        names = ", ".join(f"{position}: {each.name!r}" for position, each in enumerate(offered))
        wanted = f" matches {choice!r}" if choice else " was found"
        raise NoDevice(f"no OpenCL {kind}{wanted}" + (f" (there are {names})" if names else ""))
    return found


def has_threads(device: Any) -> bool:
    """On a CPU a compute unit is a thread. Oclgrind claims to be every type of device."""
    return bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)


def parts_of(device: Any, counts: Iterable[int]) -> dict[int, Any]:
    """A sub-device for each count of compute units below the device's own, if it can be split."""
    parts = {}
    for count in counts:
        if has_threads(device) and count < device.max_compute_units:
            with contextlib.suppress(cl.Error):
                equally = [cl.device_partition_property.EQUALLY, count]
                parts[count] = device.create_sub_devices(equally)[0]
    return parts
