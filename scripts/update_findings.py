"""Rewrite docs/findings.md and the README's counts: python scripts/update_findings.py"""

import re
import sys
from pathlib import Path

from autoscan.cli import main
from autoscan.known.rules import load_known_issues
from autoscan.report.root_causes import headline

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    readme, line = ROOT / "README.md", headline(load_known_issues().issues)
    readme.write_text(re.sub(r"(?m)^\*\*\d+ root causes .*", line, readme.read_text()))
    sys.exit(main(["known", "--featured", "--markdown", str(ROOT / "docs" / "findings.md")]))
