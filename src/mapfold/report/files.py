"""Where a report may go, and writing it in the form that its suffix asks for."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mapfold.errors import OutputError, UsageError
from mapfold.storage.scratch import writing
from mapfold.storage.urls import real_path
from mapfold.version import VERSION

GENERATOR = '<meta name="generator" content="mapfold">'
_START = rb'\Z|\{\n "mapfold": "|<!doctype html>\n.*' + GENERATOR.encode()


def report_path(name: str | os.PathLike[str]) -> Path:
    """A report replaces an earlier report or an empty file, and nothing else: an input may be a .json file too."""
    path = real_path(name)
    if path.suffix.lower() not in (".html", ".json") or not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"the report {name} must be an .html or .json file in a folder that exists")
    if path.is_file():
        with writing(path), path.open("rb") as file:
            start = file.read(256)
        if not re.match(_START, start):
            raise OutputError(f"{name} is not a report, so a report will not replace it; choose another path")
    return path


def write_report(path: Path, data: dict[str, Any], page: Callable[[], str]) -> None:
    text = page() if path.suffix.lower() == ".html" else json.dumps({"mapfold": VERSION, **data}, indent=1)
    with writing(path):
        path.write_text(text, encoding="utf-8")
