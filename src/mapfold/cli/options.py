"""The arguments that every command on a job shares: the job, its input, its own options and the engine's."""

from __future__ import annotations

import argparse
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mapfold.backends import registry
from mapfold.cli.job_file import JobFile, bundled_jobs
from mapfold.dataset import Dataset
from mapfold.engine import Engine
from mapfold.errors import UsageError
from mapfold.formats.text import MAX_LINE_LENGTH
from mapfold.kernel.misuse import function_name
from mapfold.sources import read_text
from mapfold.task import context as running
from mapfold.task.context import Context, Resources

_JOB_OPTION = "job_option_"


class Command(NamedTuple):
    """A parsed command line."""

    arguments: argparse.Namespace
    job: JobFile

    def records(self) -> Dataset[Any]:
        given = self.arguments
        return read_text(given.inputs, given.delimiter, given.encoding, max_line_length=given.max_line_length)

    def dataset(self) -> Dataset[Any]:
        """Call this under the engine, because a pipeline may run actions of its own."""
        given = vars(self.arguments).items()
        options = {name.removeprefix(_JOB_OPTION): value for name, value in given if name.startswith(_JOB_OPTION)}
        return self.job.build(self.records(), options)

    def engine_options(self) -> dict[str, Any]:
        """Keywords for Engine, from the options that `job_parser` and `add_engine_options` add."""
        return _engine_options(self.arguments)


def job_parser(command: str, description: str, example: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"mapfold {command}",
        usage=f"mapfold {command} JOB INPUT... [options]",
        description=description,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        add_help=False,
    )
    add = parser.add_argument
    add("job", metavar="JOB", nargs="?", help=f"a Python file, or a bundled job: {', '.join(bundled_jobs())}")
    add("inputs", metavar="INPUT", nargs="*", help="a file, folder or glob, or - for standard input")
    add("-h", "--help", action="store_true", help="show this help; after JOB, with the job's own options")
    add = parser.add_argument_group("input").add_argument
    add("--encoding", default="utf-8", help="of the text (default: utf-8)")
    add("--delimiter", type=_with_escapes, help=r"what ends a record, such as '\0' (default: LF, CRLF or CR)")
    add("--max-line-length", metavar="SIZE", default=MAX_LINE_LENGTH, help="in characters (default: 16M)")
    add("--limit", type=int, metavar="N", help="read only the first N records, for a trial run")
    add("--split-size", metavar="SIZE", help="input for each map task (default: by the input's size)")
    add("--partitions", type=int, metavar="N", help="parts for each shuffle (default: by the input's size)")
    add = parser.add_argument_group("what the job sees").add_argument
    add("-D", dest="config", metavar="KEY=VALUE", type=_setting, action="append", help="for context().config")
    add("--file", dest="files", metavar="[NAME=]PATH", action="append", help="a side file, for context().files")
    add("--seed", type=int, metavar="N", help="for each task's random numbers (default: 0)")
    return parser


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("resources").add_argument
    add("--workers", type=int, metavar="N", help="tasks at once (default: every usable core)")
    add("--memory", metavar="SIZE", help="budget for all buffers, such as 2GB (default: half the usable memory)")
    add("--scratch", metavar="DIR", help="for shuffle files (default: a temporary folder on disk)")
    add("--backend", choices=registry.NAMES, help="where tasks run (default: local)")
    add("--address", help="a cluster to join")
    add = parser.add_argument_group("failures").add_argument
    add("--max-bad-records", type=int, metavar="N", help="skip and save up to N bad records (default: 0)")
    add("--skip-damaged-files", action="store_true", help="leave out and list truncated or corrupt files")
    add("--retries", type=int, metavar="N", help="run a task again after an exception (default: 0)")
    add("--task-timeout", type=float, metavar="SECONDS", help="restart a task with no progress (default: 600)")
    add("--speculate", action="store_true", help="start backups of slow tasks")
    add("--resume", action="store_true", help="go on from the work that a failed run kept")
    add("--debug", action="store_true", help="replay a failing record under the debugger")
    add("--report", metavar="FILE", action="append", help="describe the run in an .html or .json file")


def parse_command(parser: argparse.ArgumentParser, arguments: list[str]) -> Command:
    """In two passes, because the job's own options are known only once it is loaded."""
    first, _ = parser.parse_known_intermixed_args(arguments)
    if first.job is None and not first.help:
        parser.error("name a job and its input")
    job = None
    if first.job is not None:
        options = _engine_options(first)
        running.driver.set(Context(options.get("config", {}), Resources(options.get("files", {}), {})))
        job = JobFile(first.job)
        _add_job_options(parser, job)
    if job is None or first.help:
        parser.print_help()
        parser.exit()
    given = parser.parse_intermixed_args(arguments)
    if not given.inputs:
        parser.error("name the input, or - for standard input")
    return Command(given, job)


def restart_as_worker(command: str, arguments: list[str]) -> None:
    """A process that runs tasks itself needs the string hash that all workers share."""
    if sys.flags.hash_randomization and not sys.flags.ignore_environment:
        command_line = [sys.executable, "-P", "-m", "mapfold", command, *arguments]
        os.execve(sys.executable, command_line, os.environ | {"PYTHONHASHSEED": "0"})


def _engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = inspect.signature(Engine).parameters
    options = {name: value for name, value in vars(arguments).items() if name in names and value is not None}
    if "config" in options:
        options["config"] = dict(options["config"])
    if "files" in options:
        named = [_side_file(text) for text in options["files"]]
        options["files"] = dict(named)
        if len(options["files"]) < len(set(named)):
            raise UsageError("two side files have the same name; give each its own, as in --file NAME=PATH")
    return options


def _side_file(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    return (name, path) if equals and not os.path.exists(text) else (os.path.basename(text), text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, not {text!r}")
    return key, value


def _with_escapes(text: str) -> str:
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


def _add_job_options(parser: argparse.ArgumentParser, job: JobFile) -> None:
    group = parser.add_argument_group(f"options of {job.name}", job.description)
    for parameter in job.parameters():
        flag = f"--{parameter.name.replace('_', '-')}"
        has_default = parameter.default is not parameter.empty
        try:
            group.add_argument(
                flag,
                dest=_JOB_OPTION + parameter.name,
                default=argparse.SUPPRESS,
                required=not has_default,
                help=f"(default: {parameter.default})".replace("%", "%%") if has_default else "(required)",
                **_conversion(parameter),
            )
        except argparse.ArgumentError:
            raise UsageError(
                f"{flag} is one of mapfold's own options; rename `{parameter.name}` in {job.name}"
            ) from None


def _conversion(parameter: inspect.Parameter) -> dict[str, Any]:
    """From the annotation, or else the default's type."""
    kind: Any = parameter.annotation
    if kind is parameter.empty:
        kind = str if parameter.default is None or parameter.default is parameter.empty else type(parameter.default)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kind = next(member for member in typing.get_args(kind) if member is not type(None))
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    origin, members = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Literal:
        return {"choices": members, "type": type(members[0])}
    conversion: dict[str, Any] = {"metavar": parameter.name.upper()}
    if origin in (list, tuple, set, frozenset, Sequence):
        conversion |= {"action": _Gather, "const": list if origin is Sequence else origin}
        kind = members[0] if members else str
    return {**conversion, "type": _converter(kind)}


class _Gather(argparse.Action):
    """An option that may be repeated. `const` is the type of the collection."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, self.const([*getattr(namespace, self.dest, ()), value]))


def _converter(kind: Any) -> Callable[[str], Any]:
    parse = str if kind is Any else getattr(kind, "fromisoformat", kind)

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except Exception:  # argparse expects ValueError, which Decimal, for one, does not raise.
            raise argparse.ArgumentTypeError(f"{text!r} is not a valid {function_name(kind)}") from None

    return convert
