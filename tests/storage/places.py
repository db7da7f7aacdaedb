"""A folder on each kind of store, which tests fill and inspect without going through mapfold."""

import os

import fsspec
import pytest
from web_servers import WebHdfs, serving

from mapfold.storage.outputs import output_at
from mapfold.storage.writing import PartFile

STORES = ["memory", "webhdfs", pytest.param("s3", marks=pytest.mark.integration)]


class Place:
    def __init__(self, url, behind=None):
        self.url = url
        self.fs, self.root = fsspec.core.url_to_fs(str(behind or url), use_listings_cache=False)

    def put(self, files):
        for name, content in files.items():
            if "file" in self.fs.protocol:
                os.makedirs(os.path.dirname(f"{self.root}/{name}"), exist_ok=True)
            self.fs.pipe_file(f"{self.root}/{name}", content)

    def contents(self, folder=""):
        """Without manifests."""
        top = f"{self.root}/{folder}".rstrip("/")
        names = [name for name in self.fs.find(top) if "_manifest-" not in name and not name.endswith("/")]
        return {name.removeprefix(f"{top}/"): self.fs.cat_file(name) for name in names}


@pytest.fixture
def hdfs(tmp_path_factory):
    with serving(WebHdfs, tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture
def inline(make_engine):
    with make_engine(backend="inline"):
        yield


@pytest.fixture(params=STORES)
def place(request, tmp_path, inline):
    if request.param == "webhdfs":
        server = request.getfixturevalue("hdfs")
        yield Place(f"webhdfs://{server.address}/data", server.root / "data")
    elif request.param == "memory":
        yield Place("memory://data")
        fsspec.filesystem("memory").store.clear()
        fsspec.filesystem("memory").pseudo_dirs[:] = [""]
    else:
        yield Place(request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path))


def stage(output, files):
    parts = []
    for number, (name, content) in enumerate(files.items()):
        file = PartFile(output.staging, name, f"attempt-{number}")
        file.write(content)
        parts.append(file.finish())
    return parts


def commit(url, files, extras=(), overwrite=True, single_file=False):
    output = output_at(url, overwrite, single_file)
    try:
        output.open(keep_staged=False)
        output.commit(stage(output, files), dict(extras))
    finally:
        output.close(keep_staged=False)
    return output
