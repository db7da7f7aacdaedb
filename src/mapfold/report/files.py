"""Writes a report in the form that its suffix asks for."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from mapfold.storage.scratch import writing


def write_report(path: Path, history: dict[str, Any]) -> None:
    with writing(path):
        path.write_text(json.dumps(history, indent=1), encoding="utf-8")
