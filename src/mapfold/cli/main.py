"""Chooses the subcommand, and turns how it ended into an exit status."""

from __future__ import annotations

import argparse
import gc
import io
import os
import signal
import sys
from importlib import import_module
from types import ModuleType

from mapfold.errors import MapfoldError, UsageError
from mapfold.version import VERSION

COMMANDS = {
    "run": "run a job over some input",
    "watch": "run a job again and again, as its input grows",
    "cat": "print the records of files in any format",
    "sql": "answer a query over files, tables and databases",
    "load": "write a table as indexed Parquet",
    "cube": "compute every roll-up of a table, query it, or report what stands out",
    "explain": "print the stages that a job would run, with the planner's reasons",
    "trace": "print a small input's records after each phase",
    "check": "test whether the answer depends on the combiner or the splits",
    "mrjob": "run a script that was written for mrjob",
    "streaming": "run a Hadoop Streaming command",
    "images": "bundle, inspect, shrink and download images",
}
FAILED, BAD_USAGE = 1, 2
_terminated_by: list[int] = []  # Not in the exception, which Ray replaces with one of its own.


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mapfold",
        description="MapReduce for Python.",
        epilog="example:\n  mapfold run wordcount books/ -o counts/",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mapfold {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    arguments = sys.argv[1:] if arguments is None else arguments
    command = parser.parse_args(arguments[:1]).command
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP, and must go on doing so.
            signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names and records may hold what it cannot encode.
    try:
        status: int = _load(command).main(arguments[1:])
        sys.stdout.flush()
    except MapfoldError as error:
        print(f"mapfold: {error}", file=sys.stderr)
        return BAD_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt as interrupt:
        print("mapfold: interrupted", *getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        return 128 + (_terminated_by.pop() if _terminated_by else signal.SIGINT)
    except BrokenPipeError:
        # The reader has all that it wanted. Python would complain when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


def _load(command: str) -> ModuleType:
    """What imports make lasts until the process ends, so the collector need never look at it."""
    gc.disable()
    try:
        return import_module(f"mapfold.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()


def _terminate(number: int, frame: object) -> None:
    """SIGTERM and SIGHUP get the same clean-up as Ctrl-C."""
    _terminated_by.append(number)
    raise KeyboardInterrupt
