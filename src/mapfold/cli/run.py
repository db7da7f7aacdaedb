"""mapfold run: runs a job, into a folder or to standard output."""

from __future__ import annotations

import sys
from contextlib import ExitStack

from mapfold.cli.options import add_engine_options, job_parser, parse_command, restart_as_worker
from mapfold.cli.summary import summary
from mapfold.engine import Engine
from mapfold.errors import UsageError
from mapfold.formats.text import TextOutput
from mapfold.log import log_line


def main(arguments: list[str]) -> int:
    parser = job_parser("run", "Run a job.", "mapfold run wordcount.py books/ -o counts/")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="DIR", help="a new folder for the result (default: standard output)")
    add("--overwrite", action="store_true", help="replace an earlier job's output, once the new one is complete")
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add_engine_options(parser)
    command = parse_command(parser, arguments)
    given = command.arguments
    if given.resume and given.output is None:
        raise UsageError("only a job that writes a folder can be resumed; add -o DIR")
    if given.backend == "inline":
        restart_as_worker("run", arguments)

    with ExitStack() as stack:
        options = command.engine_options()
        # A debugger needs the terminal to itself.
        if sys.stderr.isatty() and not (given.quiet or given.debug or given.backend == "inline"):
            from mapfold.cli.progress import ProgressDisplay

            display = stack.enter_context(ProgressDisplay())
            options |= {"progress": display.update, "log": display.log}
        stack.enter_context(Engine(**options))
        if given.output is None:
            result = command.dataset().write_stream(sys.stdout.buffer, TextOutput())
        else:
            result = command.dataset().write(given.output, TextOutput(), given.overwrite)
    if not given.quiet:
        log_line(summary(result))
    return 0
