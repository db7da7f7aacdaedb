"""Finds a backend by name, importing only that one."""

from __future__ import annotations

from importlib import import_module

from mapfold.backends.base import Backend
from mapfold.errors import UsageError
from mapfold.settings import Settings

_CLASSES = {
    "local": ("mapfold.backends.local.backend", "LocalBackend"),
    "inline": ("mapfold.backends.local.inline", "InlineBackend"),
    "ray": ("mapfold.backends.cluster.ray_backend", "RayBackend"),
    "spark": ("mapfold.backends.cluster.spark_backend", "SparkBackend"),
}
NAMES = tuple(_CLASSES)


def create_backend(settings: Settings) -> Backend:
    if settings.backend not in _CLASSES:
        raise UsageError(f"there is no backend called {settings.backend!r}; choose from {', '.join(NAMES)}")
    module, name = _CLASSES[settings.backend]
    backend: Backend = getattr(import_module(module), name)(settings)
    return backend
