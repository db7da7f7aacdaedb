"""Runs one task on a cluster's worker, around the same task body as everywhere else."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from mapfold import machine
from mapfold.backends.base import TaskId
from mapfold.backends.cluster.kit import InstalledKit, Kit
from mapfold.backends.cluster.parcels import Parcel, assemble, parcels_of, spooled
from mapfold.errors import MapfoldError, OutputError
from mapfold.shuffle.ranges import Boundary
from mapfold.sizes import MB, format_size
from mapfold.storage.scratch import abandoned_scratch, create_scratch, writing
from mapfold.task.body import FedBlocks, Task
from mapfold.task.failures import failure_from
from mapfold.task.messages import Failure, Lost, TaskResult, TaskSpec

LONGEST_LOG = MB


class Order(NamedTuple):
    task: TaskId
    spec: TaskSpec
    feeds: Sequence[str]  # Their waves.
    boundaries: Sequence[Boundary] | None
    wave: str
    routes: int
    scratch: str | None  # None leaves the choice to the worker.
    output_markers: Sequence[str]  # Files that the worker sees only if it shares the outputs' file systems.


class Receipt(NamedTuple):
    task: TaskId
    outcome: TaskResult | Failure
    worker: str
    hosts: tuple[str, ...]  # The names that the worker's machine goes by.
    seconds: float
    log: str


_kit = InstalledKit()


def execute(
    order: Order,
    fetch_kit: Callable[[], Kit],
    broadcasts: Mapping[str, Callable[[], bytes]],
    parcels: Iterable[Parcel],
    hosts: Sequence[str],
) -> tuple[Receipt, Iterable[Parcel]]:
    """A list of parcels is read where it is. Any other iterable is spooled to disk first."""
    started = time.monotonic()
    outcome: TaskResult | Failure
    made: list[Parcel] = []
    log = ""
    try:
        _check_output_is_shared(order.output_markers)
        folder = create_scratch(_scratch_root(order.scratch))
        try:
            received = _receive(order, parcels, folder.path)
            resources = _kit.use(order.spec.options.job, fetch_kit).offer(broadcasts)
            task = Task(order.spec, resources, str(folder.path), lambda: [received[wave] for wave in order.feeds])
            with _logging_to(folder.path / "log"):
                outcome = _for_the_driver(task.run())
            if isinstance(task.error, KeyboardInterrupt):
                raise task.error  # Ray cancels a task this way.
            log = _read_log(folder.path / "log")
            if isinstance(outcome, TaskResult) and outcome.runs:
                made = list(parcels_of(outcome.runs, order.wave, order.spec.number, order.routes))
                outcome = outcome._replace(runs=outcome.runs._replace(path=""))
        finally:
            folder.remove()
    except MapfoldError as error:
        outcome = failure_from(error)
    host = socket.gethostname()
    return Receipt(order.task, outcome, f"{host}:{os.getpid()}", (host, *hosts), time.monotonic() - started, log), made


def _receive(order: Order, parcels: Iterable[Parcel], folder: Path) -> dict[str, FedBlocks]:
    if isinstance(parcels, list):
        return assemble(((parcel, parcel.block()) for parcel in parcels), order.boundaries)
    with writing(folder), (folder / "received").open("wb") as file:
        return assemble(spooled(parcels, file), order.boundaries)


def _for_the_driver(outcome: TaskResult | Failure | Lost) -> TaskResult | Failure:
    if isinstance(outcome, Lost):
        return Failure("output", "LostBlocks", f"shuffle data was damaged on its way to {socket.gethostname()}")
    if isinstance(outcome, Failure) and outcome.error_type == "InputError":
        hint = f"\nThis was on {socket.gethostname()}. Every node must see the input: use a shared folder or a URL."
        return outcome._replace(message=outcome.message + hint)
    return _kit.as_on_driver(outcome) if isinstance(outcome, Failure) else outcome


def _check_output_is_shared(markers: Sequence[str]) -> None:
    if not all(map(os.path.exists, markers)):
        raise OutputError(
            f"the node {socket.gethostname()} cannot see the output folder, so its parts would end up on its own "
            "disk; write to a folder that all nodes share, or to a URL such as s3://bucket/folder"
        )


def _scratch_root(asked: str | None) -> Path:
    """This also clears what killed workers left. A driver's folder is for drivers to judge."""
    root = Path(asked) if asked else machine.default_scratch()
    for swept in {root, machine.default_scratch()}:
        for folder in abandoned_scratch(swept):
            folder.unlock() if (folder.path / "job.json").exists() else folder.remove()
    return root


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    with path.open("a", encoding="utf-8", errors="backslashreplace", buffering=1) as log:
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        try:
            for descriptor in originals:
                os.dup2(log.fileno(), descriptor)
            with redirect_stdout(log), redirect_stderr(log):
                yield
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)


def _read_log(path: Path) -> str:
    with path.open("rb") as file:
        text = file.read(LONGEST_LOG).decode(errors="replace")
        return text + f"\nmapfold: this task's log was cut at {format_size(LONGEST_LOG)}" * bool(file.read(1))
