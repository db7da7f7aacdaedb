"""Imports on first use: the libraries that only some features need, and a package's own names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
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


def lazy_exports(
    package: dict[str, Any], modules: Mapping[str, str | None]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package's globals, so that a worker imports only what its job uses.

    The names in `__all__` are sought in `modules`, so lighter ones come first. Each module is given with the extra
    that it needs. `__all__` then leaves out what is not installed, or `import *` and `help` would fail on it.
    """
    prefix, exported = package["__name__"], package.pop("__all__")

    def load(name: str) -> Any:
        if name == "__all__":
            return usable()
        for module, extra in modules.items() if name in exported else ():
            path = f"{prefix}.{module}"
            found = getattr(require(path, extra) if extra else import_module(path), name, None)
            if getattr(found, "__module__", "").startswith(path):
                package[name] = found
                return found
        raise AttributeError(f"module {prefix!r} has no attribute {name!r}")

    def usable() -> list[str]:
        for name in set(exported) - set(package):
            with suppress(UsageError):
                load(name)
        return [name for name in exported if name in package]

    return load, usable
