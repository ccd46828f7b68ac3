"""Where a table's programs run: under QEMU, on this AArch64 machine, or behind a runner."""

import shlex
import shutil

from autoscan.backends.tools.arm import (
    QEMU_CPU,
    find_qemu,
    find_runtime,
    find_toolchain,
    host_is_aarch64,
)
from autoscan.backends.tools.store import SetupError
from autoscan.backends.tvm.arm.guest import Route
from autoscan.places import Table

SVE_BITS = (0, 128, 256, 512, 1024, 2048)


def route_for(table: Table) -> Route:
    """Raises SetupError, which says what is missing."""
    settings = table.settings
    if settings["sve_bits"] not in SVE_BITS:
        raise SetupError(f"[{table.name}] sve_bits in places.toml must be one of {SVE_BITS}")
    toolchain, libraries, bits = find_toolchain(), find_runtime(table), int(settings["sve_bits"])
    if settings["runner"]:
        return Route(_runner(table), libraries, bits, toolchain.server, str(table.folder))
    if host_is_aarch64():
        return Route([toolchain.server], libraries, bits)
    command = toolchain.under_qemu(find_qemu(), settings["qemu_cpu"] or QEMU_CPU)
    return Route(command, libraries, bits)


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
