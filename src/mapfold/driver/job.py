"""One action, from its plan to its commit."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from mapfold.backends import base
from mapfold.backends.base import Backend, Session, Stage, TaskFailed, TaskId
from mapfold.driver.disk import DiskWatch
from mapfold.driver.events import JobResult, Progress, Skipped
from mapfold.driver.ledger import Ledger
from mapfold.driver.locating import Locator
from mapfold.driver.placement import hosts_of
from mapfold.driver.workspace import Workspace
from mapfold.errors import JobError, MapfoldError
from mapfold.formats.files import FilePiece
from mapfold.plan.stages import Plan, PlannedStage
from mapfold.settings import Settings
from mapfold.shuffle.ranges import choose_boundaries
from mapfold.storage.output import BAD_RECORDS, Output
from mapfold.storage.scratch import writing
from mapfold.storage.writing import is_intact
from mapfold.task.messages import JobOptions, TaskResult, digest_of_inputs
from mapfold.task.program import CountRecords, ReadInOrder, ShuffleByKey, WriteParts
from mapfold.task.shipping import Shipment


class Job:
    """Call `run` once, then `frames` if the plan kept its result, then `close`."""

    def __init__(
        self,
        plan: Plan,
        output: Output | None,
        settings: Settings,
        backend: Backend,
        log: Callable[[str], None],
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self._plan = plan
        self._output = output
        self._settings = settings
        self._backend = backend
        self._ledger = Ledger(plan, settings.max_bad_records, log, progress)
        self._locator = Locator(plan, self._ledger.results)
        self._stages: dict[int, Stage] = {}
        self._cleanup = ExitStack()
        self._has_succeeded = self._is_closed = False
        pieces = (piece for stage in plan.stages for split in stage.splits for piece in split)
        reads_stream = any(isinstance(piece, FilePiece) and piece.file.spooled for piece in pieces)
        can_resume = output and backend.can_resume and not reads_stream
        self._workspace = Workspace(
            settings.scratch, output.location if output else None, self._fingerprint if can_resume else None
        )

    def run(self) -> JobResult:
        try:
            result = self._run()
        except BaseException as error:
            if self._workspace.is_kept and self._stages:
                _advise(error, self._workspace.advice())
            self._write_reports(error)
            raise
        self._write_reports(None)
        return result

    def frames(self) -> Iterator[bytes]:
        for planned in self._plan.waves[-1]:
            for task in range(planned.tasks):
                frames = self._session.read(self._stages[planned.id], task)
                while frame := self._next_frame(frames):
                    yield frame

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def _next_frame(self, frames: Iterator[bytes]) -> bytes:
        if self._is_closed:
            raise JobError("the engine closed while its records were being read; read them inside the `with` block")
        try:
            return next(frames, b"")
        except TaskFailed as failed:
            raise self._locator.error(failed) from None

    def _run(self) -> JobResult:
        shipment = Shipment()
        splits = [[shipment.pack_data(split) for split in stage.splits] for stage in self._plan.stages]
        codes = shipment.pack_programs([stage.program for stage in self._plan.stages])
        try:
            self._session = self._open(shipment)
            for number, wave in enumerate(self._plan.waves):
                self._ledger.begin_wave(number)
                stages = [self._stage(planned, wave, codes[planned.id], splits[planned.id]) for planned in wave]
                self._stages.update({stage.id: stage for stage in stages})
                self._session.run(stages, self._resume(stages))
                self._release_after(number)
        except TaskFailed as failed:
            error = self._locator.error(failed)
            if self._settings.debug:
                self._debug(failed, error)
            raise error from None
        self._check_one_answer()
        self._ledger.report_progress()
        skipped = self._locator.skipped()
        self._commit(skipped)
        self._has_succeeded = True
        return JobResult(
            self._ledger.counters(), self._ledger.seconds, self._output.name if self._output else None, skipped
        )

    def _open(self, shipment: Shipment) -> Session:
        settings, output, workspace = self._settings, self._output, self._workspace
        if output:
            output.check_apart_from([*self._plan.input_paths, *settings.files.values()])
            self._cleanup.callback(lambda: output.close(keep_staged=self._keeps_work()))
            output.open(keep_staged=settings.resume)
            self._ledger.observers.append(lambda _, result: output.expect(result.part) if result.part else None)
        self._cleanup.callback(lambda: workspace.close(keep=self._keeps_work()))
        workspace.open(settings.resume)
        self._ledger.observers += [workspace.record, DiskWatch(self._plan, self._ledger.log).observe]
        broadcasts = {identity: workspace.path / f"broadcast-{identity}" for identity in shipment.broadcasts}
        with writing(workspace.path):
            for identity, path in broadcasts.items():
                path.write_bytes(shipment.broadcasts[identity])
        options = JobOptions(
            job=os.urandom(6).hex(),
            config=settings.config,
            seed=settings.seed,
            max_bad_records=settings.max_bad_records,
            skip_damaged_files=settings.skip_damaged_files,
            profile=bool(settings.reports),
            staging=output.staging if output else None,
        )
        job = base.Job(options, workspace.path, settings.files, {key: str(path) for key, path in broadcasts.items()})
        session = self._backend.open(job, self._ledger)
        self._cleanup.callback(session.close)
        return session

    def _keeps_work(self) -> bool:
        return self._workspace.is_kept and not self._has_succeeded

    def _fingerprint(self) -> dict[str, str]:
        from mapfold.driver.fingerprint import fingerprint

        return fingerprint(self._plan, self._settings)

    def _stage(self, planned: PlannedStage, wave: Sequence[PlannedStage], code: bytes, splits: list[bytes]) -> Stage:
        output = planned.program.output
        if isinstance(output, ShuffleByKey):
            partitions = output.partitions
        else:
            partitions = 0 if isinstance(output, CountRecords | WriteParts) else 1
        stage = Stage(
            id=planned.id,
            code=code,
            tasks=planned.tasks,
            first_number=planned.first_number,
            wave_tasks=wave[-1].first_number + wave[-1].tasks,
            size=planned.size,
            partitions=partitions,
            splits=splits,
            feeders=tuple(self._stages[feeder] for feeder in planned.feeders),
            boundaries=None,
            keyed=isinstance(output, ShuffleByKey),
            hosts=hosts_of(planned.splits) if self._backend.places_tasks else (),
        )
        if isinstance(planned.program.input, ReadInOrder):
            samples = [sample for task in stage.producers() if (sample := self._ledger.results[task].sample)]
            stage = stage._replace(boundaries=choose_boundaries(samples, stage.tasks))
        return stage

    def _inputs_digest(self, stage: Stage) -> int:
        if not stage.feeders:
            return 0
        return digest_of_inputs((self._ledger.results[task].digest for task in stage.producers()), stage.boundaries)

    def _resume(self, stages: Sequence[Stage]) -> dict[TaskId, TaskResult]:
        """The results of an earlier run that still hold."""
        digests = {stage.id: self._inputs_digest(stage) for stage in stages}
        finished = {
            task: result
            for task, result in self._workspace.earlier_results.items()
            if digests.get(task.stage) == result.inputs_digest
            and (self._settings.skip_damaged_files or not result.counters.get("skipped.files"))
            and (result.part is None or is_intact(result.part))
        }
        self._ledger.resumed += len(finished)
        for task, result in finished.items():
            self._ledger.task_done(task, result)
        return finished

    def _release_after(self, number: int) -> None:
        still_needed = {feeder for wave in self._plan.waves[number + 1 :] for stage in wave for feeder in stage.feeders}
        for feeder in {feeder for stage in self._plan.waves[number] for feeder in stage.feeders} - still_needed:
            self._session.release(self._stages[feeder])

    def _check_one_answer(self) -> None:
        """Whatever a backend did to recover, all tasks must have read the attempts that count, with the same code."""
        digests = {stage.id: self._inputs_digest(stage) for stage in self._stages.values()}
        if any(result.inputs_digest != digests[task.stage] for task, result in self._ledger.results.items()):
            raise JobError(
                "a task was lost and gave other records when it ran again, so the result would mix two attempts; "
                "run the job again, and seed any randomness from context().seed"
            )
        versions: dict[str, Any] = {}
        for stamp in (stamp for result in self._ledger.results.values() for stamp in result.modules):
            if versions.setdefault(stamp.path, stamp.version) != stamp.version:
                raise JobError(f"{stamp.path} was edited while the job ran, and tasks used both versions; run it again")

    def _commit(self, skipped: list[Skipped]) -> None:
        lines = [json.dumps(entry._asdict()) for entry in skipped]
        if self._output is None:
            for line in lines:
                self._ledger.log(f"mapfold: skipped {line}")
            return
        parts = [result.part for _, result in sorted(self._ledger.results.items()) if result.part]
        self._output.commit(parts, {BAD_RECORDS: "".join(f"{line}\n" for line in lines).encode()} if lines else {})

    def _debug(self, failed: TaskFailed, error: JobError) -> None:
        from mapfold.driver.debugging import debug

        debug(partial(self._session.replay, failed.task), failed.failure, error, self._ledger.log)

    def _write_reports(self, error: BaseException | None) -> None:
        if self._settings.reports and self._stages:
            from mapfold.driver.history import history
            from mapfold.report.files import write_report

            for path in self._settings.reports:
                write_report(path, history(self._plan, self._settings, self._ledger, error))


def _advise(error: BaseException, advice: str) -> None:
    if isinstance(error, MapfoldError):
        error.args = (f"{error}\n{advice}",)
    else:
        error.add_note(advice)
