"""report.html: the data as JSON, and the style and scripts that show it, in one file."""

import base64
import hashlib
import json
from pathlib import Path
from string import Template
from typing import Any

from autoscan.records.privacy import without_home
from autoscan.report import support
from autoscan.report.outcome import Report
from autoscan.report.page.failures import packed_failures
from autoscan.report.page.items import packed_items
from autoscan.report.page.texts import Texts
from autoscan.report.terminal import check_counts, remarks

_HERE = Path(__file__).parent
MARK = b"<title>autoscan report</title>"
_SCRIPTS = "elements data filters address map pictures failure causes models support panel main"


def page(report: Report) -> str:
    script = "\n".join((_HERE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS.split())
    # Without "<", nothing in the data can end its element.
    data = without_home(json.dumps(_data(report), separators=(",", ":"))).replace("<", "\\u003c")
    return Template((_HERE / "page.html").read_text("utf-8")).substitute(
        style=(_HERE / "page.css").read_text("utf-8"),
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _data(report: Report) -> dict[str, Any]:
    """data.js unpacks it."""
    texts = Texts()
    # The totals in the header follow the filters, and lack the share of elements compared.
    has_elements = any(record.elements for record in report.records)
    totals = [check_counts(report.records)] if has_elements else []
    failures = packed_failures(report, texts)
    return {
        "status": report.conclusion[0],
        "headline": report.conclusion[1],
        "settings": report.settings(),
        "baseline": report.against(),
        "notices": [*report.holes, *report.warnings],
        "remarks": [*totals, *remarks(report.records)],
        "failures": list(failures.values()),
        **packed_items(report, list(failures), texts),
        "support": {
            "columns": support.COLUMNS,
            "legend": support.LEGEND,
            "tables": support.support_tables(report.records),
        },
        "texts": texts.all(),
    }
