"""ONNX Runtime's own AArch64 build, with its hand-written kernels, in a long-lived guest."""

import contextlib
from collections.abc import Iterator
from typing import Any

import onnx

from autoscan.backends.arm.connection import Connection, GuestDied, GuestError, Route
from autoscan.backends.arm.route import features_of, is_under_qemu, route_to, why_wrong_cpu
from autoscan.backends.ort import OrtBackend
from autoscan.backends.ort_guest import GuestSession, OrtGuest
from autoscan.backends.protocol import (
    BuildOptions,
    DeviceCrashed,
    Evidence,
    PlainCall,
    Run,
)
from autoscan.backends.standalone import with_definitions
from autoscan.backends.tools import arm_ort
from autoscan.backends.tools.store import SetupError
from autoscan.places import Place, Table, TargetType
from autoscan.values import Feeds

_RUN = """
# `autoscan setup arm.ort` made these files. The server only passes values to ONNX Runtime's C API.
ROUTE = {route!r}


def run(model, inputs):
    guest = OrtGuest(ROUTE)
    session = guest.open(model.SerializeToString(), {threads}, **{settings!r})
    return guest.run(session, inputs)[0]
"""


class OrtArmBackend(OrtBackend):
    home = TargetType.Host

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.distributions = ()  # pip's releases would not reach the guest
        self._guest: OrtGuest | None = None

    def library(self) -> str:
        return type(self).__module__

    def version(self) -> str:
        if self.table.settings["runtime"]:
            with contextlib.suppress(SetupError, DeviceCrashed, OSError), self.guest() as guest:
                return guest.version
        return super().version()  # setup fetches the release that is installed here

    def newest_versions(self) -> tuple[int, int] | None:
        return None if self.table.settings["runtime"] else super().newest_versions()

    def passes_and_rules(self) -> tuple[str, ...]:
        return ()  # the guest sends no log

    def why_unavailable(self, place: Place) -> str | None:
        try:
            with self.guest() as guest:
                return why_wrong_cpu(self.table, guest)
        except SetupError as error:
            return str(error)
        except (DeviceCrashed, OSError) as error:
            check = f"check [{self.table.name}] in places.toml, or run `autoscan setup arm.ort`"
            return f"ONNX Runtime did not start ({' '.join(str(error).split())}): {check}"

    def is_emulated(self) -> bool:
        return is_under_qemu(self._route())

    def open(
        self, model: bytes, settings: dict[str, Any], threads: int, save: bool
    ) -> "RemoteSession":
        with self.guest() as guest:
            session = guest.open(model, threads, save=save, **_for_guest(settings))
        return RemoteSession(guest, session, threads)

    def is_from_ort(self, error: Exception) -> bool:
        return isinstance(error, GuestError)

    def screen(self, model: onnx.ModelProto, place: Place) -> None:
        """Under QEMU, a session is most of a check's cost."""

    def plain_calls(
        self, model: onnx.ModelProto, place: Place, options: BuildOptions
    ) -> list[PlainCall]:
        return []  # those of the Python package would run on this machine's CPU

    def repro_source(self, place: Place, options: BuildOptions) -> str:
        settings = _for_guest(self.session_settings(place, options))
        run = _RUN.format(route=self._route(), threads=place.threads, settings=settings)
        return with_definitions(run, [Connection.__module__, OrtGuest.__module__])

    @contextlib.contextmanager
    def guest(self) -> Iterator[OrtGuest]:
        with _death_as_crash():
            if not (self._guest and self._guest.close.alive):
                self._guest = OrtGuest(self._route())
            yield self._guest

    def _route(self) -> Route:
        return route_to(arm_ort.SERVER, arm_ort.find_runtime, self.table)


class RemoteSession:
    def __init__(self, guest: OrtGuest, session: GuestSession, threads: int) -> None:
        self._guest, self._session = guest, session
        self.optimised: bytes | None = session.optimised
        has = session.threads
        fallback = {} if has == threads else {"threads": f"the session has {has} threads"}
        facts = {"threads": has, "cpu_features": features_of(guest)}
        self._evidence = Evidence(fallback, facts=facts)

    def run(self, inputs: Feeds) -> Run:
        with _death_as_crash():
            outputs, changed = self._guest.run(self._session, inputs)
        return Run(outputs, self._evidence, tuple(changed))


@contextlib.contextmanager
def _death_as_crash() -> Iterator[None]:
    try:
        yield
    except GuestDied as error:
        raise DeviceCrashed(str(error)) from None


def _for_guest(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in ("optimize", "disabled", "switches")}
