"""mapfold mrjob: runs a script that was written for mrjob."""

from __future__ import annotations

import argparse
from functools import partial

from mapfold.cli.options import add_engine_options, engine_keywords, restart_as_worker
from mapfold.cli.running import command_engine
from mapfold.cli.summary import summary
from mapfold.driver.events import JobResult
from mapfold.extras import require
from mapfold.log import log_line


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mapfold mrjob",
        usage="mapfold mrjob [options] SCRIPT [the script's usual arguments]",
        description="Run an mrjob job, or a script that drives some. mapfold's own options go before the script.",
        epilog="example:\n  mapfold mrjob --memory 2GB word_count.py books/ -o counts/",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("script", metavar="SCRIPT ...", nargs=argparse.REMAINDER, help="all that would follow `python`")
    add("-m", dest="is_module", action="store_true", help="SCRIPT is a module's name")
    add("--overwrite", action="store_true", help="replace an earlier job's output, once the new one is complete")
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add("--split-size", metavar="SIZE", help="input for each map task (default: by the input's size)")
    add(
        "--partitions", type=int, metavar="N", help="reducers, unless jobconf names them (default: by the input's size)"
    )
    add("--seed", type=int, metavar="N", help="for each task's random numbers (default: new ones in each run)")
    add_engine_options(parser)
    given = parser.parse_args(arguments)
    if not given.script:
        parser.error("name a script")
    if given.backend == "inline":
        restart_as_worker("mrjob", arguments)
    require("mrjob.job", "mrjob")
    from mapfold.adapters.mrjob.launcher import run_script
    from mapfold.adapters.mrjob.runner import Launch

    def on_result(result: JobResult) -> None:
        if not given.quiet:
            log_line(summary(result))

    launch = Launch(engine_keywords(given), given.overwrite, partial(command_engine, given), on_result)
    return run_script(given.script[0], given.is_module, given.script[1:], launch)
