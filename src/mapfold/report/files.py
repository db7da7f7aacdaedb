"""Writes a report in the form that its suffix asks for."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from mapfold.report.page import page
from mapfold.storage.scratch import writing


def write_report(path: Path, history: dict[str, Any]) -> None:
    text = page(history) if path.suffix.lower() == ".html" else json.dumps(history, indent=1)
    with writing(path):
        path.write_text(text, encoding="utf-8")
