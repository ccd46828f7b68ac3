"""Where a table's programs run: under QEMU, on this AArch64 machine, or behind a runner."""

import shlex
import shutil
from collections.abc import Callable

from autoscan.backends.arm.connection import Connection, Route
from autoscan.backends.tools.arm import (
    QEMU_CPU,
    Server,
    Toolchain,
    find_qemu,
    find_toolchain,
    host_is_aarch64,
)
from autoscan.backends.tools.store import SetupError
from autoscan.errors import suggest
from autoscan.places import Table

SVE_BITS = (0, 128, 256, 512, 1024, 2048)
# Bits of Linux's AT_HWCAP, and from 64 on those of AT_HWCAP2.
_FEATURES = {
    "neon": 1,
    "fp16": 10,
    "dotprod": 20,
    "sve": 22,
    "i8mm": 77,
    "bf16": 78,
    "sme": 87,
    "sme2": 101,
}


def route_to(server: Server, find_runtime: Callable[[Table], list[str]], table: Table) -> Route:
    """Raises SetupError, which says what is missing."""
    return route_with(find_toolchain(server), find_runtime(table), table)


def route_with(toolchain: Toolchain, libraries: list[str], table: Table) -> Route:
    settings = table.settings
    if settings["sve_bits"] not in SVE_BITS:
        raise SetupError(f"[{table.name}] sve_bits in places.toml must be one of {SVE_BITS}")
    bits = int(settings["sve_bits"])
    if settings["runner"]:
        return Route(_runner(table), libraries, bits, toolchain.server, str(table.folder))
    if host_is_aarch64():
        return Route([toolchain.server], libraries, bits)
    command = toolchain.under_qemu(find_qemu(), settings["qemu_cpu"] or QEMU_CPU)
    return Route(command, libraries, bits)


def is_under_qemu(route: Route) -> bool:
    return any("qemu" in word for word in route.command)


def features_of(guest: Connection) -> list[str]:
    bits = guest.hwcap | guest.hwcap2 << 64
    return [name for name, bit in _FEATURES.items() if bits >> bit & 1]


def why_wrong_cpu(table: Table, guest: Connection) -> str | None:
    """A board may be of another kind than the table says."""
    present = features_of(guest)
    for key, wanted, word in (("cpu_has", True, "lacks"), ("cpu_lacks", False, "has")):
        for name in table.settings[key]:
            where = f"[{table.name}] {key} in places.toml"
            if name not in _FEATURES:
                return f"{where}: there is no feature {name!r}. {suggest(name, _FEATURES)}"
            if (name in present) != wanted:
                return f"the AArch64 CPU {word} {name}, against {where}"
    return None


def _runner(table: Table) -> list[str]:
    where, words = f"[{table.name}] runner in places.toml", list(table.settings["runner"])
    if len(words) == 1 and not (table.folder / words[0]).is_file():
        try:
            words = shlex.split(words[0]) or words
        except ValueError as error:
            raise SetupError(f"{where} is no command: {error}") from None
    program = ("/" not in words[0] and shutil.which(words[0])) or shutil.which(
        table.folder / words[0]
    )
    if not program:
        raise SetupError(f"{where} names {words[0]!r}, which is no program on this machine")
    return [str(program), *words[1:]]
