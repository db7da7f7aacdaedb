"""Joins a Ray cluster, or starts a private one that stays on loopback."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from typing import Any

from mapfold import machine
from mapfold.backends.cluster.environment import environment
from mapfold.errors import MapfoldError, UsageError
from mapfold.extras import require
from mapfold.settings import Settings
from mapfold.storage.scratch import create_scratch

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this is what keeps every server on loopback.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Otherwise `uv run` makes Ray upload the current folder.
}


def connect(settings: Settings, cleanup: ExitStack) -> tuple[Any, dict[str, str]]:
    """The ray module, connected, and the environment variables that tasks need."""
    if getattr(sys.modules.get("ray"), "is_initialized", bool)():
        if settings.address:
            raise UsageError("this process is already connected to Ray; leave out the address to use that cluster")
        return sys.modules["ray"], {}
    address = settings.address or os.environ.get("RAY_ADDRESS")
    if not address:
        return _start_private(settings, cleanup)
    if "://" in address:
        raise UsageError("mapfold needs Ray's own address, as HOST:PORT or auto; from outside use `ray job submit`")
    ray = require("ray", "ray")
    try:
        ray.init(address, logging_level="error", log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise MapfoldError(f"cannot join the Ray cluster at {address}: {error}") from None
    cleanup.callback(ray.shutdown)  # This only disconnects.
    return ray, {}


def _start_private(settings: Settings, cleanup: ExitStack) -> tuple[Any, dict[str, str]]:
    folder = create_scratch(settings.scratch)
    cleanup.callback(folder.remove)
    # Without this file in its home folder, Ray asks cloud metadata servers where it is, even with statistics off.
    (folder.path / "ray_bootstrap_config.yaml").write_text("{}")
    cleanup.enter_context(environment({**_PRIVATE, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}))
    ray = require("ray", "ray")
    # Ray reads these as it is imported, which the caller may have done already.
    constants = ray._private.ray_constants
    for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
        cleanup.callback(setattr, constants, name, getattr(constants, name))
        setattr(constants, name, False)
    home = os.path.expanduser("~")
    cleanup.callback(ray.shutdown)
    with environment({"HOME": str(folder.path)}):
        ray.init(
            "local",
            num_cpus=settings.workers or machine.usable_cores(),
            include_dashboard=False,
            object_spilling_directory=str(folder.path / "spilled"),
            logging_level="error",
            log_to_driver=False,
        )
    return ray, {"HOME": home}
