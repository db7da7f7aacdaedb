"""A worker process, as the driver sees it. Each has its own pipes, so no lock can die with one.

Workers are fresh interpreters. They never import the driver's main module, so scripts need no guard. Each leads
its own process group: Ctrl-C reaches only the driver, and killing a worker also kills whatever it started.
"""

from __future__ import annotations

import codecs
import os
import select
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from mapfold.backends.local.assignment import Report
from mapfold.backends.local.channel import take_messages
from mapfold.errors import JobError
from mapfold.sizes import KB
from mapfold.task.messages import Failure, Pulse, TaskResult
from mapfold.task.modules import ModuleStamp

_READ_SIZE = 256 * KB
_START = (
    "import gc, sys; gc.disable(); sys.path.insert(0, sys.argv[1]); import mapfold; del sys.path[0]; "
    "from mapfold.backends.local.worker import main; main(*map(int, sys.argv[2:]))"
)
_lifelines: set[int] = set()


def _drop_lifelines() -> None:
    """A forked child's copies would keep the workers alive after their driver."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)


def worker_environment() -> dict[str, str]:
    # One string hash for all workers, so that a set iterates the same way in each.
    return {**os.environ, "PYTHONHASHSEED": "0"}


class WorkerProcess:
    def __init__(self, name: str) -> None:
        self.name = name
        self.attempt: int | None = None
        self.job: str | None = None  # The one whose surroundings it was last sent.
        self.modules: list[ModuleStamp] = []
        self._unsent = bytearray()
        self._received = bytearray()
        self._log_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._log_line = ""
        try:
            self._start()
        except OSError as error:
            raise JobError(f"cannot start a worker: {error.strerror}; try fewer --workers") from None
        _lifelines.add(self._lifeline)
        for descriptor in (self._orders, self._reports, self._log):
            os.set_blocking(descriptor, False)

    def _start(self) -> None:
        with ExitStack() as our_ends, ExitStack() as their_ends:

            def pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
                ends = os.pipe()
                reader.callback(os.close, ends[0])
                writer.callback(os.close, ends[1])
                return ends

            orders, self._orders = pipe(their_ends, our_ends)
            self._reports, reports = pipe(our_ends, their_ends)
            self._log, log = pipe(our_ends, their_ends)
            lifeline, self._lifeline = pipe(their_ends, our_ends)
            theirs = (orders, reports, lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, Path(__file__).parents[3], *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=theirs,
                env=worker_environment(),
                start_new_session=True,
            )
            self._pipes = our_ends.pop_all()

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def register(self, waiting: select.poll) -> None:
        waiting.register(self._reports, select.POLLIN)
        waiting.register(self._log, select.POLLIN)
        if self._unsent:
            waiting.register(self._orders, select.POLLOUT)

    def send(self, message: bytes) -> None:
        self._unsent += message
        with suppress(BlockingIOError, BrokenPipeError):
            while self._unsent:
                del self._unsent[: os.write(self._orders, self._unsent)]

    def exchange(self) -> list[Report]:
        self.send(b"")
        self._received += _read_waiting(self._reports)
        news = list(take_messages(self._received))
        ends = self.has_exited() or not all(isinstance(message, Pulse) for message in news)
        reports = [Report(None, line) for line in self._log_lines(ends)]
        for message in news:
            if isinstance(message, Pulse):
                reports.append(Report(self.attempt, message))
                continue
            outcome, self.modules = message
            if isinstance(outcome, TaskResult):
                outcome = outcome._replace(modules=self.modules)
            reports.append(Report(self.attempt, outcome))
            # A worker that ran out of memory stays with its attempt, to be killed with it.
            if not (isinstance(outcome, Failure) and outcome.kind == "memory"):
                self.attempt = None
        return reports

    def cause_of_death(self) -> str:
        code = self._process.returncode
        if code >= 0:
            return f"its worker exited with status {code}"
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        hint = ", as happens when the machine runs out of memory; try a lower --memory" * (-code == signal.SIGKILL)
        return f"its worker was killed by {name}{hint}"

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        _lifelines.discard(self._lifeline)
        self._pipes.close()

    def _log_lines(self, including_unfinished: bool) -> list[str]:
        *lines, self._log_line = (self._log_line + self._log_decoder.decode(_read_waiting(self._log))).split("\n")
        if self._log_line and (including_unfinished or len(self._log_line) > _READ_SIZE):
            lines.append(self._log_line)
            self._log_line = ""
        return lines


def _read_waiting(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _READ_SIZE)
    except BlockingIOError:
        return b""
