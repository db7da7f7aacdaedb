"""mapfold streaming: runs a Hadoop Streaming command."""

from __future__ import annotations

import argparse
import tempfile

from mapfold.adapters.streaming.arguments import add_streaming_options, separate_definitions
from mapfold.adapters.streaming.job import StreamingJob
from mapfold.cli.options import add_engine_options, engine_keywords
from mapfold.cli.running import command_engine
from mapfold.cli.summary import summary
from mapfold.log import log_line


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mapfold streaming",
        usage="mapfold streaming -input PATH -output DIR [-mapper COMMAND] [-reducer COMMAND] [options]",
        description='Run a Hadoop Streaming job. Give the arguments that follow "hadoop jar hadoop-streaming.jar".',
        epilog="example:\n  mapfold streaming -files map.py,reduce.py -input books/ -output counts/ "
        "-mapper map.py -reducer reduce.py",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_streaming_options(parser)
    add = parser.add_argument_group("output").add_argument
    add("--overwrite", action="store_true", help="replace an earlier job's output, once the new one is complete")
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add("--split-size", metavar="SIZE", help="input for each map task (default: 32MB, or more for a large input)")
    add_engine_options(parser)
    given = parser.parse_args(separate_definitions(arguments))
    with tempfile.TemporaryDirectory(prefix="mapfold-files-") as temporary:
        job = StreamingJob(given, temporary)
        for warning in job.warnings:
            log_line(f"mapfold: {warning}")
        with command_engine(given, job.engine_options | engine_keywords(given)):
            if given.verbose:
                log_line(job.dataset.explain())
            result = job.run()
    if not given.quiet:
        log_line(summary(result))
    return 0
