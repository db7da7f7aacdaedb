"""Runs a mapper, combiner or reducer of mrjob's as a step of a task."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cloudpickle
import mrjob
from mrjob import protocol
from mrjob.job import MRJob

import mapfold as mf
from mapfold.adapters.mrjob.calls import counting_directly, link_for
from mapfold.adapters.mrjob.code import replace_items, replace_methods
from mapfold.adapters.mrjob.environment import Phase, RedirectedStream
from mapfold.adapters.mrjob.native import JobPhase, KeyGroups, PairReader, PairWriter
from mapfold.extension import Command, Linker, Reporter, ResultSource, Stream, Tolerance, task_failure

# Which tasks start although they have no input. mrjob makes no such task unless there is no input at all, and a
# job that sends every value to one key counts on its `reducer_final` running once.
WhenEmpty = Literal["all", "first", "none"]
Notation = Literal["bytes", "text", "json", "repr", "pickle"]

_MRJOB = os.path.dirname(mrjob.__file__) + os.sep
_EXAMPLES = _MRJOB + "examples" + os.sep
# mrjob's own protocols, which the kernel can speak.
_NOTATIONS: dict[str, Notation] = {
    "Bytes": "bytes",
    "Text": "text",
    "StandardJSON": "json",
    "Repr": "repr",
    "Pickle": "pickle",
}
_START = (
    "import sys; from mapfold.adapters.mrjob.code import run_in_this_process as run; run(sys.argv[1], sys.argv[2:])"
)
_LOCK = "import fcntl; fcntl.flock(9, fcntl.LOCK_EX)"


class LineProtocol(NamedTuple):
    method: Callable[..., Any]
    notation: Notation | None = None
    has_key: bool = True


def _starts_empty(when_empty: WhenEmpty) -> bool:
    return when_empty == "all" or (when_empty == "first" and not mf.context().task)


@dataclass(frozen=True)
class InWorkerStep:
    """Runs the job's methods within the worker, as the engine runs its own steps."""

    phase: Phase
    when_empty: WhenEmpty
    reads_input: bool  # Its records are the input's own lines, so the task can say where one is, and skip it.

    def __call__(self, upstream: Stream, link: Linker) -> Stream:
        reader = PairReader(upstream)
        if not (_starts_empty(self.when_empty) or reader.has_input()):
            return upstream
        try:
            return self._begin(reader, link, mf.context().cleanup.enter_context(ExitStack()))
        except Exception as error:
            raise task_failure(error, f"the start of {self.phase.description}", _is_shown) from error

    def _begin(self, reader: PairReader, link: Linker, restore: ExitStack) -> Stream:
        phase, role = self.phase, self.phase.role
        _report_to(Reporter(phase.reporting), restore)
        job = phase.enter(restore)
        read, write = job.pick_protocols(phase.step, role)
        step = job.steps()[phase.step]
        writer = PairWriter(*line_protocol(write, "write"))
        replace_items(vars(sys), {"stdout": RedirectedStream(writer.write)}, restore)
        raw = partial(step["mapper_raw"], *job.options.args) if phase.is_raw else None
        groups = None if role == "mapper" else KeyGroups(reader)
        during: str | None = phase.description if raw else f"{role}_init of step {phase.step + 1}"

        def streams() -> Iterator[Stream]:
            nonlocal during
            yield ResultSource(_results, step[f"{role}_init"], raw)
            during = None
            # The compiler goes by what the job's attributes hold, so it waits until they are set.
            yield link(groups or reader, [link_for(step[role], bool(groups))], writer)
            during = f"{role}_final of step {phase.step + 1}"
            yield ResultSource(_results, step[f"{role}_final"], restore.close)

        def explain(error: Exception) -> BaseException:
            if during:
                return task_failure(error, during, _is_shown)
            if groups and not groups.failure:
                return task_failure(error, phase.description, _is_shown, key=groups.key)
            if self.reads_input:
                return error
            cause: Any = groups.failure if groups else error
            return task_failure(cause, phase.description, _is_shown, record=reader.line)

        return JobPhase(reader, line_protocol(read, "read"), writer, streams(), explain)


def _report_to(reporter: Reporter, restore: ExitStack) -> None:
    restore.callback(reporter.finish)
    stderr = RedirectedStream(reporter.write, 2)
    replace_items(vars(sys), {"stderr": stderr}, restore)
    if MRJob.increment_counter.__module__ == MRJob.__module__:
        replace_methods(restore, increment_counter=counting_directly(MRJob.increment_counter, reporter, stderr))


def line_protocol(method: Callable[..., Any], name: Literal["read", "write"]) -> LineProtocol:
    """Describes a protocol's method. It is stock only if every method involved is mrjob's own, and unpatched."""
    owner = getattr(method, "__self__", None)
    helper = "_loads" if name == "read" else "_dumps"
    for prefix, notation in _NOTATIONS.items():
        for stock in (getattr(protocol, f"{prefix}Protocol"), getattr(protocol, f"{prefix}ValueProtocol")):
            used: list[tuple[Any, Any]] = [(method, getattr(stock, name))]
            used += [(getattr(owner, helper, None), getattr(stock, helper))] if hasattr(stock, helper) else []
            if all(getattr(got, "__func__", None) is own and own.__module__ == protocol.__name__ for got, own in used):
                return LineProtocol(method, notation, has_key="Value" not in stock.__name__)
    return LineProtocol(method)


def _is_shown(filename: str) -> bool:
    """Leaves mrjob's own lines out of a traceback, but not those of the jobs that come with it."""
    return filename.startswith(_EXAMPLES) or not filename.startswith(_MRJOB)


def _results(*functions: Callable[[], Any] | None) -> Iterator[Any]:
    for function in filter(None, functions):
        yield from function() or ()


class JobProcess(NamedTuple):
    """How to start a job that needs a process of its own."""

    shell: Sequence[str]
    setup: Sequence[str]  # Shell commands, which may use $task_folder.
    script: Sequence[str] | None  # An interpreter of the user's choice, and the script's name.

    def words(self, phase: Phase, folder: str, environment: dict[str, str]) -> list[str]:
        path = phase.module_path(folder)
        if self.script:
            words, path = list(self.script), path[: -len(sys.path)]
        else:
            Path(folder, ".job.pickle").write_bytes(cloudpickle.dumps(phase.config.code))
            words = [sys.executable, "-c", _START, ".job.pickle"]
            path = [*map(os.path.abspath, path), str(Path(mf.__file__).parents[1])]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), *path]))
        words += phase.arguments()
        if not self.setup:
            return words
        # Tasks share what was unpacked, so they take turns to set it up.
        lock = shlex.quote(os.path.join(mf.context().scratch, "setup.lock"))
        in_turn = ["{", shlex.join([sys.executable, "-c", _LOCK]), *self.setup, f"}} </dev/null >&2 9>{lock}"]
        lines = ["task_folder=$PWD", *in_turn, 'cd "$task_folder"', 'exec "$@"']
        return [*self.shell, "-c", "\n".join(lines), "setup", *words]


@dataclass(frozen=True)
class SubprocessStep:
    """Runs a command, a pre-filter, or a job that needs a process of its own."""

    phase: Phase
    when_empty: WhenEmpty
    program: Sequence[str] | JobProcess
    tolerates: Tolerance = "nothing"

    def __call__(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        phase, program = self.phase, self.program
        if not ((first := next(blocks, b"")) or _starts_empty(self.when_empty)):
            return
        folder = phase.config.folder.create()
        environment = phase.environment(folder)
        words = program.words(phase, folder, environment) if isinstance(program, JobProcess) else program
        role = "the pre-filter of " * (self.tolerates != "nothing") + phase.description
        command = Command(words, role, folder, environment, phase.reporting, tolerates=self.tolerates)
        yield from command._replace(is_ours=isinstance(program, JobProcess)).run(chain([first], blocks))
