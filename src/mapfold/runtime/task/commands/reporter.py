"""A program's standard error, on which Hadoop lets it count and report its status."""

from __future__ import annotations

import re
import sys
import time
from collections import deque
from typing import NamedTuple

from mapfold.kernel.native import add_count
from mapfold.runtime.task.context import context
from mapfold.support.sizes import KB
from mapfold.support.terminal import printable

SEPARATOR = ", "  # Between the parts of a counter's name, none of which can hold a comma.

_COUNTER = re.compile(r"([^,]*),([^,]*),\s*([-+]?[0-9]{1,30})\s*")
_LONGEST_LINE = 64 * KB
_KEPT_LINES, _KEPT_LENGTH = 10, 200
_SECONDS_BETWEEN_STATUSES = 1.0


class Reporting(NamedTuple):
    """How a program marks its reports on standard error, and what goes before its counters' names."""

    counter_prefix: str = ""
    mark: str = "reporter:"


class Reporter:
    """Reads a program's standard error. Lines that report no counter or status go to the log."""

    def __init__(self, reporting: Reporting) -> None:
        self.last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._counter_prefix = reporting.counter_prefix
        self._counter_mark, self._status_mark = f"{reporting.mark}counter:", f"{reporting.mark}status:"
        self._context = context()
        self._log = sys.stderr
        self._names: dict[str, dict[str, str]] = {}  # By group and counter.
        self._begun = b""
        self._next_status = 0.0

    def write(self, data: bytes) -> None:
        self._context.signs_of_life += 1
        *lines, self._begun = (self._begun + data).split(b"\n")
        for line in lines:
            self._take(line)
        if len(self._begun) > _LONGEST_LINE:
            self.finish()

    def count_again(self, group: object, counter: object, amount: object) -> bool:
        """Does what a counter's line would, if such a line has been counted before. It is cheap in compiled code."""
        if type(group) is not str or type(counter) is not str or type(amount) is not int or self._begun:
            return False
        names = self._names.get(group)
        if names is None or (name := names.get(counter)) is None or abs(amount) > sys.maxsize:
            return False
        add_count(self._context.counts, name, amount)
        add_count(self._context.reports, "counters", 1)
        return True

    def finish(self) -> None:
        if self._begun:
            self._take(self._begun)
            self._begun = b""

    def _take(self, raw: bytes) -> None:
        line = printable(raw.rstrip(b"\r").decode(errors="backslashreplace"))
        if line.startswith(self._counter_mark):
            if match := _COUNTER.fullmatch(line, len(self._counter_mark)):
                name = self._counter_prefix + match[1] + SEPARATOR + match[2]
                self._names.setdefault(match[1], {})[match[2]] = name
                add_count(self._context.counts, name, int(match[3]))
            else:
                print(f"mapfold: not counted, as it is not GROUP,NAME,INTEGER: {line}", file=self._log)
        elif line.startswith(self._status_mark):
            if time.monotonic() >= self._next_status:
                self._next_status = time.monotonic() + _SECONDS_BETWEEN_STATUSES
                status = line.removeprefix(self._status_mark)
                print(f"{self._context.phase} task {self._context.task}: {status}", file=self._log)
        else:
            self.last_lines.append(line[:_KEPT_LENGTH])
            print(line, file=self._log)
