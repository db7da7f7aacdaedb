"""mapfold run: runs a job, into files, a table or standard output."""

from __future__ import annotations

from mapfold.cli.destination import Destination, add_destination_options
from mapfold.cli.options import STATE_HELP, add_engine_options, job_parser, parse_command, restart_as_worker
from mapfold.cli.running import command_engine
from mapfold.cli.summary import summary
from mapfold.errors import UsageError
from mapfold.log import log_line


def main(arguments: list[str]) -> int:
    parser = job_parser("run", "Run a job.", "mapfold run wordcount.py books/ -o counts/")
    add = add_destination_options(parser).add_argument
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add = parser.add_argument_group("early answers and growing input").add_argument
    add("--snapshots", action="store_true", help="show the result so far on standard error, with estimates")
    add(
        "--incremental",
        action="store_true",
        help="read only what is new since the last such run",
    )
    add("--state", metavar="DIR", help=STATE_HELP)
    add_engine_options(parser)
    command = parse_command(parser, arguments)
    given = command.arguments
    destination = Destination(given, command.job.output_format)
    if (given.state and not given.incremental) or (given.snapshots and given.incremental):
        raise UsageError("--incremental goes with --state, and not with --snapshots")
    if given.backend == "inline":
        restart_as_worker("run", arguments)

    with command_engine(given, command.engine_options()) as engine:
        records = command.records()
        outputs = command.job.outputs(records, command.job_options())
        if given.incremental:
            from mapfold.cli.incremental import write_incrementally

            result = write_incrementally(given, destination, records, outputs)
        elif given.snapshots:
            from mapfold.cli.snapshots import with_snapshots

            if isinstance(outputs, dict):
                raise UsageError("a job with named outputs has no snapshots")
            result = with_snapshots(outputs, destination.write, engine.services().log)
        else:
            result = destination.write(outputs)
    if not given.quiet:
        log_line(summary(result))
    return 0
