"""A task as a worker on this machine is given it, and the interface of whatever runs those."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from mapfold.backends.base import Job
from mapfold.shuffle.ranges import Boundary, blocks_in_range
from mapfold.shuffle.run_file import RunFile, gather_blocks
from mapfold.task.body import ShuffleBlocks, Task
from mapfold.task.context import Resources
from mapfold.task.messages import Outcome, Pulse, TaskSpec, digest_of_inputs


class Assignment(NamedTuple):
    spec: TaskSpec
    scratch: str
    partition: int
    inputs: Sequence[RunFile]  # In input order.
    boundaries: Sequence[Boundary] | None

    def task(self, resources: Resources) -> Task:
        return Task(self.spec, resources, self.scratch, self._gather)

    def _gather(self) -> ShuffleBlocks:
        if self.boundaries is None:
            blocks = gather_blocks(self.inputs, self.partition)
        else:
            blocks = blocks_in_range(gather_blocks(self.inputs, 0), self.boundaries, self.partition)
        return ShuffleBlocks(blocks, digest_of_inputs((file.digest for file in self.inputs), self.boundaries))


class Report(NamedTuple):
    attempt: int | None
    news: Outcome | Pulse | str  # Text is for the log, and may belong to no attempt.


class Pool(ABC):
    def __init__(self) -> None:
        self.in_use = threading.RLock()  # Jobs take turns, a wave at a time, so that they share one budget.

    @abstractmethod
    def prepare(self, job: Job) -> None: ...

    @abstractmethod
    def start(self, attempt: int, assignment: Assignment) -> str:
        """Returns the worker's name."""

    @abstractmethod
    def kill(self, attempt: int) -> None: ...

    @abstractmethod
    def poll(self, timeout: float) -> list[Report]: ...
