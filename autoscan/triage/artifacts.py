"""A failed check as a bug report: one screen, and one folder."""

import contextlib
from pathlib import Path
from typing import Any

from autoscan.engine.core import Engine
from autoscan.findings.checks import Check
from autoscan.findings.folders import Circumstances, Failure, save_failure
from autoscan.workers.process import RequestFailed


def file_failure(engine: Engine, check: Check, out: Path, **details: Any) -> Failure:
    """`details` are further fields of Circumstances."""
    place = check.place
    info = engine.pool.info(place)
    source = None
    with contextlib.suppress(RequestFailed):
        source = engine.pool.request(place, "repro_source", place, check.case.options)
    circumstances = Circumstances(
        backend=info.name,
        backend_version=info.version,
        table=engine.config.tables[place.table],
        config=engine.config.path,
        use_known=engine.use_known,
        backend_source=source,
        **details,
    )
    return save_failure(check, circumstances, out)
