"""What every kind of output folder has in common."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mapfold.errors import OutputError

SUCCESS = "_SUCCESS"
BAD_RECORDS = "_bad_records.jsonl"

# Hadoop and Spark put a hidden checksum beside each file, and Finder leaves its own trace.
_JOB_FILE = re.compile(rf"\.?(part-([mr]-)?\d{{5,}}([.-].*)?|{SUCCESS}(\.crc)?|{BAD_RECORDS})|\.DS_Store")
_MAP_FILE_MEMBER = re.compile(r"/\.?(data|index)(\.crc)?$")


class Part(NamedTuple):
    """A file that one attempt wrote to the staging area."""

    name: str  # Its path within the output.
    staged_at: str
    size: int
    checksum: int


class Output(ABC):
    """A folder that appears whole or not at all. Tasks write under `staging`, and the driver commits."""

    name: str  # As the user wrote it.
    location: str  # The same however it was written.
    staging: str

    @abstractmethod
    def check_apart_from(self, inputs: Iterable[str]) -> None:
        """Refuse an output that holds, or lies inside, one of these files or folders."""

    @abstractmethod
    def open(self, keep_staged: bool) -> None:
        """Claim the output, repair what an earlier run left, and refuse what may not be replaced."""

    def expect(self, part: Part) -> None:  # noqa: B027
        """A hint that this part is likely to be committed."""

    @abstractmethod
    def commit(self, parts: Sequence[Part], extras: Mapping[str, bytes]) -> None: ...

    @abstractmethod
    def close(self, keep_staged: bool) -> None: ...


def already_exists(name: str) -> OutputError:
    return OutputError(f"the output {name} already exists; choose another path, or replace it with --overwrite")


def overlaps(name: str, path: str) -> OutputError:
    return OutputError(f"the output {name} overlaps the input {path}; write it somewhere else")


def is_job_file(entry: str) -> bool:
    """By its path within the output. A MapFile's part is a folder."""
    return bool(_JOB_FILE.fullmatch(_MAP_FILE_MEMBER.sub("", entry).rpartition("/")[2]))


def check_replaceable(name: str, entries: Sequence[str]) -> None:
    """`entries` are the paths of the files below the folder."""
    foreign = [entry for entry in entries if not is_job_file(entry)]
    if foreign or (entries and SUCCESS not in entries):
        reason = f"it holds {min(foreign)}" if foreign else f"it has no {SUCCESS}"
        raise OutputError(
            f"{name} does not look like a job's output ({reason}), so it will not be overwritten; "
            "remove it yourself, or choose another path"
        )
