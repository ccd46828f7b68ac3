"""A failed check as a bug report: one screen, and one folder."""

import base64
import contextlib
from pathlib import Path
from typing import Any

from autoscan.engine.core import Engine
from autoscan.findings.folders import Circumstances, Failure, save_failure
from autoscan.programs.models import operators_in
from autoscan.triage.culprit import blame
from autoscan.triage.pipeline import Finding
from autoscan.triage.shrink_draws import stored_draws
from autoscan.workers.process import RequestFailed


def file_failure(
    engine: Engine, finding: Finding, out: Path, *, note: str = "", **details: Any
) -> Failure:
    """`details` are further fields of Circumstances."""
    check, place = finding.check, finding.check.place
    if check.case.options.passes or (finding.shrunk and len(check.case.model.graph.node) > 1):
        note = "\n".join(filter(None, [note, blame(engine, check)]))
    ops, message = "+".join(operators_in(check.case.model)), check.message.partition("\n")[0]
    facts = {
        "severity": str(finding.severity),
        "signature": finding.signature.to_json(),
        "summary": "flaky " * finding.flaky
        + f"{check.verdict} in {ops} on {place}: {message[:100]}",
    }
    if finding.chosen:
        details["reproduce"] = base64.b64encode(stored_draws(finding.chosen)).decode()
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
        triage=facts,
        flaky=finding.flaky,
        shrunk=finding.shrunk,
        note=note,
        **details,
    )
    return save_failure(check, circumstances, out)
