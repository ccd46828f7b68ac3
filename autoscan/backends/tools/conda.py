"""Packages from conda-forge, with no conda and no root."""

import asyncio
import os
import shutil
import ssl
from collections.abc import Callable, Sequence
from pathlib import Path

from autoscan.backends.tools.store import Say, SetupError, install_once

CHANNEL = "conda-forge"


def install_packages(
    name: str,
    specs: Sequence[str],
    say: Say,
    intact: Callable[[Path], bool] = lambda prefix: True,
    finish: Callable[[Path], None] = lambda prefix: None,
) -> Path:
    """The prefix `name` under the tools home, holding `specs` and what they depend on."""

    def fill(prefix: Path) -> None:
        say(f"installing {', '.join(specs)} from {CHANNEL} into {prefix}")
        _trust_system_certificates()
        # Inside the prefix, an interrupted download is cleared away together with it.
        downloads = prefix / ".downloads"
        try:
            asyncio.run(_install(specs, prefix, downloads, say))
        except Exception as error:  # rattler's errors have no common base class
            raise SetupError(f"{CHANNEL} did not supply {', '.join(specs)}: {error}") from error
        shutil.rmtree(downloads, ignore_errors=True)
        finish(prefix)

    return install_once(name, fill, say, intact)


def _trust_system_certificates() -> None:
    """rattler reads SSL_CERT_FILE; other tools' users may have named their bundle elsewhere."""
    variables = ("SSL_CERT_FILE", "CONDA_SSL_VERIFY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    for bundle in (*map(os.environ.get, variables), ssl.get_default_verify_paths().cafile):
        if bundle and Path(bundle).is_file():
            os.environ["SSL_CERT_FILE"] = bundle
            return


async def _install(specs: Sequence[str], prefix: Path, downloads: Path, say: Say) -> None:
    import rattler
    from rattler.install import InstallerReporter

    client = rattler.Client.from_config(rattler.Config.from_toml('tls-root-certs = "system"'))
    records = await rattler.solve(
        [CHANNEL],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    say(f"downloading {len(records)} packages, {megabytes:.0f} MB")
    names: list[str] = []

    class Progress(InstallerReporter):
        def on_link_start(self, operation: int, package_name: str) -> int:
            names.append(package_name)
            say(f"  [{len(names)}/{len(records)}] {package_name}")
            return operation

    progress = Progress()  # type: ignore[abstract]  # the other callbacks do nothing
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", client=client, reporter=progress
    )
