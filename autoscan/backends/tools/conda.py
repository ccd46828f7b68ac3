"""Packages from conda-forge, with no conda and no root."""

import asyncio
import os
import shutil
import ssl
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from autoscan.backends.extras import not_installed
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
        for module in ("rattler", "yaml"):
            if not find_spec(module):
                raise SetupError(not_installed(module))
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


def _channel() -> str:
    """The address that conda's or mamba's settings give conda-forge; without any, its name."""
    import yaml

    home, prefix = Path.home(), os.environ.get("CONDA_PREFIX")
    folders = [Path("/etc/conda"), home / ".config/conda", home / ".conda"]
    files = [folder / name for folder in folders for name in (".condarc", "condarc")]
    files += [home / ".condarc", home / ".mambarc", *([Path(prefix, ".condarc")] if prefix else [])]
    settings: dict[str, Any] = {}
    for file in (*files, Path(os.environ.get("CONDARC", ""))):  # a later one wins
        settings.update(yaml.safe_load(file.read_bytes()) or {} if file.is_file() else {})

    def entry(key: str) -> Any:
        return (settings.get(key) or {}).get(CHANNEL)

    roots = entry("custom_channels"), os.environ.get("CONDA_CHANNEL_ALIAS")
    listed = (url for url in settings.get("channels") or () if "://" in url)
    addresses = [
        *(entry("mirrored_channels") or entry("custom_multichannels") or ()),
        *(url for url in listed if url.rstrip("/").endswith(f"/{CHANNEL}")),
        *(f"{url.rstrip('/')}/{CHANNEL}" for url in (*roots, settings.get("channel_alias")) if url),
    ]
    return os.path.expandvars(addresses[0]) if addresses else CHANNEL


async def _install(specs: Sequence[str], prefix: Path, downloads: Path, say: Say) -> None:
    import rattler
    from rattler.install import InstallerReporter

    # pixi's locations include the files that all of rattler's tools share.
    own = rattler.Config.load_from_default_locations("pixi")
    config = rattler.Config.from_toml('tls-root-certs = "system"').merge(own)
    client = rattler.Client.from_config(config)
    records = await rattler.solve(
        [_channel()],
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
