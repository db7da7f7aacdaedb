"""One attempt at one task. Its outcome depends only on its spec and its input blocks."""

from __future__ import annotations

import inspect
import os
import pickle
import random
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from isal.isal_zlib import crc32

from mapfold.errors import RecordError
from mapfold.kernel import native
from mapfold.shuffle.blocks import Block, LostBlocks
from mapfold.shuffle.merge import BoundedMerge
from mapfold.sizes import KB
from mapfold.task import context as running
from mapfold.task.context import Context, Resources
from mapfold.task.failures import failure_from
from mapfold.task.inputs import Input, Rejected, ShuffleInput, SplitInput, record_text
from mapfold.task.messages import Failure, Lost, Outcome, Pulse, TaskResult, TaskSpec
from mapfold.task.outputs import Output, open_output
from mapfold.task.pipeline import Pipeline
from mapfold.task.program import Program, ReadSplit, ShuffleByKey, ShuffleInOrder
from mapfold.task.shipping import unpack_program


class ShuffleBlocks(NamedTuple):
    blocks: Sequence[Block]  # In any order.
    digest: int  # See digest_of_inputs.


class Shares(NamedTuple):
    """How a task divides its memory."""

    frame: int
    merge: int
    collect: int
    hold: int  # For the output of a record that may yet be skipped.

    @classmethod
    def of(cls, memory: int, program: Program, may_skip: bool) -> Shares:
        frame = max(KB, min(memory // 512, 128 * KB))
        hold = memory // 8 if may_skip else 0
        free = max(frame, memory - 2 * hold - 8 * frame)  # A few frames are on their way in or out.
        merges = not isinstance(program.input, ReadSplit)
        collects = isinstance(program.output, ShuffleByKey | ShuffleInOrder)
        merge = (free // 4 if collects else free) if merges else 0
        return cls(frame, merge, free - merge, hold)


class Task:
    """`scratch` is a private folder. A result's `runs` are left there, and nothing else."""

    def __init__(
        self, spec: TaskSpec, resources: Resources, scratch: str, gather: Callable[[], ShuffleBlocks] | None = None
    ) -> None:
        self.error: BaseException | None = None
        self._spec = spec
        self._gather = gather
        self._context = Context(spec.options.config, resources)
        self._context.stage, self._context.task = spec.stage, spec.number
        self._context.attempt = self._attempt = os.urandom(6).hex()
        self._context.seed = self._seed = crc32(repr((spec.options.seed, spec.stage, spec.number)).encode())
        self._path = os.path.join(scratch, f"stage-{spec.stage}-task-{spec.number}-{self._attempt}")
        self._input: Input | None = None
        self._output: Output | None = None
        self._pipeline: Pipeline | None = None
        self._skipped: list[Failure] = []
        self._files_skipped = 0
        self._during: str | None = "loading the job"

    def run(self) -> Outcome:
        running.task = self._context
        try:
            with ExitStack() as cleanup:
                return self._run(cleanup)
        except BaseException as error:
            self.error = (self._input and self._input.read_failure()) or error
            if self._output:
                self._output.discard()
            return self._explain(self.error)
        finally:
            running.task = None

    def pulse(self) -> Pulse:
        """May be called from another thread."""
        source, output = self._input, self._output
        share = min(1.0, source.bytes_read / source.size) if source and source.size else 0.0
        moved = (source.bytes_read if source else 0) + (output.bytes_written() if output else 0)
        return Pulse(share, self._counters(), moved)

    def _run(self, cleanup: ExitStack) -> TaskResult:
        started = time.perf_counter()
        spec, options = self._spec, self._spec.options
        profile = cleanup.enter_context(_Profile()) if options.profile else None
        # The split goes first: loading a class again rebinds its methods, and they must share the program's globals.
        split = pickle.loads(spec.split) if spec.split is not None else ()
        program = unpack_program(spec.code)
        self._context.phase = program.phase
        self._during = None
        shares = Shares.of(spec.memory, program, options.max_bad_records > 0)
        inputs_digest = 0
        if isinstance(program.input, ReadSplit):
            self._input = SplitInput(split, program.input.limit, self._context, options.skip_damaged_files, self._skip)
        else:
            assert self._gather is not None
            blocks, inputs_digest = self._gather()
            merge = partial(BoundedMerge, shares.merge, shares.frame, self._path, spec.compress)
            self._input = ShuffleInput(program.input, blocks, merge)
        cleanup.callback(self._input.close)
        self._output = open_output(program.output, spec, self._attempt, self._path, shares.collect, shares.frame)
        self._process(program, self._input, self._output, shares, cleanup)
        result = TaskResult(
            counters={**self._counters(), f"{program.phase}.tasks": 1},
            inputs_digest=inputs_digest,
            seconds=time.perf_counter() - started,
            user_share=profile.share() if profile else None,
            piece_lengths=self._input.piece_lengths,
            skipped=self._skipped,
            hottest=self._input.hottest(),
        )
        return self._output.finish(result)

    def _process(self, program: Program, source: Input, output: Output, shares: Shares, cleanup: ExitStack) -> None:
        setup, teardown = program.hooks
        random.seed(self._seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(self._seed)
        # When teardown yields what the other functions gathered, those have no reason to yield themselves.
        none_is_empty = inspect.isgeneratorfunction(teardown)
        stream = source.open(none_is_empty)
        if self._spec.witness:
            witness = os.open(self._spec.witness, os.O_WRONLY | os.O_CREAT, 0o600)
            cleanup.callback(os.close, witness)
            source.source.on_record = partial(self._testify, witness, source)
        if setup:
            self._during = "setup()"
            if inspect.isgenerator(setup()):
                raise RecordError("setup() cannot yield records; only teardown() can")
            self._during = None
        skip = self._skip_record if self._spec.options.max_bad_records else None
        self._pipeline = Pipeline(self._context, shares.hold, none_is_empty, skip)
        self._pipeline.run(source.source, stream, program.steps, output.sink, output.limit)
        if error := source.read_failure():
            raise error
        if teardown:
            self._during = "teardown()"
            output.sink.drain(native.ResultSource(lambda: [] if (made := teardown()) is None else made))
            self._during = None
        output.sink.close()

    def _testify(self, witness: int, source: Input) -> None:
        os.pwrite(witness, pickle.dumps(source.locate(Failure("crash", "", ""))), 0)

    def _skip_record(self, error: Exception, source: native.Source, retracted: bool) -> None:
        assert self._input is not None
        failure = failure_from(error)
        if failure.kind not in ("user", "record") or self._input.read_failure():
            raise error
        if source is self._input.source:
            failure = self._input.locate(failure)
        else:
            failure = failure._replace(record=record_text(source.current), during="the steps after map_partitions")
        if not retracted:
            reason = "\nThe record cannot be skipped, as its output was too large to hold back; raise --memory."
            raise Rejected(failure._replace(message=failure.message + reason)) from error
        self._skip(failure)

    def _skip(self, failure: Failure) -> None:
        allowed = self._spec.options.max_bad_records
        if failure.kind != "input" and self._bad_records() >= allowed:
            raise Rejected(over_the_limit(failure, allowed))
        self._skipped.append(failure)
        self._files_skipped += failure.kind == "input"

    def _bad_records(self) -> int:
        return len(self._skipped) - self._files_skipped

    def _explain(self, error: BaseException) -> Failure | Lost:
        if isinstance(error, LostBlocks):
            return Lost(error.producers)
        if isinstance(error, Rejected):
            return error.failure
        failure = failure_from(error)._replace(during=self._during)
        if self._output and self._output.sink.flushing:
            return self._output.locate(failure)
        return self._input.locate(failure) if self._input and not self._during else failure

    def _counters(self) -> dict[str, int]:
        counters = dict(self._pipeline.settled_counts) if self._pipeline else {}
        for name, amount in list(self._context.counts.items()):
            counters[name] = counters.get(name, 0) + amount
        if self._input and self._output:
            phase, sink = self._context.phase, self._output.sink
            counters |= self._input.counters() | self._output.counters()
            counters |= {f"{phase}.records_out": sink.count, f"{phase}.bytes_out": sink.size}
        if self._skipped:
            counters |= {"skipped.records": self._bad_records(), "skipped.files": self._files_skipped}
        return counters


def over_the_limit(failure: Failure, allowed: int) -> Failure:
    if not allowed:
        return failure
    return failure._replace(message=f"{failure.message}\nThat is one more than --max-bad-records {allowed} allows.")


class _Profile(threading.Thread):
    """Estimates the share of time in user code by sampling, since timing each call would distort it."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._hits = self._samples = 0
        self._stopped = False

    def __enter__(self) -> _Profile:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self.join()

    def run(self) -> None:
        while not self._stopped:
            hits = native.sample_user_code(4, 500)
            self._hits, self._samples = self._hits + hits, self._samples + 4

    def share(self) -> float | None:
        return self._hits / self._samples if self._samples else None
