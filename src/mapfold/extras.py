"""Imports the libraries that only some features need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from mapfold.errors import UsageError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this needs {error.name}, which is not installed; run: pip install 'mapfold[{extra}]'"
        ) from None
