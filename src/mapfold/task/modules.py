"""The user's own modules, as opposed to installed ones. They are imported by name, and may be edited at any time."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class ModuleStamp(NamedTuple):
    name: str
    path: str
    version: tuple[int, int] | None

    def is_current(self) -> bool:
        return _version(self.path) == self.version


def is_users_own(path: str) -> bool:
    installed = "/site-packages/" in path or "/dist-packages/" in path
    return not installed and not path.startswith((_PACKAGE, _STANDARD_LIBRARY))


def user_module_paths() -> dict[str, str]:
    # Through __dict__, because lazy modules run code when asked for an attribute that they lack.
    paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
    return {name: path for name, path in paths.items() if isinstance(path, str) and is_users_own(path)}


def imported_stamps() -> list[ModuleStamp]:
    """Each as it was when this process first saw it."""
    return [_first_stamp(name, path) for name, path in user_module_paths().items()]


@cache
def _first_stamp(name: str, path: str) -> ModuleStamp:
    return ModuleStamp(name, path, _version(path))


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
