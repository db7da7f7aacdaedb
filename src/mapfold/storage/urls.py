"""Tells URLs from paths, and keeps the credentials in them out of anything that a person might read."""

from __future__ import annotations

import os
import re

_URL = re.compile(r"([a-z][a-z0-9+.-]*::)*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_CHAIN = re.compile(r"[a-z]+(://.*)?::[a-z0-9]+://")
_ALIASES = {"s3a": "s3", "gcs": "gs", "az": "abfs"}
_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:\S*@|(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://\S*?\?)[\w.-]+=[^\s'\"]*")
_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|CREDENTIAL|_KEY(_ID)?$|CONNECTION_STRING", re.IGNORECASE)
_SHORTEST_SECRET = 8


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def as_local_path(path: str) -> str:
    """A file:// URL is only another way to write a path."""
    return path.removeprefix("file://")


def display_name(path: str) -> str:
    return _QUERY.sub(r"\1...", _PASSWORD.sub("", path)) if is_url(path) else path


def canonical(path: str) -> str:
    """The same for each spelling of one place."""
    if not is_url(path):
        return path
    protocol, _, rest = display_name(path.rpartition("::")[2] if _CHAIN.match(path) else path).partition("://")
    return f"{_ALIASES.get(protocol, protocol)}://{rest.strip('/')}" if rest else path


def without_credentials(message: str, url: str) -> str:
    """For a storage library's error, which may quote the URL, a signed request or a key."""
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    secrets += [match[0][:-1].partition(":")[2] for match in _PASSWORD.finditer(url)]
    secrets += [match[0].partition("?")[2] for match in _QUERY.finditer(url)]
    message = _QUERY.sub(r"\1...", _PASSWORD.sub("", message))
    for secret in filter(None, secrets):
        message = message.replace(secret, "...")
    return message
