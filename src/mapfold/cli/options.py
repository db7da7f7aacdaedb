"""The arguments that every command on a job shares: the job, its input, its own options and the engine's."""

from __future__ import annotations

import argparse
import inspect
import os
import sys
from typing import Any, NamedTuple

from mapfold.backends import registry
from mapfold.cli.conversion import conversion, setting
from mapfold.cli.formats import add_input_options, input_source
from mapfold.cli.job_file import JobFile, bundled_jobs
from mapfold.dataset import Dataset
from mapfold.engine import Engine
from mapfold.errors import UsageError
from mapfold.plan.logical import Read
from mapfold.plan.rules import RULES
from mapfold.task import context as running
from mapfold.task.context import Context, Resources

STATE_HELP = "the folder for partial results (default: the output's name, with .state added)"
_JOB_OPTION = "job_option_"


class Command(NamedTuple):
    """A parsed command line."""

    arguments: argparse.Namespace
    job: JobFile

    def records(self) -> Dataset[Any]:
        return Dataset(Read(input_source(self.arguments.inputs, self.arguments, self.job.input_format)))

    def dataset(self) -> Dataset[Any]:
        """Call this under the engine, because a pipeline may run actions of its own."""
        return self.job.build(self.records(), self.job_options())

    def job_options(self) -> dict[str, Any]:
        given = vars(self.arguments).items()
        return {name.removeprefix(_JOB_OPTION): value for name, value in given if name.startswith(_JOB_OPTION)}

    def engine_options(self) -> dict[str, Any]:
        """Keywords for Engine, from the options that `job_parser` and `add_engine_options` add."""
        return engine_keywords(self.arguments)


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
    add("inputs", metavar="INPUT", nargs="*", help="a file, folder, glob or database URL, or - for standard input")
    add("-h", "--help", action="store_true", help="show this help; after JOB, with the job's own options")
    add = add_input_options(parser).add_argument
    add("--limit", type=int, metavar="N", help="read only the first N records, for a trial run")
    add = parser.add_argument_group("planning").add_argument
    add("--split-size", metavar="SIZE", help="input for each map task (default: by the input's size)")
    add("--partitions", type=int, metavar="N", help="parts for each shuffle (default: by the input's size)")
    add("--broadcast-size", metavar="SIZE", help="the largest side of a join that is sent to every worker")
    add("--rules-off", metavar="RULE", action="append", help=f"plan without one of: {', '.join(RULES)}, or all")
    add = parser.add_argument_group("what the job sees").add_argument
    add("-D", dest="config", metavar="KEY=VALUE", type=setting, action="append", help="for context().config")
    add("--file", dest="files", metavar="[NAME=]PATH", action="append", help="a side file, for context().files")
    add("--seed", type=int, metavar="N", help="for each task's random numbers (default: 0)")
    return parser


def add_engine_options(parser: argparse.ArgumentParser, with_failures: bool = True) -> None:
    add = parser.add_argument_group("resources").add_argument
    add("--workers", type=int, metavar="N", help="tasks at once (default: every usable core)")
    add("--memory", metavar="SIZE", help="budget for all buffers, such as 2GB (default: half the usable memory)")
    add("--scratch", metavar="DIR", help="for shuffle files (default: a temporary folder on disk)")
    add("--backend", choices=registry.NAMES, help="where tasks run (default: local)")
    add("--address", help="a cluster to join")
    if not with_failures:
        return
    add = parser.add_argument_group("failures").add_argument
    add("--max-bad-records", type=int, metavar="N", help="skip and save up to N bad records (default: 0)")
    add("--skip-damaged-files", action="store_true", help="leave out and list truncated or corrupt files")
    add("--retries", type=int, metavar="N", help="run a task again after an exception (default: 0)")
    add("--task-timeout", type=float, metavar="SECONDS", help="restart a task with no progress (default: 600)")
    add("--speculate", action="store_true", help="start backups of slow tasks")
    add("--resume", action="store_true", help="go on from the work that a failed run kept")
    add("--debug", action="store_true", help="replay a failing record under the debugger")
    add("--redact", action="store_true", help="keep the data out of errors, reports and saved work")
    add("--report", metavar="FILE", action="append", help="describe the run in an .html or .json file")


def parse_command(parser: argparse.ArgumentParser, arguments: list[str]) -> Command:
    """In two passes, because the job's own options are known only once it is loaded."""
    first, _ = parser.parse_known_intermixed_args(arguments)
    if first.job is None and not first.help:
        parser.error("name a job and its input")
    job = None
    if first.job is not None:
        options = engine_keywords(first)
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


def engine_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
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
                **conversion(parameter),
            )
        except argparse.ArgumentError:
            raise UsageError(
                f"{flag} is one of mapfold's own options; rename `{parameter.name}` in {job.name}"
            ) from None
