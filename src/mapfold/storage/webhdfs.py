"""fsspec's WebHDFS client, with the checks that a commit and a ranged read rely on."""

from __future__ import annotations

from typing import Any

from fsspec.implementations.webhdfs import WebHDFS


class CheckedWebHDFS(WebHDFS):  # type: ignore[misc]
    def _connect(self) -> None:
        super()._connect()
        self.session.hooks["response"].append(_check_data_node)

    def rmdir(self, path: str) -> None:
        self.rm(path, recursive=False)

    def rename_new(self, source: str, target: str) -> None:
        """Atomic, and never replaces. HDFS reports a refusal as `false`, not as an error."""
        if not self._call("RENAME", "put", source, destination=target).json()["boolean"]:
            self.info(target)
            raise FileExistsError(target)

    def rename_over(self, source: str, target: str) -> None:
        reply = self._call("RENAME", "put", source, destination=target, renameoptions="OVERWRITE")
        if reply.content and not reply.json()["boolean"]:
            raise OSError(f"the server did not rename {source} to {target}")

    def block_hosts(self, path: str) -> list[tuple[range, list[str]]]:
        blocks = self._call("GETFILEBLOCKLOCATIONS", path=path).json()["BlockLocations"]["BlockLocation"]
        return [(range(block["offset"], block["offset"] + block["length"]), block["hosts"]) for block in blocks]


def _check_data_node(response: Any, **_: Any) -> None:
    """fsspec would take a data node's error page for the file's bytes."""
    if "op=OPEN" in response.url:
        response.raise_for_status()
