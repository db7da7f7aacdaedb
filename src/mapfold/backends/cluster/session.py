"""What Ray and Spark sessions share on the driver: making orders, and accounting for receipts."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from mapfold import machine
from mapfold.backends.base import Feed, Job, Listener, Session, Stage, TaskFailed, TaskId
from mapfold.backends.cluster.execution import Order, Receipt
from mapfold.backends.cluster.parcels import Parcel, assemble
from mapfold.errors import JobError
from mapfold.settings import Settings
from mapfold.sizes import KB, MB
from mapfold.storage.scratch import writing
from mapfold.storage.urls import is_url
from mapfold.task.messages import Failure, digest_of_inputs
from mapfold.version import VERSION

DEFAULT_TASK_MEMORY = 512 * MB
_MISMATCH = "mapfold cannot run on this worker: "


class ClusterSession(Session):
    def __init__(self, job: Job, listener: Listener, settings: Settings, tasks_per_machine: int, compress: bool):
        self._job = job
        self._listener = listener
        self._compress = compress
        # The same for every attempt: spills follow the memory, and a task's digest follows its spills.
        self._memory = max(16 * KB, settings.memory // tasks_per_machine) if settings.memory else DEFAULT_TASK_MEMORY
        self._scratch = None if settings.scratch == machine.default_scratch() else str(settings.scratch)
        self._digests: dict[TaskId, int] = {}
        self._shared: dict[str, Any] = {}
        local = [Path(staging) for staging in job.options.staging if not is_url(staging)]
        self._markers = [str(staging / f"job-{job.options.job}") for staging in local]
        for marker in self._markers:
            with writing(marker):
                Path(marker).touch()

    @abstractmethod
    def _share(self, content: bytes) -> Any:
        """Puts bytes where workers can fetch them."""

    def _broadcasts(self, stage: Stage) -> dict[str, Any]:
        for identity in stage.broadcasts.keys() - self._shared.keys():
            self._shared[identity] = self._share(Path(stage.broadcasts[identity]).read_bytes())
        return {identity: self._shared[identity] for identity in stage.broadcasts}

    def _order(self, stage: Stage, task: int) -> Order:
        spec = stage.spec(self._job, task, self._memory, self._compress)
        feeds = [feed.stages[0].wave for feed in stage.feeds]
        return Order(
            TaskId(stage.id, task),
            spec,
            feeds,
            stage.boundaries,
            stage.wave,
            stage.routes,
            self._scratch,
            self._markers,
        )

    def _account(self, stage: Stage, receipt: Receipt) -> Failure | None:
        for line in receipt.log.splitlines():
            self._listener.log(line)
        preferred = stage.hosts[receipt.task.task] if stage.hosts else ()
        was_local = not set(preferred).isdisjoint(receipt.hosts) if preferred else None
        failed = isinstance(receipt.outcome, Failure)
        ending: Any = "failed" if failed else "done"
        self._listener.attempt_recorded(receipt.task, receipt.worker, receipt.seconds, ending, was_local)
        if isinstance(receipt.outcome, Failure):
            return receipt.outcome
        self._digests[receipt.task] = receipt.outcome.digest
        self._listener.task_done(receipt.task, receipt.outcome)
        return None

    def _frames(self, task: TaskId, parcels: Iterable[Parcel]) -> Iterator[bytes]:
        """Of a task's whole output. The cluster may have made it again since it was counted."""
        expected = digest_of_inputs([self._digests[task]], None)
        for parcel in parcels:
            blocks, digest = assemble([(parcel, parcel.block())], None)[parcel.wave]
            if digest != expected:
                raise lost_result()
            for block in blocks:
                yield from block.contents()


def distinct_feeds(stage: Stage) -> list[Feed]:
    """A wave that a stage reads twice, as in a join with itself, need only travel once."""
    return list({feed.stages[0].wave: feed for feed in stage.feeds}.values())


def lost_result() -> JobError:
    return JobError("part of the result was lost, and could not be made again with the same records; run the job again")


def cluster_failure(task: TaskId, engine: str, error: str) -> Exception:
    """For an error that the cluster raised, rather than one that a task reported."""
    if _MISMATCH in error:
        return JobError(
            f"a {engine} worker {error.rpartition(_MISMATCH)[2].splitlines()[0]}; "
            "install the same versions on every node, or ship an environment as docs/clusters.md shows"
        )
    lines = [line for line in error.strip().splitlines() if line.strip() and not line.startswith("\t")]
    return TaskFailed(task, Failure("crash", "ClusterError", f"{engine} gave up on it: " + "\n".join(lines[:6])[:1500]))


def remote_entry() -> Callable[..., Any]:
    """A function that calls another by name. It travels by value and needs no mapfold, so it can report the lack."""
    wanted = f"mapfold {VERSION} on Python {sys.version_info[0]}.{sys.version_info[1]}"
    mismatch = _MISMATCH

    def enter(module: str, function: str, *arguments: Any) -> Any:
        import importlib
        import platform

        try:
            found = f"mapfold {importlib.import_module('mapfold.version').VERSION}"
        except ImportError:
            found = "no mapfold"
        found += f" on Python {'.'.join(platform.python_version_tuple()[:2])}"
        if found != wanted:
            raise RuntimeError(f"{mismatch}on {platform.node()} has {found}, but the driver has {wanted}")
        return getattr(importlib.import_module(module), function)(*arguments)

    return enter
