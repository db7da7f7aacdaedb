"""Files behind a URL, through fsspec. Credentials come from each process's own environment, and are never shipped."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any

import fsspec

from mapfold.errors import InputError, MapfoldError, OutputError, UsageError
from mapfold.sizes import MB
from mapfold.storage.urls import display_name, without_credentials

_READ_AHEAD = 4 * MB
_UPLOAD_CHUNK = 16 * MB  # S3 takes 10,000 of them, so a part can reach 160 GB.
_VERSION_FIELDS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "modificationTime",
    "last_modified",
    "LastModified",
    "created",
)


class Store:
    """The file system of one URL. Its paths have no protocol; `url` gives that back."""

    def __init__(self, url: str) -> None:
        self._url = url
        try:
            with self.reading():
                # A cached listing would hide what other processes have written.
                options = {} if url.startswith("http") else {"use_listings_cache": False}
                self.fs, self.path = fsspec.core.url_to_fs(url, **options)
        except InputError as error:
            fix = "; run: pip install 'mapfold[s3]'" * (url.startswith("s3") and "nstall" in str(error))
            raise UsageError(f"{error}{fix}") from None
        self.path = self.path.rstrip("/")

    def url(self, path: str) -> str:
        """Keeps the host and the credentials, which some file systems drop from their paths."""
        if path == self.path:
            return self._url.rstrip("/")
        head, found, tail = self._url.rpartition(self.path) if self.path else (self._url.rstrip("/"), "/", "")
        if not found:
            return str(self.fs.unstrip_protocol(path))
        return head + path + (tail if "::" in tail else "")

    def files_below(self, path: str) -> dict[str, Mapping[str, Any]]:
        """By path relative to the folder. Without the empty objects that some tools leave to stand for folders."""
        found = self.fs.find(path, detail=True)
        return {
            name.removeprefix(f"{path}/"): details
            for name, details in found.items()
            if details["type"] == "file" and not name.endswith("/")
        }

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._translating(InputError, "read"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._translating(OutputError, "write"):
            yield

    @contextmanager
    def _translating(self, kind: type[MapfoldError], verb: str) -> Iterator[None]:
        """Each library has its own exceptions, and their text or their causes may hold credentials."""
        try:
            yield
        except MapfoldError:
            raise
        except Exception as error:
            reason = without_credentials(f"{type(error).__name__}: {error}", self._url)
            raise kind(f"cannot {verb} {display_name(self._url)}: {reason}") from None


def version_of(details: Mapping[str, Any]) -> int:
    """A number that changes when the file is replaced, or 0 if the store does not say."""
    field = next((details[name] for name in _VERSION_FIELDS if details.get(name)), None)
    return 0 if field is None else int.from_bytes(blake2b(str(field).strip('"').encode(), digest_size=7).digest())


class RemoteReader(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._store = store = Store(url)
        with store.reading():
            self._file = store.fs.open(store.path, "rb", block_size=_READ_AHEAD)
            details = store.fs.info(store.path)
        self.size, self.version = details["size"], version_of(details)

    def seek(self, offset: int, whence: int = 0) -> int:
        with self._store.reading():
            self._file.seek(offset, whence)
            return int(self._file.tell())

    def read(self, size: int = -1) -> bytes:
        with self._store.reading():
            return bytes(self._file.read(size))

    def close(self) -> None:
        with suppress(AttributeError):
            self._file.close()
        super().close()


class RemoteWriter:
    def __init__(self, url: str) -> None:
        self._store = store = Store(url)
        with store.writing():
            self._file = store.fs.open(store.path, "wb", block_size=_UPLOAD_CHUNK)

    def write(self, data: Any) -> None:
        with self._store.writing():
            self._file.write(data)

    def finish(self) -> None:
        with self._store.writing():
            self._file.close()

    def discard(self) -> None:
        """Closing would publish what has been written so far."""
        with suppress(Exception):
            self._file.discard()
            self._file.closed = True


def block_hosts(url: str) -> list[tuple[range, list[str]]]:
    """Which machines hold each range of a file's bytes. Empty where the store does not say, as only HDFS does."""
    if not url.startswith("webhdfs://"):
        return []
    store = Store(url)
    try:
        blocks = store.fs._call("GETFILEBLOCKLOCATIONS", path=store.path).json()["BlockLocations"]["BlockLocation"]
    except Exception:
        return []  # Older servers lack the call, and placement is only a preference.
    return [(range(block["offset"], block["offset"] + block["length"]), block["hosts"]) for block in blocks]
