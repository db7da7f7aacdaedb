"""mapfold explain: prints the stages that a job would run."""

from __future__ import annotations

from mapfold.cli.options import job_parser, parse_command
from mapfold.engine import Engine


def main(arguments: list[str]) -> int:
    description = "Print the stages that a job would run, with the planner's choices and its reasons."
    command = parse_command(job_parser("explain", description, "mapfold explain wordcount books/"), arguments)
    with Engine(**command.engine_options()):
        print(command.dataset().explain())
    return 0
