"""The actions that write a Dataset. Each can wait, so that several outputs are computed together."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypedDict, Unpack

from mapfold.driver.events import JobResult
from mapfold.engine import Answers, PathName, current_engine
from mapfold.errors import UsageError
from mapfold.formats.output import OutputFormat
from mapfold.formats.text import TextOutput
from mapfold.plan.endings import Target
from mapfold.plan.logical import Node
from mapfold.storage.outputs import output_at
from mapfold.task.program import KeepFormatted, KeepRecords, WriteParts

if TYPE_CHECKING:
    from mapfold.formats.folders import PartitionBy

Written = Any  # A JobResult, or with `lazy=True` a Write.


class Layout(TypedDict, total=False):
    """The keywords that every `write_*` of files takes."""

    lazy: bool  # Return a Write for `run`, and do nothing yet.
    single_file: bool  # The path becomes one file, instead of a folder of parts.
    empty_parts: bool  # False leaves out the parts that have no record.
    partition_by: PartitionBy | None  # Fields, or names with functions of the record, that choose its folder.


class Write(NamedTuple):
    """An output that `run` has yet to compute."""

    targets: list[Target]
    path: str | None = None
    overwrite: bool = False
    consume: Callable[[Iterable[Any]], object] | None = None


class Writes:
    node: Node

    def write_text(
        self, path: PathName, overwrite: bool = False, *, compression: str | None = None, **layout: Unpack[Layout]
    ) -> Written:
        """Writes a line for each record into a new folder. A tuple's fields are joined by tabs."""
        return self.write(path, TextOutput(compression), overwrite, **layout)

    def write(self, path: PathName, format: OutputFormat, overwrite: bool = False, **layout: Unpack[Layout]) -> Written:
        """Writes the records into a new folder, which appears whole or not at all."""
        write = Write([_target(self.node, format, "", layout)], os.fspath(path), overwrite)
        return write if layout.get("lazy") else run(write)

    def write_stream(self, stream: BinaryIO, format: OutputFormat) -> JobResult:
        """Writes the records as one file to an open binary stream, once the whole job has succeeded."""
        target = Target(self.node, KeepFormatted(format), in_one_part=not format.concatenates)
        with current_engine().execute([target]) as answers:
            for frame in answers.frames(0):
                stream.write(frame)
            stream.flush()
            return answers.result

    def deliver(self, consume: Callable[[Iterable[Any]], object], lazy: bool = False) -> Written:
        """Once the whole job has succeeded, calls `consume(records)` here. The records can be walked many times."""
        write = Write([Target(self.node, KeepRecords())], consume=consume)
        return write if lazy else run(write)


def write_named(
    path: PathName,
    datasets: Mapping[str, Writes],
    format: OutputFormat | Mapping[str, OutputFormat] | None = None,
    overwrite: bool = False,
    **layout: Unpack[Layout],
) -> Written:
    """Writes each Dataset into a folder of its name within one output, so that all appear together or none does."""
    from mapfold.formats.folders import check_folder_name

    if not datasets or not all(isinstance(dataset, Writes) for dataset in datasets.values()):
        raise UsageError("named outputs must be a mapping from names to Datasets, with at least one")
    if layout.get("single_file"):
        raise UsageError("named outputs are folders, so they cannot be a single file")
    formats = format if isinstance(format, Mapping) else dict.fromkeys(datasets, format)
    targets = [
        _target(dataset.node, formats.get(name) or TextOutput(), f"{check_folder_name(name, 'the output')}/", layout)
        for name, dataset in datasets.items()
    ]
    write = Write(targets, os.fspath(path), overwrite)
    return write if layout.get("lazy") else run(write)


def run(*writes: Write) -> JobResult:
    """Computes outputs as one job, which shares their common work. They are committed once all are complete."""
    if not writes or not all(isinstance(write, Write) for write in writes):
        raise UsageError("run takes what write_text(..., lazy=True) and the like return")
    targets: list[Target] = []
    outputs, consumers = [], []
    for write in writes:
        if write.consume:
            consumers.append((write.consume, len(targets)))
        for target in write.targets:
            ending = target.ending
            targets.append(
                target._replace(ending=ending._replace(output=len(outputs)))
                if isinstance(ending, WriteParts)
                else target
            )
        if write.path is not None:
            outputs.append(output_at(write.path, write.overwrite, write.targets[0].in_one_part))
    with current_engine().execute(targets, outputs) as answers:
        for consume, place in consumers:
            consume(_Records(answers, place))
        return answers.result


def _target(node: Node, format: OutputFormat, folder: str, layout: Layout) -> Target:
    if unknown := layout.keys() - Layout.__annotations__:
        raise UsageError(f"a write has no option {min(unknown)!r}")
    if not isinstance(format, OutputFormat):
        raise UsageError(f"the format must be an OutputFormat, not {format!r}")
    is_single, folder_of = layout.get("single_file", False), None
    if (partition_by := layout.get("partition_by")) is not None:
        from mapfold.formats.folders import FolderOf

        if is_single:
            raise UsageError("an output cannot be both a single file and divided into folders")
        folder_of = FolderOf(partition_by)
    ending = WriteParts(format, folder=folder, empty_parts=is_single or layout.get("empty_parts", True))
    return Target(node, ending, is_single, folder_of)


class _Records:
    def __init__(self, answers: Answers, target: int) -> None:
        self._answers = answers
        self._target = target

    def __iter__(self) -> Iterator[Any]:
        return self._answers.records(self._target)
